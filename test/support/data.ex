defmodule EXLA.Test.Data do
  @moduledoc "Converts between lists of numbers and the data of any element type."

  import Bitwise

  # Exponent and mantissa bits.
  @floats %{
    {:f, 8} => {5, 2},
    {:f8_e4m3fn, 8} => {4, 3},
    {:f, 16} => {5, 10},
    {:bf, 16} => {8, 7},
    {:f, 32} => {8, 23},
    {:f, 64} => {11, 52}
  }

  def encode(values, type), do: for(value <- values, into: <<>>, do: element(value, type))

  def decode(data, {:c, bits}),
    do: data |> decode({:f, div(bits, 2)}) |> Enum.chunk_every(2) |> Enum.map(&List.to_tuple/1)

  def decode(data, {:s, bits}), do: for(<<n::signed-native-size(^bits) <- data>>, do: n)

  def decode(data, {kind, bits}) when kind in [:u, :pred],
    do: for(<<n::native-size(^bits) <- data>>, do: n)

  def decode(data, {_kind, bits} = type), do: Enum.map(decode(data, {:u, bits}), &float(&1, type))

  defp element({re, im}, {:c, bits}), do: encode([re, im], {:f, div(bits, 2)})
  defp element(n, {kind, bits}) when kind in [:s, :u, :pred], do: <<n::native-size(bits)>>
  defp element(x, {:f, bits}) when is_number(x) and bits > 8, do: <<x::float-native-size(bits)>>
  defp element(x, {:bf, 16}) when is_number(x), do: top_half(<<x::float-32>>)
  defp element(:nan, {_kind, bits}), do: <<(1 <<< (bits - 1)) - 1::native-size(bits)>>
  defp element(x, {_kind, 8} = type), do: <<Enum.find(0..255, &same?(float(&1, type), x))>>

  defp element(infinity, {_kind, bits} = type) do
    {exponent, mantissa} = @floats[type]
    sign = %{infinity: 0, neg_infinity: 1}[infinity]
    <<n::size(^bits)>> = <<sign::1, -1::size(exponent), 0::size(mantissa)>>
    <<n::native-size(bits)>>
  end

  defp top_half(<<high::16, _low::16>>), do: <<high::native-16>>

  defp same?(x, y) when is_number(x) and is_number(y), do: abs(x - y) <= 1.0e-6 * abs(y)
  defp same?(x, y), do: x == y

  defp float(n, {kind, bits} = type) do
    {e, m} = @floats[type]
    <<sign::1, exponent::size(^e), mantissa::size(^m)>> = <<n::size(bits)>>
    top? = exponent == (1 <<< e) - 1
    bias = (1 <<< (e - 1)) - 1

    cond do
      top? and kind == :f8_e4m3fn and mantissa == 7 -> :nan
      top? and kind != :f8_e4m3fn and mantissa > 0 -> :nan
      top? and kind != :f8_e4m3fn -> elem({:infinity, :neg_infinity}, sign)
      exponent == 0 -> (1 - 2 * sign) * (mantissa / (1 <<< m)) * 2.0 ** (1 - bias)
      true -> (1 - 2 * sign) * (1 + mantissa / (1 <<< m)) * 2.0 ** (exponent - bias)
    end
  end

  @doc "Whether two numbers of `type` are equal within its rounding."
  def close?({a, b}, {c, d}, {:c, bits}),
    do: close?(a, c, {:f, div(bits, 2)}) and close?(b, d, {:f, div(bits, 2)})

  def close?(x, y, type) when is_float(x) and is_float(y) do
    {_exponent, mantissa} = @floats[type]
    ulps = if mantissa > 10, do: 64, else: 1
    abs(x / 2 - y / 2) <= max(abs(y), 1) * (ulps / (2 <<< mantissa))
  end

  def close?(x, y, _type), do: x == y
end
