defmodule EXLA.Fusion.Formula do
  @moduledoc false
  # Operations on the elements and rows of a matrix, as the numbers that native/compute runs.
  # All values are f32 there, and truth is 1.

  alias EXLA.Fusion.View
  alias EXLA.{Graph, Operations}
  alias EXLA.Graph.{Operation, Region}
  alias EXLA.StableHLO.Value

  @enforce_keys [:code, :operands, :results]
  defstruct @enforce_keys

  @typedoc """
  Each operand has an element for each of the matrix's, or for each row. `:results` are indices of steps.
  """
  @type t :: %__MODULE__{
          code: [non_neg_integer()],
          operands: [Value.t()],
          results: [non_neg_integer()]
        }
  @typedoc "A value, a constant, or a step's name and its arguments."
  @type expression :: Value.t() | float() | {atom(), [expression()]}

  @arithmetic for %{formula: code, name: name} <- Operations.arithmetic(),
                  code,
                  into: %{},
                  do: {name, code}

  # Stored programs hold these codes, so a new step takes the next that is free.
  @codes Enum.into(
           [operand: 0, constant: 1, lt: 16, le: 17, eq: 18, ne: 19, select: 20] ++
             [
               bf16: 21,
               f16: 22,
               row_sum: 23,
               row_maximum: 24,
               row_mean: 26,
               exp_of_difference: 27
             ],
           @arithmetic
         )
  if Enum.sort(Map.values(@codes)) != Enum.to_list(0..(map_size(@codes) - 1)),
    do: raise("the codes of a formula's steps must be distinct, and leave no gap")

  @most_steps 128

  @moves Operations.with_trait(:moves)
  @roundings %{{:bf, 16} => :bf16, {:f, 16} => :f16}
  @special %{infinity: 0x7F800000, neg_infinity: 0xFF800000, nan: 0x7FC00000}

  @doc "What an operation computes of each element or row, or `nil` if a formula cannot say it."
  @spec expression(Operation.t(), Graph.t()) :: expression() | nil
  def expression(%{results: [result], operands: operands} = operation, graph) do
    if Enum.all?([result | operands], &View.readable?/1),
      do: express(operation.name, operands, Value.type(result), operation, graph)
  end

  def expression(_several_results, _graph), do: nil

  defp express(:divide, [x, y], {:f, 32}, _operation, graph) do
    divisor = constant(graph, y)

    if divisor in [2.0, 4.0, 8.0, 16.0],
      do: {:multiply, [x, 1 / divisor]},
      else: {:divide, [x, y]}
  end

  defp express(name, operands, {:f, 32}, _, _) when is_map_key(@arithmetic, name),
    do: {name, operands}

  defp express(name, [x], _type, _, _) when name in @moves, do: x
  defp express(:select, operands, _type, _, _), do: {:select, operands}
  defp express(:clamp, [low, x, high], _type, _, _), do: {:minimum, [{:maximum, [x, low]}, high]}
  defp express(:and, operands, {:pred, 8}, _, _), do: {:multiply, operands}
  defp express(:or, operands, {:pred, 8}, _, _), do: {:maximum, operands}

  defp express(:compare, [x, y], _type, %{attributes: [comparison_direction: direction]}, _) do
    case direction do
      :gt -> {:lt, [y, x]}
      :ge -> {:le, [y, x]}
      _same_way -> {direction, [x, y]}
    end
  end

  defp express(:convert, [x], type, %{results: [result]} = convert, _graph) do
    cond do
      View.widening?(x, result) -> x
      # Between its steps a formula keeps f32, so that a square, for one, does not overflow f16.
      convert.attributes[:implicit] -> x
      type == {:pred, 8} -> {:ne, [x, 0.0]}
      rounding = @roundings[type] -> {rounding, [x]}
      true -> nil
    end
  end

  defp express(:reduce, [x, initial], {:f, 32}, %{regions: [function]}, graph) do
    case {Region.only(function), Graph.splat(graph, initial)} do
      {:add, zero} when zero == 0 -> {:row_sum, [x]}
      {:maximum, :neg_infinity} -> {:row_maximum, [x]}
      _other -> nil
    end
  end

  defp express(_name, _operands, _type, _operation, _graph), do: nil

  @doc """
  The formula of `roots`, from the `expressions` of values by their ids, or `nil` if it is too long.
  A kernel computes the `given` values itself. They are numbered before the operands.
  """
  @spec new([Value.t()], %{Value.id() => expression()}, [Value.t()], Graph.t()) :: t() | nil
  def new(roots, expressions, given, graph) do
    state = %{steps: %{}, known: %{}, operands: given, expressions: expressions, graph: graph}
    {results, state} = Enum.map_reduce(roots, state, &step/2)

    if map_size(state.steps) <= @most_steps do
      steps = for {step, _index} <- List.keysort(Map.to_list(state.steps), 1), do: step
      code = Enum.flat_map(steps, fn {name, arguments} -> [@codes[name] | arguments] end)
      %__MODULE__{code: code, operands: state.operands -- given, results: results}
    end
  end

  defp step(%Value{id: id}, %{known: known} = state) when is_map_key(known, id),
    do: {known[id], state}

  defp step(%Value{id: id} = value, state) do
    {index, state} =
      case constant(state.graph, value) || state.expressions[id] do
        nil -> operand(value, state)
        expression -> step(expression, state)
      end

    {index, put_in(state.known[id], index)}
  end

  defp step({name, arguments}, state) do
    {name, arguments} = as_one(name, arguments, state) || {name, arguments}
    {indices, state} = Enum.map_reduce(arguments, state, &step/2)
    add({name, indices}, state)
  end

  defp step(special, state) when is_atom(special),
    do: add({:constant, [@special[special]]}, state)

  defp step(number, state) do
    <<bits::32>> = <<number::float-32>>
    add({:constant, [bits]}, state)
  end

  # The sum of each row over its length is one step, which rounds once.
  defp as_one(:divide, [%Value{} = sums, divisor], state) do
    case state.expressions[sums.id] do
      {:row_sum, [x]} ->
        constant(state.graph, divisor) == div(Value.size(x), Value.size(sums)) and
          {:row_mean, [x]}

      %Value{} = same ->
        as_one(:divide, [same, divisor], state)

      _other ->
        nil
    end
  end

  # A softmax then reads its operand and writes its result in the shadow of the exponential.
  defp as_one(:exponential, [{:subtract, terms}], _state), do: {:exp_of_difference, terms}

  defp as_one(:exponential, [%Value{id: id}], %{expressions: expressions} = state)
       when is_map_key(expressions, id),
       do: as_one(:exponential, [expressions[id]], state)

  defp as_one(_name, _arguments, _state), do: nil

  defp operand(value, state) do
    operands = Enum.uniq(state.operands ++ [value])
    add({:operand, [Enum.find_index(operands, &(&1 == value))]}, %{state | operands: operands})
  end

  # A step that is there already is not taken again, as the two means of a layer norm would be.
  defp add(step, state) do
    steps = Map.put_new(state.steps, step, map_size(state.steps))
    {steps[step], %{state | steps: steps}}
  end

  # Only those that no narrower type has rounded.
  defp constant(graph, value) do
    case {Value.type(value), Graph.producer(graph, value)} do
      {_type, %{name: name, operands: [x]}} when name in @moves ->
        constant(graph, x)

      {{:f, 32}, %{name: :convert, operands: [x]}} ->
        constant(graph, x)

      {{:f, 32}, %{name: :constant, attributes: [value: {:splat, scalar}]}} ->
        scalar

      {{kind, _bits}, %{name: :constant, attributes: [value: {:splat, n}]}}
      when kind in [:s, :u] and abs(n) <= 16_777_216 ->
        n / 1

      _other ->
        nil
    end
  end
end
