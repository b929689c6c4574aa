defmodule EXLA.StableHLO.Builder do
  @moduledoc false
  # The graph that this process is building. It lives in the process dictionary, so that operations
  # need no builder argument. Passes add their operations in the same way.
  #
  # Effects are ordered by a token, which each takes from the one before. The operation that
  # holds a region passes the token through it only if the region turns out to have any.

  alias EXLA.Graph
  alias EXLA.Graph.{Operation, Region}
  alias EXLA.StableHLO.Value
  alias EXLA.Typespec

  @type body :: ([Value.t()] -> Value.t() | [Value.t()])
  @typedoc "The token that a region starts from, and the one that its last effect leaves."
  @type tokens :: {first :: Value.t(), last :: Value.t()}

  @doc "Builds a function. Another may be under way: it is set aside meanwhile."
  @spec function([Typespec.t()], body()) :: Graph.t()
  def function(typespecs, fun) do
    start = fn -> op(:after_all, [], Typespec.token()) end
    {{body, _tokens}, next_id} = within(0, %{}, fn -> build(typespecs, fun, start) end)
    Graph.new(body, next_id)
  end

  @doc "Calls `fun`, whose operations may use any value of the graph. Returns the next id too."
  @spec extend(Graph.t(), (-> result)) :: {result, Value.id()} when result: term()
  def extend(graph, fun), do: within(graph.next_id, :all, fun)

  defp within(next_id, open, fun) do
    state = %{
      next_id: next_id,
      operations: [],
      scope: 0,
      open: open,
      token: nil,
      raised: nil,
      source: nil
    }

    outer = Process.put(__MODULE__, state)

    try do
      {fun.(), state!().next_id}
    after
      if outer, do: Process.put(__MODULE__, outer), else: Process.delete(__MODULE__)
    end
  end

  @doc "Builds a region that has no effects, for the next operation."
  @spec region([Typespec.t()], body()) :: Region.t()
  def region(typespecs, fun), do: elem(build(typespecs, fun, fn -> nil end), 0)

  @doc "Builds a region whose effects start from a token of its `:own`, or from the `:outer` one."
  @spec region([Typespec.t()], body(), :own | :outer) :: {Region.t(), tokens()}
  def region(typespecs, fun, :own) do
    allowed? = state!().token != nil
    build(typespecs, fun, fn -> if allowed?, do: value(Typespec.token()) end)
  end

  def region(typespecs, fun, :outer), do: build(typespecs, fun, fn -> state!().token end)

  defp build(typespecs, fun, first_token) do
    outer = state!()
    scope = :erlang.unique_integer()
    open = with %{} <- outer.open, do: Map.put(outer.open, scope, true)
    Process.put(__MODULE__, %{outer | operations: [], scope: scope, open: open})

    try do
      parameters = Enum.map(typespecs, &value/1)
      first = first_token.()
      Process.put(__MODULE__, %{state!() | token: first})
      results = List.wrap(fun.(parameters))
      Enum.each(results, &check_operand!(&1, open))
      %{operations: operations, token: last} = state!()

      {%Region{parameters: parameters, operations: Enum.reverse(operations), results: results},
       {first, last}}
    rescue
      error ->
        Process.put(__MODULE__, %{state!() | raised: error})
        reraise error, __STACKTRACE__
    after
      Process.put(__MODULE__, %{outer | next_id: state!().next_id, raised: state!().raised})
    end
  end

  @spec raised_in_region?(Exception.t()) :: boolean()
  def raised_in_region?(error), do: match?(%{raised: ^error}, Process.get(__MODULE__))

  @doc "Gives `emit` the current token. The last of its results is the next, and is left out."
  @spec effect((Value.t() -> [Value.t()])) :: [Value.t()]
  def effect(emit) do
    token =
      state!().token ||
        raise ArgumentError,
              "the function of a reduction, sort or scatter cannot have feeds or callbacks"

    {token, results} = List.pop_at(emit.(token), -1)
    Process.put(__MODULE__, %{state!() | token: token})
    results
  end

  @doc "Adds an operation that has one result."
  @spec op(Operation.name(), [Value.t()], Typespec.t(), Operation.attributes(), [Region.t()]) ::
          Value.t()
  def op(name, operands, typespec, attributes \\ [], regions \\ []),
    do: hd(emit(name, operands, [typespec], attributes, regions))

  @doc "Adds any operation."
  @spec emit(Operation.name(), [Value.t()], [Typespec.t()], Operation.attributes(), [Region.t()]) ::
          [Value.t()]
  def emit(name, operands, typespecs, attributes \\ [], regions \\ []) do
    state = state!()
    Enum.each(operands, &check_operand!(&1, state.open))

    {results, next_id} =
      Enum.map_reduce(typespecs, state.next_id, &{value(&1, &2, state), &2 + 1})

    operation = %Operation{
      name: name,
      operands: operands,
      results: results,
      attributes: attributes,
      regions: regions,
      source: state.source
    }

    Process.put(__MODULE__, %{
      state
      | next_id: next_id,
        operations: [operation | state.operations]
    })

    results
  end

  @doc "Adds what `plain` adds, marked as the operation `kind` of `operands` for passes to find."
  @spec composite(atom(), [Value.t()], keyword(), (-> Value.t())) :: Value.t()
  def composite(kind, operands, attributes, plain) do
    %{results: [result]} = region = region([], fn [] -> plain.() end)
    op(:composite, operands, result.typespec, [{:kind, kind} | attributes], [region])
  end

  @doc "Gives the operation that has just made `value` further attributes."
  @spec annotate(Value.t(), Operation.attributes()) :: Value.t()
  def annotate(value, attributes) do
    %{operations: [%{results: [^value]} = last | earlier]} = state = state!()
    last = %{last | attributes: last.attributes ++ attributes}
    Process.put(__MODULE__, %{state | operations: [last | earlier]})
    value
  end

  @doc "Gives the operations that `fun` adds this source, if there is one."
  @spec from(Graph.Source.t() | nil, (-> result)) :: result when result: term()
  def from(nil, fun), do: fun.()

  def from(source, fun) do
    %{source: outer} = state = state!()
    Process.put(__MODULE__, %{state | source: source})
    tap(fun.(), fn _result -> Process.put(__MODULE__, %{state!() | source: outer}) end)
  end

  @doc "Takes the operations that have been added outside any region since the last call."
  @spec take_operations() :: [Operation.t()]
  def take_operations do
    state = state!()
    Process.put(__MODULE__, %{state | operations: []})
    Enum.reverse(state.operations)
  end

  @doc "Raises unless `found` are values with the `expected` typespecs."
  @spec expect!([Value.t()], [Typespec.t()], String.t()) :: :ok
  def expect!(found, expected, what) do
    found = Enum.map(found, & &1.typespec)

    if found != expected do
      raise ArgumentError,
            "expected #{what} (#{Enum.join(expected, ", ")}), got (#{Enum.join(found, ", ")})"
    end

    :ok
  end

  defp value(typespec) do
    state = state!()
    Process.put(__MODULE__, %{state | next_id: state.next_id + 1})
    value(typespec, state.next_id, state)
  end

  defp value(%Typespec{} = typespec, id, state),
    do: %Value{id: id, typespec: typespec, scope: state.scope}

  defp value(other, _id, _state),
    do: raise(ArgumentError, "expected a typespec, got: #{inspect(other)}")

  defp check_operand!(%Value{id: id, typespec: %Typespec{}, scope: scope} = value, open)
       when is_integer(id) do
    unless open == :all or is_map_key(open, scope) do
      raise ArgumentError,
            "a #{value.typespec} is used outside the program or region that made it"
    end
  end

  defp check_operand!(other, _open) do
    raise ArgumentError, "expected an EXLA.StableHLO.Value, got: #{inspect(other)}"
  end

  defp state! do
    Process.get(__MODULE__) ||
      raise ArgumentError, "operations can only be used inside EXLA.StableHLO.program/3"
  end
end
