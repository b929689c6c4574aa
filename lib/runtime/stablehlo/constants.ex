defmodule EXLA.StableHLO.Constants do
  @moduledoc "Values that are known when the program is built."

  import Bitwise

  alias EXLA.{BinaryBuffer, Typespec}
  alias EXLA.StableHLO.{Builder, Syntax, Value}

  @type real :: number() | :infinity | :neg_infinity | :nan
  @typedoc "A pair is the real and the imaginary part of a complex number."
  @type scalar :: real() | boolean() | {real(), real()}

  # The bits of the infinity and of a NaN. E4M3FN has no infinity, so its largest value stands in.
  @non_finite %{
    {:f, 8} => {0x7C, 0x7E},
    {:f8_e4m3fn, 8} => {0x7E, 0x7F},
    {:f, 16} => {0x7C00, 0x7E00},
    {:bf, 16} => {0x7F80, 0x7FC0},
    {:f, 32} => {0x7F80_0000, 0x7FC0_0000},
    {:f, 64} => {0x7FF0 <<< 48, 0x7FF8 <<< 48}
  }

  @doc "A tensor filled with `scalar`. An integer out of the type's range wraps around."
  @spec constant(scalar(), Typespec.type(), Typespec.shape()) :: Value.t()
  def constant(scalar, type, shape \\ {}) do
    typespec = Typespec.tensor(type, shape)
    dense(literal(scalar, type), typespec)
  end

  @doc "A tensor with the given data, which the program's text holds in hexadecimal."
  @spec from_binary(bitstring(), Typespec.t()) :: Value.t()
  def from_binary(data, %Typespec{type: {kind, bits}} = typespec) do
    {expected, found} =
      {Typespec.bytes(typespec), byte_size(BinaryBuffer.to_bytes!(data, typespec))}

    cond do
      expected != found ->
        raise ArgumentError, "#{typespec} takes #{expected} bytes, but the data has #{found}"

      expected == 0 ->
        dense("", typespec)

      # MLIR's storage of types narrower than a byte varies between versions. Bytes do not.
      kind == :pred or bits < 8 ->
        count = Tuple.product(typespec.shape)
        bytes = for <<element::size(^bits) <- data>>, into: <<>>, do: <<element>>
        wide = from_binary(binary_part(bytes, 0, count), Typespec.to_type(typespec, {:u, 8}))
        Builder.op("convert", [wide], typespec)

      true ->
        dense(["\"0x", Base.encode16(data), ?"], typespec)
    end
  end

  @doc "A tensor that counts up from 0 along `axis`."
  @spec iota(Typespec.t(), Value.axis()) :: Value.t()
  def iota(%Typespec{shape: shape} = typespec, axis) when axis in 0..(tuple_size(shape) - 1)//1 do
    Builder.op("iota", [], typespec, iota_dimension: axis)
  end

  def iota(typespec, axis), do: raise(ArgumentError, "#{typespec} has no axis #{inspect(axis)}")

  defp dense(elements, typespec) do
    Builder.op("constant", [], typespec,
      value: {:mlir, ["dense<", elements, "> : ", Syntax.type(typespec)]}
    )
  end

  defp literal(scalar, {:pred, 8}) when is_boolean(scalar), do: Atom.to_string(scalar)
  defp literal(scalar, {:pred, 8}) when is_number(scalar), do: Atom.to_string(scalar != 0)

  defp literal(scalar, {:u, bits}) when is_integer(scalar), do: "#{scalar &&& (1 <<< bits) - 1}"

  defp literal(scalar, {:s, bits}) when is_integer(scalar) do
    <<wrapped::signed-size(^bits)>> = <<scalar::size(bits)>>
    Integer.to_string(wrapped)
  end

  defp literal({re, im}, {:c, bits}) do
    [?(, literal(re, {:f, div(bits, 2)}), ?,, literal(im, {:f, div(bits, 2)}), ?)]
  end

  defp literal(scalar, {:c, _bits} = type), do: literal({scalar, 0}, type)

  defp literal(scalar, type) when is_number(scalar) and is_map_key(@non_finite, type),
    do: Float.to_string(:erlang.float(scalar))

  defp literal(scalar, {_kind, bits} = type)
       when scalar in [:infinity, :neg_infinity, :nan] and is_map_key(@non_finite, type) do
    {infinity, nan} = @non_finite[type]
    patterns = %{infinity: infinity, neg_infinity: infinity ||| 1 <<< (bits - 1), nan: nan}
    "0x" <> Integer.to_string(patterns[scalar], 16)
  end

  defp literal(scalar, type) do
    raise ArgumentError, "#{inspect(scalar)} is not a value of the type #{inspect(type)}"
  end
end
