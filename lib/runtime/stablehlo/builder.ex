defmodule EXLA.StableHLO.Builder do
  @moduledoc false
  # The program that this process is building. It lives in the process dictionary, so that
  # operations need no builder argument, and a value used twice is written only once.

  alias EXLA.StableHLO.{Syntax, Value}
  alias EXLA.Typespec

  @type body :: ([Value.t()] -> Value.t() | [Value.t()])
  @type region :: %{text: iodata(), results: [Value.t()]}

  @doc "Builds the body of a function. Another may be under way: it is set aside meanwhile."
  @spec function([Typespec.t()], atom(), body()) :: {[Value.t()], [Value.t()], iodata()}
  def function(typespecs, platform, fun) do
    outer =
      Process.put(__MODULE__, %{count: 0, lines: [], scope: nil, open: %{}, platform: platform})

    try do
      block(typespecs, fun, "func.return")
    after
      if outer, do: Process.put(__MODULE__, outer), else: Process.delete(__MODULE__)
    end
  end

  @doc "The platform that the program is for, or `nil` if it must run on any."
  @spec platform() :: atom()
  def platform, do: state!().platform

  @doc "Builds a region, for the next operation."
  @spec region([Typespec.t()], body()) :: region()
  def region(typespecs, fun) do
    {parameters, results, body} = block(typespecs, fun, "stablehlo.return")
    declarations = Enum.map_intersperse(parameters, ", ", &Syntax.declare/1)
    %{text: ["{\n^bb0(", declarations, "):\n", body, ?}], results: results}
  end

  defp block(typespecs, fun, terminator) do
    outer = state!()
    scope = :erlang.unique_integer()

    Process.put(__MODULE__, %{
      outer
      | lines: [],
        scope: scope,
        open: Map.put(outer.open, scope, true)
    })

    try do
      parameters = Enum.map(typespecs, &value/1)
      results = List.wrap(fun.(parameters))
      emit(terminator, results, [])
      {parameters, results, Enum.reverse(state!().lines)}
    after
      Process.put(__MODULE__, %{outer | count: state!().count})
    end
  end

  @doc "Adds an operation of the StableHLO dialect that has one result."
  @spec op(String.t(), [Value.t()], Typespec.t(), Syntax.attributes()) :: Value.t()
  def op(name, operands, typespec, attributes \\ []) do
    hd(emit("stablehlo." <> name, operands, [typespec], attributes))
  end

  @doc "Adds any operation."
  @spec emit(String.t(), [Value.t()], [Typespec.t()], Syntax.attributes(), [region()]) :: [
          Value.t()
        ]
  def emit(name, operands, typespecs, attributes \\ [], regions \\ []) do
    open = state!().open
    Enum.each(operands, &check_operand!(&1, open))
    results = Enum.map(typespecs, &value/1)
    line = Syntax.operation(name, operands, results, attributes, Enum.map(regions, & &1.text))

    # A region's text is left as it is, or deep nesting would copy it at each level.
    line = if regions == [], do: IO.iodata_to_binary(line), else: line
    state = state!()
    Process.put(__MODULE__, %{state | lines: [line | state.lines]})
    results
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

  defp value(%Typespec{} = typespec) do
    state = state!()
    Process.put(__MODULE__, %{state | count: state.count + 1})
    %Value{name: "%" <> Integer.to_string(state.count), typespec: typespec, scope: state.scope}
  end

  defp value(other), do: raise(ArgumentError, "expected a typespec, got: #{inspect(other)}")

  defp check_operand!(%Value{scope: scope}, open) when is_map_key(open, scope), do: :ok

  defp check_operand!(%Value{} = value, _open) do
    raise ArgumentError, "a #{value.typespec} is used outside the program or region that made it"
  end

  defp check_operand!(other, _open) do
    raise ArgumentError, "expected an EXLA.StableHLO.Value, got: #{inspect(other)}"
  end

  defp state! do
    Process.get(__MODULE__) ||
      raise ArgumentError, "operations can only be used inside EXLA.StableHLO.program/3"
  end
end
