defmodule EXLA.StableHLO.Constants do
  @moduledoc "Values that are known when the program is built."

  import Bitwise

  alias EXLA.{BinaryBuffer, Typespec}
  alias EXLA.StableHLO.{Builder, Value}

  @type real :: number() | :infinity | :neg_infinity | :nan
  @typedoc "A pair is the real and the imaginary part of a complex number."
  @type scalar :: real() | boolean() | {real(), real()}

  @floats [:f, :bf, :f8_e4m3fn]
  @non_finite [:infinity, :neg_infinity, :nan]

  @doc """
  A tensor filled with `scalar`. An integer out of the type's range wraps around.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([], fn -> HLO.constant(7, {:u, 8}, {2}) end)
      [7, 7]
  """
  @spec constant(scalar(), Typespec.type(), Typespec.shape()) :: Value.t()
  def constant(scalar, type, shape \\ {}) do
    typespec = Typespec.tensor(type, shape)
    Builder.op(:constant, [], typespec, value: {:splat, in_type(scalar, type)})
  end

  @doc """
  A tensor with the given data, which the program's text holds in hexadecimal.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([], fn -> HLO.from_binary(<<1, 2>>, EXLA.Typespec.tensor({:u, 8}, {2})) end)
      [1, 2]
  """
  @spec from_binary(bitstring(), Typespec.t()) :: Value.t()
  def from_binary(data, %Typespec{type: {kind, bits}} = typespec) do
    expected = Typespec.bytes(typespec)
    found = byte_size(BinaryBuffer.to_bytes!(data, typespec))

    cond do
      expected != found ->
        raise ArgumentError, "#{typespec} takes #{expected} bytes, but the data has #{found}"

      expected == 0 ->
        Builder.op(:constant, [], typespec, value: {:bytes, ""})

      # MLIR's storage of types narrower than a byte varies between versions. Bytes do not.
      kind == :pred or bits < 8 ->
        count = Tuple.product(typespec.shape)
        bytes = for <<element::size(^bits) <- data>>, into: <<>>, do: <<element>>
        wide = from_binary(binary_part(bytes, 0, count), Typespec.to_type(typespec, {:u, 8}))
        Builder.op(:convert, [wide], typespec)

      true ->
        Builder.op(:constant, [], typespec, value: {:bytes, data})
    end
  end

  @doc """
  A tensor that counts up from 0 along `axis`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([], fn -> HLO.iota(EXLA.Typespec.tensor({:s, 32}, {2, 3}), 1) end)
      [[0, 1, 2], [0, 1, 2]]
  """
  @spec iota(Typespec.t(), Value.axis()) :: Value.t()
  def iota(%Typespec{shape: shape} = typespec, axis) when axis in 0..(tuple_size(shape) - 1)//1 do
    Builder.op(:iota, [], typespec, iota_dimension: axis)
  end

  def iota(typespec, axis), do: raise(ArgumentError, "#{typespec} has no axis #{inspect(axis)}")

  defp in_type(scalar, {:pred, 8}) when is_boolean(scalar), do: scalar
  defp in_type(scalar, {:pred, 8}) when is_number(scalar), do: scalar != 0
  defp in_type(scalar, {:u, bits}) when is_integer(scalar), do: scalar &&& (1 <<< bits) - 1

  defp in_type(scalar, {:s, bits}) when is_integer(scalar) do
    <<wrapped::signed-size(^bits)>> = <<scalar::size(bits)>>
    wrapped
  end

  defp in_type({re, im}, {:c, bits}),
    do: {in_type(re, {:f, div(bits, 2)}), in_type(im, {:f, div(bits, 2)})}

  defp in_type(scalar, {:c, _bits} = type), do: in_type({scalar, 0}, type)

  defp in_type(scalar, {kind, _bits}) when kind in @floats and is_number(scalar),
    do: :erlang.float(scalar)

  defp in_type(scalar, {kind, _bits}) when kind in @floats and scalar in @non_finite, do: scalar

  defp in_type(scalar, type) do
    raise ArgumentError, "#{inspect(scalar)} is not a value of the type #{inspect(type)}"
  end
end
