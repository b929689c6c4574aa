defmodule EXLA.Ops.Unary do
  @moduledoc false
  # Element-wise operations on one tensor.

  import Bitwise
  import EXLA.Ops.Types

  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Value
  alias EXLA.Typespec

  @builders EXLA.Operations.builders(1)

  @spec names() :: [atom()]
  def names, do: Map.keys(@builders) ++ ~w(conjugate is_nan is_infinity as_type bitcast)a

  @spec lower(atom(), Typespec.t(), [Value.t()]) :: Value.t()
  def lower(:as_type, _out, [x]), do: x
  def lower(:bitcast, out, [x]) when elem(out.type, 1) < 8, do: stored(x)
  def lower(:bitcast, out, [x]), do: HLO.bitcast(x, out.type)
  def lower(:abs, %{type: {:u, _}}, [x]), do: x
  def lower(:abs, _out, [x]), do: HLO.abs(worked(x))
  def lower(:sign, %{type: {:u, _}}, [x]), do: truth(x)
  def lower(:real, _out, [x]), do: HLO.real(x)
  def lower(:imag, _out, [x]), do: HLO.imag(x)
  def lower(:cbrt, %{type: {:c, _}}, [x]), do: HLO.power(x, 1 / 3)
  def lower(:conjugate, out, [x]), do: x |> cast(out.type) |> conjugate()
  def lower(:is_nan, _out, [x]), do: any_part(x, &nan?/1)
  def lower(:is_infinity, _out, [x]), do: any_part(x, &HLO.compare(HLO.abs(&1), :eq, :infinity))
  def lower(:population_count, _out, [x]), do: HLO.popcnt(own_bits(x))

  def lower(:count_leading_zeros, %{type: {_, bits}}, [x]),
    do: x |> own_bits() |> HLO.count_leading_zeros() |> HLO.subtract(max(8 - bits, 0))

  def lower(name, out, [x]), do: apply(HLO, @builders[name], [cast(x, working(out.type))])

  @spec conjugate(Value.t()) :: Value.t()
  def conjugate(%{typespec: %{type: {:c, _}}} = z),
    do: HLO.complex(HLO.real(z), HLO.negate(HLO.imag(z)))

  def conjugate(real), do: real

  defp any_part(%{typespec: %{type: type}} = x, test) do
    cond do
      is_integer_type(type) -> HLO.constant(false, {:pred, 8}, Value.shape(x))
      is_complex_type(type) -> HLO.bitwise_or(test.(HLO.real(x)), test.(HLO.imag(x)))
      true -> test.(worked(x))
    end
  end

  # Without the sign bits that widening adds.
  defp own_bits(%{typespec: %{type: {_, bits}}} = x) when bits < 8,
    do: HLO.bitwise_and(stored(x), (1 <<< bits) - 1)

  defp own_bits(x), do: x
end
