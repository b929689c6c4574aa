defmodule EXLA.Fuzz.Number do
  @moduledoc "The elements of each type: their range, their rounding, and exact arithmetic on them."

  import Bitwise

  @type real :: number() | :nan | :infinity | :neg_infinity
  @type t :: real() | {real(), real()}

  # The bits of precision, the least exponent of a normal number, and the greatest number.
  @formats %{
    {:f, 8} => {3, -14, 57344.0},
    {:f8_e4m3fn, 8} => {4, -6, 448.0},
    {:f, 16} => {11, -14, 65504.0},
    {:bf, 16} => {8, -126, 3.3895313892515355e38},
    {:f, 32} => {24, -126, 3.4028234663852886e38},
    {:f, 64} => {53, -1022, 1.7976931348623157e308}
  }

  defguard is_integral(type) when elem(type, 0) in [:s, :u]
  defguard is_complex(type) when elem(type, 0) == :c
  defguard is_narrow_float(type) when is_map_key(@formats, type) and elem(type, 1) < 32

  def precision(type), do: elem(format(type), 0)
  def epsilon(type), do: 2.0 ** (1 - precision(type))
  def least_normal(type), do: 2.0 ** elem(format(type), 1)

  def greatest({:u, bits}), do: (1 <<< bits) - 1
  def greatest({:s, bits}), do: (1 <<< (bits - 1)) - 1
  def greatest(type), do: elem(format(type), 2)

  def least({:u, _bits}), do: 0
  def least({:s, bits}), do: -(1 <<< (bits - 1))

  defp format({:c, bits}), do: format({:f, div(bits, 2)})
  defp format(type), do: Map.fetch!(@formats, type)

  def parts({re, im}), do: [re, im]
  def parts(real), do: [real]

  def finite?(x), do: Enum.all?(parts(x), &is_number/1)

  @doc "The absolute value, or for a complex number a bound on it."
  def size({re, im}), do: size(re) + size(im)
  def size(x) when is_atom(x), do: :infinity
  def size(x), do: abs(x)

  @doc "The nearest element of `type`. An integer wraps around."
  def nearest({re, im}, {:c, bits}),
    do: {nearest(re, {:f, div(bits, 2)}), nearest(im, {:f, div(bits, 2)})}

  def nearest(x, {:c, _bits} = type), do: nearest({x, 0}, type)

  def nearest(x, {_kind, bits} = type) when is_integral(type),
    do: Integer.mod(trunc(x) - least(type), 1 <<< bits) + least(type)

  def nearest(:infinity, {:f8_e4m3fn, 8}), do: 448.0
  def nearest(:neg_infinity, {:f8_e4m3fn, 8}), do: -448.0
  def nearest(x, _type) when is_atom(x), do: x
  def nearest(x, type) when x == 0 or type == {:f, 64}, do: x * 1.0

  def nearest(x, type) do
    {precision, least, greatest} = format(type)
    <<_sign::1, exponent::11, _mantissa::52>> = <<x::float>>
    unit = 2.0 ** (max(exponent - 1023, least) - precision + 1)
    rounded = if abs(x) / 2 < greatest, do: round_to_even(abs(x) / unit) * unit, else: :infinity

    cond do
      rounded > greatest -> nearest(if(x > 0, do: :infinity, else: :neg_infinity), type)
      x > 0 -> rounded
      true -> -1.0 * rounded
    end
  end

  defp round_to_even(x) when x - trunc(x) == 0.5, do: 2 * round(x / 2)
  defp round_to_even(x), do: round(x)

  @doc "The finite `x` as `{odd, exponent}`, which stands for `odd * 2 ** exponent`. Zero is `{0, 0}`."
  def dyadic(x) when is_integer(x), do: reduced(x, 0)

  def dyadic(x) do
    {numerator, denominator} = Float.ratio(x)
    {1, exponent} = reduced(denominator, 0)
    reduced(numerator, -exponent)
  end

  def exact_sum({a, i}, {b, j}) do
    low = min(i, j)
    reduced((a <<< (i - low)) + (b <<< (j - low)), low)
  end

  def exact_product({a, i}, {b, j}), do: reduced(a * b, i + j)

  defp reduced(0, _exponent), do: {0, 0}
  defp reduced(n, exponent) when (n &&& 0xFFFF) == 0, do: reduced(n >>> 16, exponent + 16)
  defp reduced(n, exponent) when (n &&& 1) == 0, do: reduced(n >>> 1, exponent + 1)
  defp reduced(n, exponent), do: {n, exponent}
end
