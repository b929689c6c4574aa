defmodule EXLA.StableHLO.Elementwise do
  @moduledoc """
  Operations on each element.

  Operands are broadcast against each other as in NumPy, and a plain number takes the type
  of the value beside it. Types are never promoted: use `convert/2`.
  """

  import Kernel, except: [abs: 1, ceil: 1, floor: 1]

  alias EXLA.StableHLO.{Builder, Constants, Shaping, Value}
  alias EXLA.Typespec

  @type operand :: Value.t() | Constants.scalar()
  @type direction :: :eq | :ne | :lt | :le | :gt | :ge

  same = fn names -> for name <- names, do: {name, name} end
  chlo = ~w(acos acosh asin asinh atan atanh cosh sinh erf erfc erf_inv)a

  unary =
    same.(~w(negate sign ceil floor round_nearest_afz round_nearest_even sqrt rsqrt)a) ++
      same.(~w(cbrt exponential exponential_minus_one log log_plus_one logistic)a) ++
      same.(~w(sine cosine tan tanh popcnt count_leading_zeros)a) ++
      same.(chlo) ++ [bitwise_not: :not]

  binary =
    same.(~w(add subtract multiply divide remainder power maximum minimum atan2)a) ++
      same.(~w(shift_left shift_right_arithmetic shift_right_logical)a) ++
      [bitwise_and: :and, bitwise_or: :or, bitwise_xor: :xor]

  for {name, operation} <- unary do
    @doc "`#{if name in chlo, do: "chlo", else: "stablehlo"}.#{operation}`"
    @spec unquote(name)(Value.t()) :: Value.t()
    def unquote(name)(%Value{} = x), do: Builder.op(unquote(operation), [x], x.typespec)
  end

  for {name, operation} <- binary do
    @doc "`stablehlo.#{operation}`"
    @spec unquote(name)(operand(), operand()) :: Value.t()
    def unquote(name)(x, y) do
      [x, y] = align([x, y])
      Builder.op(unquote(operation), [x, y], x.typespec)
    end
  end

  for name <- [:abs, :real, :imag] do
    @doc "`stablehlo.#{name}`, which is real for a complex operand."
    @spec unquote(name)(Value.t()) :: Value.t()
    def unquote(name)(x), do: Builder.op(unquote(name), [x], real_part(x.typespec))
  end

  defp real_part(%Typespec{type: {:c, bits}} = typespec),
    do: %{typespec | type: {:f, div(bits, 2)}}

  defp real_part(typespec), do: typespec

  @doc "A complex tensor from its parts."
  @spec complex(operand(), operand()) :: Value.t()
  def complex(re, im) do
    [%Value{typespec: %{type: {_kind, bits}}} = re, im] = align([re, im])
    Builder.op(:complex, [re, im], Typespec.to_type(re.typespec, {:c, 2 * bits}))
  end

  @doc "Whether each element is neither infinite nor NaN."
  @spec finite?(Value.t()) :: Value.t()
  def finite?(x), do: Builder.op(:is_finite, [x], Typespec.to_type(x.typespec, {:pred, 8}))

  @doc "Compares elements. With `total_order: true`, floats are ordered -NaN, ..., -0, 0, ..., NaN."
  @spec compare(operand(), direction(), operand(), keyword()) :: Value.t()
  def compare(x, direction, y, opts \\ []) when direction in [:eq, :ne, :lt, :le, :gt, :ge] do
    [x, y] = align([x, y])
    total? = Keyword.validate!(opts, total_order: false)[:total_order]
    order = if total?, do: [compare_type: :totalorder], else: []

    Builder.op(:compare, [x, y], Typespec.to_type(x.typespec, {:pred, 8}), [
      {:comparison_direction, direction} | order
    ])
  end

  @doc "Takes `on_true` where the predicate holds, and `on_false` elsewhere."
  @spec select(Value.t(), operand(), operand()) :: Value.t()
  def select(predicate, on_true, on_false) do
    [_, x, _] = operands = Shaping.broadcast_all([predicate | align([on_true, on_false])])
    Builder.op(:select, operands, x.typespec)
  end

  @doc "Limits each element to the range from `low` to `high`."
  @spec clamp(operand(), operand(), operand()) :: Value.t()
  def clamp(x, low, high) do
    operands = align([low, x, high])
    Builder.op(:clamp, operands, hd(operands).typespec)
  end

  @doc "Converts each element to `type`."
  @spec convert(Value.t(), Typespec.type()) :: Value.t()
  def convert(%Value{typespec: %{type: type}} = x, type), do: x
  def convert(x, type), do: Builder.op(:convert, [x], Typespec.to_type(x.typespec, type))

  @doc "Reads the bits of each element as `type`, which must be as wide."
  @spec bitcast(Value.t(), Typespec.type()) :: Value.t()
  def bitcast(%Value{typespec: %{type: type}} = x, type), do: x

  def bitcast(%Value{typespec: %{type: {_, bits}}} = x, {_, bits} = type),
    do: Builder.op(:bitcast_convert, [x], Typespec.to_type(x.typespec, type))

  def bitcast(x, type) do
    raise ArgumentError, "cannot bitcast #{x.typespec} to #{inspect(type)}: the widths differ"
  end

  defp align(operands) do
    case for(%Value{typespec: typespec} <- operands, uniq: true, do: typespec.type) do
      [type] ->
        operands
        |> Enum.map(&if(is_struct(&1, Value), do: &1, else: Constants.constant(&1, type)))
        |> Shaping.broadcast_all()

      [] ->
        raise ArgumentError,
              "expected at least one operand to be a value, got: #{inspect(operands)}"

      types ->
        raise ArgumentError, "expected operands of one type, got: #{inspect(types)}"
    end
  end
end
