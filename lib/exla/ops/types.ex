defmodule EXLA.Ops.Types do
  @moduledoc false
  # Nx's conversions, and the types that operations work in.

  import Bitwise

  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.{Builder, Constants, Value}
  alias EXLA.Typespec

  @floats [:f, :bf, :f8_e4m3fn]

  defguard is_integer_type(type) when elem(type, 0) in [:s, :u]
  defguard is_float_type(type) when elem(type, 0) in @floats
  defguard is_complex_type(type) when elem(type, 0) == :c

  @doc "The type to move elements in. XLA can do little with less than a byte."
  @spec storage(Typespec.type()) :: Typespec.type()
  def storage({kind, bits}) when bits < 8, do: {kind, 8}
  def storage(type), do: type

  @doc "The type to compute in, so that a narrow result is rounded only once."
  @spec working(Typespec.type()) :: Typespec.type()
  def working({_kind, bits} = type) when is_float_type(type) and bits < 32, do: {:f, 32}
  def working(type), do: storage(type)

  @spec stored(Value.t()) :: Value.t()
  def stored(x), do: cast(x, storage(Value.type(x)))

  @spec worked(Value.t()) :: Value.t()
  def worked(x), do: cast(x, working(Value.type(x)))

  @doc "A working type in which values of both types can be compared."
  @spec common(Typespec.type(), Typespec.type()) :: Typespec.type()
  def common(a, b) do
    case Enum.sort([working(a), working(b)]) do
      [{kind, x}, {kind, y}] -> {kind, max(x, y)}
      [{:s, x}, {:u, y}] -> {:s, max(x, min(2 * y, 64))}
      [{:c, x}, {:f, y}] -> {:c, max(x, 2 * y)}
      [complex_or_float, _integer] -> complex_or_float
    end
  end

  @doc """
  Brings a result from its working type to its own. A rounding to 16 bits is marked as
  `:implicit`, since nobody has asked for it, and a fused layer may leave it out.
  """
  @spec finish(Value.t(), Typespec.type()) :: Value.t()
  def finish(%Value{typespec: %{type: {:f, 32}}} = x, to) when to in [f: 16, bf: 16],
    do: Builder.op(:convert, [x], Typespec.to_type(x.typespec, to), implicit: true)

  def finish(x, to), do: cast(x, to)

  @doc "`Nx.as_type/2`."
  @spec cast(Value.t(), Typespec.type()) :: Value.t()
  def cast(%Value{typespec: %{type: from}} = x, to), do: cast(x, from, to)

  defp cast(x, type, type), do: x
  defp cast(x, {:c, _}, to) when not is_complex_type(to), do: cast(HLO.real(x), to)

  defp cast(x, {_, bits} = from, to) when bits < 8 and to != {elem(from, 0), 8},
    do: cast(stored(x), to)

  defp cast(x, from, to) when is_float_type(from) and is_integer_type(to),
    do: saturate(worked(x), to)

  defp cast(x, from, {:c, bits}) when not is_complex_type(from),
    do: HLO.complex(cast(x, {:f, div(bits, 2)}), 0)

  # This type has no infinity: Nx saturates, where XLA would give NaN.
  defp cast(x, from, {:f8_e4m3fn, 8} = to),
    do: x |> cast(common(from, {:f, 32})) |> HLO.clamp(-448, 448) |> HLO.convert(to)

  defp cast(x, _from, to), do: HLO.convert(x, to)

  # StableHLO leaves open what becomes of NaN, and of a float that the type cannot hold.
  defp saturate(x, to) do
    inside = HLO.select(nan?(x), 0, HLO.convert(x, storage(to)))
    above_lowest = HLO.select(HLO.compare(x, :le, lowest(to)), lowest(to), inside)
    HLO.convert(HLO.select(HLO.compare(x, :ge, highest(to) + 1), highest(to), above_lowest), to)
  end

  @doc "Where `x` is not zero."
  @spec truth(Value.t()) :: Value.t()
  # The plugin flushes a subnormal bf16 in some such comparisons, and not in others.
  def truth(%{typespec: %{type: {:bf, 16}}} = x),
    do: x |> HLO.bitcast({:u, 16}) |> HLO.bitwise_and(0x7FFF) |> HLO.compare(:ne, 0)

  def truth(x), do: HLO.compare(worked(x), :ne, 0)

  @doc "Where the real `x` is NaN."
  @spec nan?(Value.t()) :: Value.t()
  def nan?(x), do: HLO.compare(x, :ne, x)

  @spec lowest(Typespec.type()) :: Constants.real()
  def lowest({:u, _bits}), do: 0
  def lowest({:s, bits}), do: -(1 <<< (bits - 1))
  def lowest(_float), do: :neg_infinity

  @spec highest(Typespec.type()) :: Constants.real()
  def highest({:u, bits}), do: (1 <<< bits) - 1
  def highest({:s, bits}), do: (1 <<< (bits - 1)) - 1
  def highest(_float), do: :infinity

  @doc "A constant of Nx, which saturates as a conversion does."
  @spec constant(Constants.scalar(), Typespec.t()) :: Value.t()
  def constant(scalar, %Typespec{type: {:f8_e4m3fn, 8} = type, shape: shape})
      when is_number(scalar),
      do: HLO.constant(scalar |> max(-448) |> min(448), type, shape)

  def constant(scalar, %Typespec{type: type, shape: shape}), do: HLO.constant(scalar, type, shape)
end
