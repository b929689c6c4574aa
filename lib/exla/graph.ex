defmodule EXLA.Graph do
  @moduledoc false
  # A program as data: its body, and for each value the operation that makes it and those that use
  # it. The two indices span all nested regions, since a value's id is unique in the program.

  alias EXLA.Graph.{Operation, Region}
  alias EXLA.StableHLO.Value

  @enforce_keys [:body, :next_id, :producers, :users, :names]
  defstruct @enforce_keys

  @typedoc "`:return` stands for the region that has the value among its results."
  @type user :: Operation.t() | :return
  @type t :: %__MODULE__{
          body: Region.t(),
          next_id: Value.id(),
          producers: %{Value.id() => Operation.t()},
          users: %{Value.id() => [user()]},
          names: MapSet.t(Operation.name())
        }

  @typedoc "For each result of an operation, the number of its region and its place there."
  @type places :: %{Value.id() => {non_neg_integer(), non_neg_integer()}}

  # How many operations deep two values are compared.
  @depth 4

  @doc "Indexes a body, and leaves out the operations that nothing needs."
  @spec new(Region.t(), Value.id()) :: t()
  def new(body, next_id) do
    {body, {users, all}} = sweep(body, {%{}, []})

    %__MODULE__{
      body: body,
      next_id: next_id,
      users: users,
      producers:
        Map.new(for operation <- all, %{id: id} <- operation.results, do: {id, operation}),
      names: MapSet.new(all, & &1.name)
    }
  end

  @doc "The part of a region that computes these results from these of its values."
  @spec part(Region.t(), [Value.t()], [Value.t()]) :: Region.t()
  def part(region, parameters, results) do
    given = MapSet.new(parameters)
    wanted? = fn operation -> not Enum.all?(operation.results, &(&1 in given)) end
    operations = Enum.filter(region.operations, wanted?)

    elem(
      sweep(%Region{parameters: parameters, operations: operations, results: results}, {%{}, []}),
      0
    )
  end

  @doc "The operation that makes a value, or `nil` for a parameter."
  @spec producer(t(), Value.t() | nil) :: Operation.t() | nil
  def producer(graph, %Value{id: id}), do: Map.get(graph.producers, id)
  def producer(_graph, nil), do: nil

  @doc "An entry for each use of a value, in the program's order."
  @spec users(t(), Value.t()) :: [user()]
  def users(graph, %Value{id: id}), do: Map.get(graph.users, id, [])

  @doc "It takes one walk over the graph."
  @spec places(t()) :: places()
  def places(graph) do
    for {region, number} <- Enum.with_index(regions(graph.body)),
        {operation, place} <- Enum.with_index(region.operations),
        %{id: id} <- operation.results,
        into: %{},
        do: {id, {number, place}}
  end

  defp regions(region),
    do: [region | for(%{regions: inner} <- region.operations, x <- inner, y <- regions(x), do: y)]

  @doc "What a value is a reshape of, or else the value."
  @spec unreshaped(t(), Value.t()) :: Value.t()
  def unreshaped(graph, value) do
    case producer(graph, value) do
      %{name: :reshape, operands: [source]} -> unreshaped(graph, source)
      _other -> value
    end
  end

  @doc "Whether two values are sure to be equal, as far as the last few operations show."
  @spec same?(t(), Value.t(), Value.t()) :: boolean()
  def same?(graph, a, b), do: same?(graph, a, b, @depth)

  defp same?(_graph, same, same, _depth), do: true
  defp same?(_graph, _a, _b, 0), do: false

  defp same?(graph, a, b, depth) do
    with %Operation{} = a <- producer(graph, a),
         %Operation{} = b <- producer(graph, b),
         true <- a.name == b.name and length(a.operands) == length(b.operands),
         meaning when meaning != nil <- meaning(a) do
      meaning == meaning(b) and
        Enum.all?(Enum.zip(a.operands, b.operands), fn {a, b} -> same?(graph, a, b, depth - 1) end)
    else
      _different -> false
    end
  end

  @doc "What two operations have in common that give one result for the same operands, or `nil`."
  @spec meaning(Operation.t()) :: term()
  def meaning(%{name: name, results: [result]} = operation) do
    functions = Enum.map(operation.regions, &Region.only/1)

    # The attributes are compared as bytes, since before OTP 27 the two zeros are one key.
    if not Operation.effects?(operation) and
         (functions == [] or (name == :reduce and nil not in functions)),
       do: {name, result.typespec, functions, :erlang.term_to_binary(operation.attributes)}
  end

  def meaning(_several_results), do: nil

  @doc "The scalar that fills a value, if a constant that is only spread out or converted does."
  @spec splat(t(), Value.t()) :: EXLA.Graph.Syntax.scalar() | nil
  def splat(graph, value) do
    case producer(graph, value) do
      %{name: :constant, attributes: [value: {:splat, scalar}]} -> scalar
      %{name: name, operands: [x]} when name in [:broadcast_in_dim, :reshape] -> splat(graph, x)
      %{name: :convert, operands: [x]} -> if_exact(splat(graph, x), Value.type(value))
      _other -> nil
    end
  end

  @doc "Whether a value is a constant, or one that is only moved or converted."
  @spec constant?(t(), Value.t()) :: boolean()
  def constant?(graph, value) do
    case producer(graph, value) do
      %{name: name, operands: [x]} when name in ~w(broadcast_in_dim reshape transpose convert)a ->
        constant?(graph, x)

      producer ->
        match?(%{name: :constant}, producer)
    end
  end

  @doc "Whether a value is a `splat/2` of a real zero without a sign."
  @spec zeros?(t(), Value.t()) :: boolean()
  def zeros?(graph, value) do
    scalar = splat(graph, value)
    scalar == 0 and <<scalar::float>> == <<0::64>>
  end

  # Every type of number that has a byte holds the integers up to 4.
  defp if_exact(n, {kind, bits})
       when is_number(n) and n == trunc(n) and abs(n) <= 4 and bits >= 8 and
              kind != :pred and (kind != :u or n >= 0),
       do: n

  defp if_exact(_scalar, _type), do: nil

  # Backwards, so that all uses of a value are known by the time its operation is reached.
  defp sweep(region, {users, all}) do
    users = note_uses(region.results, :return, users)
    {operations, found} = List.foldr(region.operations, {[], {users, all}}, &keep_if_needed/2)
    {%{region | operations: operations}, found}
  end

  defp keep_if_needed(operation, {kept, {users, _all} = found}) do
    if Enum.any?(operation.results, &is_map_key(users, &1.id)) or Operation.effects?(operation) do
      {operation, {users, all}} = sweep_regions(operation, found)
      {[operation | kept], {note_uses(operation.operands, operation, users), [operation | all]}}
    else
      {kept, found}
    end
  end

  defp sweep_regions(%{regions: []} = operation, found), do: {operation, found}

  defp sweep_regions(operation, found) do
    {regions, found} = operation.regions |> Enum.reverse() |> Enum.map_reduce(found, &sweep/2)
    {%{operation | regions: Enum.reverse(regions)}, found}
  end

  defp note_uses([%{id: id} | values], user, users),
    do: note_uses(values, user, Map.put(users, id, [user | Map.get(users, id, [])]))

  defp note_uses([], _user, users), do: users
end
