defmodule EXLA.Typespec do
  @moduledoc """
  The element type and shape of a buffer, or of a value in a program.

  Data is native-endian and row-major. Elements of 2 and 4 bits are packed as
  bitstrings pack them, so their data need not be whole bytes.

      iex> typespec = EXLA.Typespec.tensor({:f, 32}, {2, 3})
      iex> to_string(typespec)
      "f32[2][3]"
      iex> EXLA.Typespec.bits(typespec)
      192
  """

  @enforce_keys [:type, :shape]
  defstruct [:type, :shape]

  @typedoc "`{:f, 8}` is E5M2."
  @type type ::
          {:pred, 8}
          | {:s | :u, 2 | 4 | 8 | 16 | 32 | 64}
          | {:f, 8 | 16 | 32 | 64}
          | {:f8_e4m3fn, 8}
          | {:bf, 16}
          | {:c, 64 | 128}
          | :token
  @type shape :: tuple()
  @type t :: %__MODULE__{type: type(), shape: shape()}

  @types for(kind <- [:s, :u], bits <- [2, 4, 8, 16, 32, 64], do: {kind, bits}) ++
           [pred: 8, f: 8, f: 16, f: 32, f: 64, f8_e4m3fn: 8, bf: 16, c: 64, c: 128]

  @doc """
  Every element type that a tensor can have.

      iex> {:bf, 16} in EXLA.Typespec.types()
      true
  """
  @spec types() :: [type()]
  def types, do: @types

  @doc """
  The typespec of a tensor.

      iex> EXLA.Typespec.tensor({:f, 32}, {2, 3})
      %EXLA.Typespec{type: {:f, 32}, shape: {2, 3}}
  """
  @spec tensor(type(), shape()) :: t()
  def tensor(:token, {}), do: token()

  def tensor(type, shape) when type in @types do
    unless is_tuple(shape) and Enum.all?(Tuple.to_list(shape), &(is_integer(&1) and &1 >= 0)),
      do: refuse_shape(shape)

    %__MODULE__{type: type, shape: shape}
  end

  def tensor(type, _shape) do
    raise ArgumentError, "expected an element type such as {:f, 32}, got: #{inspect(type)}"
  end

  @doc """
  The typespec of a token, which orders side effects and holds no data.

      iex> EXLA.Typespec.token().type
      :token
  """
  @spec token() :: t()
  def token, do: %__MODULE__{type: :token, shape: {}}

  @doc """
  The same shape with another type.

      iex> EXLA.Typespec.to_type(EXLA.Typespec.tensor({:f, 32}, {2}), {:u, 8}).type
      {:u, 8}
  """
  @spec to_type(t(), type()) :: t()
  def to_type(%__MODULE__{shape: shape}, type), do: tensor(type, shape)

  @doc """
  The same type with another shape.

      iex> EXLA.Typespec.to_shape(EXLA.Typespec.tensor({:f, 32}, {2}), {3}).shape
      {3}
  """
  @spec to_shape(t(), shape()) :: t()
  def to_shape(%__MODULE__{type: type}, shape), do: tensor(type, shape)

  @doc """
  The size of the data, in bits.

      iex> EXLA.Typespec.bits(EXLA.Typespec.tensor({:u, 4}, {3}))
      12
  """
  @spec bits(t()) :: non_neg_integer()
  def bits(%__MODULE__{type: :token}), do: 0

  def bits(%__MODULE__{type: {_kind, bits} = type, shape: shape})
      when type in @types and is_tuple(shape),
      do: product(Tuple.to_list(shape), bits, shape)

  def bits(other), do: raise(ArgumentError, "expected a valid typespec, got: #{inspect(other)}")

  defp product([], bits, _shape), do: bits

  defp product([dim | dims], bits, shape) when is_integer(dim) and dim >= 0,
    do: product(dims, dim * bits, shape)

  defp product(_dims, _bits, shape), do: refuse_shape(shape)

  @spec refuse_shape(term()) :: no_return()
  defp refuse_shape(shape),
    do: raise(ArgumentError, "expected a shape, a tuple of sizes, got: #{inspect(shape)}")

  @doc """
  The size of the data, in bytes, rounded up.

      iex> EXLA.Typespec.bytes(EXLA.Typespec.tensor({:u, 4}, {3}))
      2
  """
  @spec bytes(t()) :: non_neg_integer()
  def bytes(typespec), do: div(bits(typespec) + 7, 8)

  defimpl String.Chars do
    @spec to_string(EXLA.Typespec.t()) :: String.t()
    def to_string(%{type: type, shape: shape}) do
      name(type) <> Enum.map_join(Tuple.to_list(shape), &"[#{&1}]")
    end

    defp name(:token), do: "token"
    defp name({kind, 8}) when kind in [:pred, :f8_e4m3fn], do: Atom.to_string(kind)
    defp name({kind, bits}), do: "#{kind}#{bits}"
  end
end
