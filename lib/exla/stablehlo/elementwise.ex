defmodule EXLA.StableHLO.Elementwise do
  @moduledoc """
  Operations on each element.

  Operands are broadcast against each other as in NumPy, and a plain number takes the type
  of the value beside it. Types are never promoted: use `convert/2`.
  """

  import Kernel, except: [abs: 1, ceil: 1, floor: 1]

  alias EXLA.{Operations, Typespec}
  alias EXLA.StableHLO.{Builder, Constants, Shaping, Value}

  @type operand :: Value.t() | Constants.scalar()
  @type direction :: :eq | :ne | :lt | :le | :gt | :ge

  for %{name: name, builder: builder, example: {operands, result}, traits: traits} = row <-
        Operations.arithmetic() do
    dialect = if :chlo in traits, do: "chlo", else: "stablehlo"
    remark = if :real_result in traits, do: ", which is real for a complex operand."
    digits = if is_float(result), do: ", digits: 3"

    @doc """
    `#{dialect}.#{name}`#{remark}

        iex> EXLA.Lists.run(#{inspect(operands, charlists: :as_lists)}, &EXLA.StableHLO.#{builder}/#{row.arity}#{digits})
        #{result}
    """
    cond do
      row.arity == 2 ->
        @spec unquote(builder)(operand(), operand()) :: Value.t()
        def unquote(builder)(x, y) do
          [x, y] = align([x, y])
          Builder.op(unquote(name), [x, y], x.typespec)
        end

      :real_result in traits ->
        @spec unquote(builder)(Value.t()) :: Value.t()
        def unquote(builder)(x), do: Builder.op(unquote(name), [x], real_part(x.typespec))

      true ->
        @spec unquote(builder)(Value.t()) :: Value.t()
        def unquote(builder)(%Value{} = x), do: Builder.op(unquote(name), [x], x.typespec)
    end
  end

  defp real_part(%Typespec{type: {:c, bits}} = typespec),
    do: %{typespec | type: {:f, div(bits, 2)}}

  defp real_part(typespec), do: typespec

  @doc """
  A complex tensor from its parts.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([3.0, 4.0], &HLO.abs(HLO.complex(&1, &2)))
      5.0
  """
  @spec complex(operand(), operand()) :: Value.t()
  def complex(re, im) do
    [%Value{typespec: %{type: {_kind, bits}}} = re, im] = align([re, im])
    Builder.op(:complex, [re, im], Typespec.to_type(re.typespec, {:c, 2 * bits}))
  end

  @doc """
  Whether each element is neither infinite nor NaN.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1.0, 0.0]], &HLO.finite?(HLO.log(&1)))
      [true, false]
  """
  @spec finite?(Value.t()) :: Value.t()
  def finite?(x), do: Builder.op(:is_finite, [x], Typespec.to_type(x.typespec, {:pred, 8}))

  @doc """
  Compares elements. With `total_order: true`, floats are ordered -NaN, ..., -0, 0, ..., NaN.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1, 2, 3]], &HLO.compare(&1, :ge, 2))
      [false, true, true]
  """
  @spec compare(operand(), direction(), operand(), keyword()) :: Value.t()
  def compare(x, direction, y, opts \\ []) when direction in [:eq, :ne, :lt, :le, :gt, :ge] do
    [x, y] = align([x, y])
    total? = Keyword.validate!(opts, total_order: false)[:total_order]
    order = if total?, do: [compare_type: :totalorder], else: []

    Builder.op(:compare, [x, y], Typespec.to_type(x.typespec, {:pred, 8}), [
      {:comparison_direction, direction} | order
    ])
  end

  @doc """
  Takes `on_true` where the predicate holds, and `on_false` elsewhere.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1, 2, 3]], &HLO.select(HLO.compare(&1, :ge, 2), &1, 0))
      [0, 2, 3]
  """
  @spec select(Value.t(), operand(), operand()) :: Value.t()
  def select(predicate, on_true, on_false) do
    [_, x, _] = operands = Shaping.broadcast_all([predicate | align([on_true, on_false])])
    Builder.op(:select, operands, x.typespec)
  end

  @doc """
  Limits each element to the range from `low` to `high`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[-5, 1, 5]], &HLO.clamp(&1, 0, 2))
      [0, 1, 2]
  """
  @spec clamp(operand(), operand(), operand()) :: Value.t()
  def clamp(x, low, high) do
    operands = align([low, x, high])
    Builder.op(:clamp, operands, hd(operands).typespec)
  end

  @doc """
  Converts each element to `type`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1.9, -1.9]], &HLO.convert(&1, {:s, 8}))
      [1, -1]
  """
  @spec convert(Value.t(), Typespec.type()) :: Value.t()
  def convert(%Value{typespec: %{type: type}} = x, type), do: x
  def convert(x, type), do: Builder.op(:convert, [x], Typespec.to_type(x.typespec, type))

  @doc """
  Reads the bits of each element as `type`, which must be as wide.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([1.0], &HLO.bitcast(&1, {:u, 32}))
      0x3F800000
  """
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
