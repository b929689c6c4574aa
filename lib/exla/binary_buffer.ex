defmodule EXLA.BinaryBuffer do
  @moduledoc """
  Data in the VM, which `EXLA.Executable.run/3` moves to the device for one run.
  """

  alias EXLA.Typespec

  @enforce_keys [:data, :typespec]
  defstruct [:data, :typespec]

  @type t :: %__MODULE__{data: bitstring(), typespec: Typespec.t()}

  @doc """
  Pairs data with its typespec. The size is checked when the buffer is used.

      iex> EXLA.BinaryBuffer.from_binary(<<1, 2>>, EXLA.Typespec.tensor({:u, 8}, {2})).data
      <<1, 2>>
  """
  @spec from_binary(bitstring(), Typespec.t()) :: t()
  def from_binary(data, %Typespec{} = typespec) when is_bitstring(data) do
    %__MODULE__{data: data, typespec: typespec}
  end

  # The data as the NIF takes it: sub-byte elements padded to a whole byte.
  @doc false
  @spec to_bytes!(bitstring(), Typespec.t()) :: binary()
  def to_bytes!(data, _typespec) when is_binary(data), do: data

  def to_bytes!(data, typespec) when is_bitstring(data) do
    expected = Typespec.bits(typespec)
    found = bit_size(data)

    if expected != found do
      raise ArgumentError, "#{typespec} takes #{expected} bits, but the data has #{found}"
    end

    <<data::bitstring, 0::size(8 - rem(found, 8))>>
  end

  def to_bytes!(data, _typespec) do
    raise ArgumentError, "expected the data to be a binary, got: #{inspect(data)}"
  end
end
