defmodule EXLA.Ops.Binary do
  @moduledoc false
  # Element-wise operations on two or three tensors.

  import EXLA.Ops.Types

  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.{Builder, Value}
  alias EXLA.Typespec

  @arithmetic EXLA.Operations.builders(2)
  @logical %{logical_and: :bitwise_and, logical_or: :bitwise_or, logical_xor: :bitwise_xor}
  @comparisons %{
    equal: :eq,
    not_equal: :ne,
    less: :lt,
    less_equal: :le,
    greater: :gt,
    greater_equal: :ge
  }

  @spec names() :: [atom()]
  def names, do: [:select, :clip | pairwise()]

  @doc "Those that take two tensors."
  @spec pairwise() :: [atom()]
  def pairwise, do: Enum.flat_map([@arithmetic, @logical, @comparisons], &Map.keys/1)

  @doc "Each logical operation, with the bitwise one that computes it on truths."
  @spec logical() :: %{atom() => atom()}
  def logical, do: @logical

  @spec comparisons() :: [atom()]
  def comparisons, do: Map.keys(@comparisons)

  @spec lower(atom(), Typespec.t(), [Value.t()]) :: Value.t()
  def lower(:select, out, [predicate, on_true, on_false]) do
    type = storage(out.type)
    HLO.select(truth(predicate), cast(on_true, type), cast(on_false, type))
  end

  # Not a clamp: Nx gives the lower bound for NaN.
  def lower(:clip, out, operands) do
    [x, low, high] = Enum.map(operands, &cast(&1, working(out.type)))
    raised = HLO.select(HLO.compare(x, :gt, low), x, low)
    HLO.select(HLO.compare(raised, :lt, high), raised, high)
  end

  def lower(name, _out, [x, y]) when is_map_key(@comparisons, name),
    do: compare(x, @comparisons[name], y)

  def lower(name, _out, [x, y]) when is_map_key(@logical, name),
    do: apply(HLO, @logical[name], [truth(x), truth(y)])

  def lower(name, out, operands) do
    [x, y] = Enum.map(operands, &cast(&1, working(out.type)))

    case {name, Value.type(x)} do
      {:right_shift, {:u, _}} ->
        HLO.shift_right_logical(x, y)

      {:pow, type} when is_integer_type(type) ->
        Builder.composite(:power, [x, y], [], fn -> integer_power(x, y) end)

      _ ->
        apply(HLO, @arithmetic[name], [x, y])
    end
  end

  defp compare(x, direction, y) do
    type = common(Value.type(x), Value.type(y))
    result = HLO.compare(cast(x, type), direction, cast(y, type))

    # No type holds both of these. Above the signed range, the unsigned side is simply greater.
    case {Value.type(x), Value.type(y)} do
      {{:u, 64}, {:s, _}} -> beyond(x, direction in [:ne, :gt, :ge], result)
      {{:s, _}, {:u, 64}} -> beyond(y, direction in [:ne, :lt, :le], result)
      _ -> result
    end
  end

  defp beyond(unsigned, answer, otherwise),
    do: HLO.select(HLO.compare(unsigned, :gt, highest({:s, 64})), answer, otherwise)

  # XLA reads only 6 bits of an exponent, so a larger one is taken 6 bits at a time.
  defp integer_power(base, exponent) do
    {_kind, bits} = Value.type(base)

    {factors, _base} =
      Enum.map_reduce(0..(bits - 1)//6, base, fn shift, base ->
        digit = exponent |> HLO.shift_right_logical(shift) |> HLO.bitwise_and(63)
        {HLO.power(base, digit), Enum.reduce(1..6, base, fn _, x -> HLO.multiply(x, x) end)}
      end)

    product = Enum.reduce(factors, &HLO.multiply/2)
    HLO.select(HLO.compare(exponent, :lt, 0), HLO.power(base, exponent), product)
  end
end
