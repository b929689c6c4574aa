defmodule EXLA.StableHLO.Value do
  @moduledoc """
  A parameter or the result of an operation, in a program that is being built.

  It can be used in the function that made it, and in the loops and branches inside that one.
  """

  alias EXLA.Typespec

  @enforce_keys [:id, :typespec, :scope]
  @derive {Inspect, only: [:id, :typespec]}
  defstruct @enforce_keys

  @type t :: %__MODULE__{id: id(), typespec: Typespec.t(), scope: integer()}
  @typedoc "Unique in a program."
  @type id :: non_neg_integer()
  @type axis :: non_neg_integer()

  @doc """
  The element type.

      iex> value = %EXLA.StableHLO.Value{id: 0, scope: 0, typespec: EXLA.Typespec.tensor({:f, 32}, {2, 3, 4})}
      iex> EXLA.StableHLO.Value.type(value)
      {:f, 32}
  """
  @spec type(t()) :: Typespec.type()
  def type(%__MODULE__{typespec: typespec}), do: typespec.type

  @doc """
  The shape.

      iex> value = %EXLA.StableHLO.Value{id: 0, scope: 0, typespec: EXLA.Typespec.tensor({:f, 32}, {2, 3, 4})}
      iex> EXLA.StableHLO.Value.shape(value)
      {2, 3, 4}
  """
  @spec shape(t()) :: Typespec.shape()
  def shape(%__MODULE__{typespec: typespec}), do: typespec.shape

  @doc """
  The shape, as a list.

      iex> value = %EXLA.StableHLO.Value{id: 0, scope: 0, typespec: EXLA.Typespec.tensor({:f, 32}, {2, 3, 4})}
      iex> EXLA.StableHLO.Value.dims(value)
      [2, 3, 4]
  """
  @spec dims(t()) :: [non_neg_integer()]
  def dims(value), do: Tuple.to_list(shape(value))

  @doc """
  The number of elements.

      iex> value = %EXLA.StableHLO.Value{id: 0, scope: 0, typespec: EXLA.Typespec.tensor({:f, 32}, {2, 3, 4})}
      iex> EXLA.StableHLO.Value.size(value)
      24
  """
  @spec size(t()) :: non_neg_integer()
  def size(value), do: Tuple.product(shape(value))

  @doc """
  Every axis, in order.

      iex> value = %EXLA.StableHLO.Value{id: 0, scope: 0, typespec: EXLA.Typespec.tensor({:f, 32}, {2, 3, 4})}
      iex> EXLA.StableHLO.Value.axes(value)
      [0, 1, 2]
  """
  @spec axes(t()) :: [axis()]
  def axes(value), do: Enum.to_list(0..(tuple_size(shape(value)) - 1)//1)

  @doc """
  Every axis, with `axis` and the last one in each other's place.

      iex> value = %EXLA.StableHLO.Value{id: 0, scope: 0, typespec: EXLA.Typespec.tensor({:f, 32}, {2, 3, 4})}
      iex> EXLA.StableHLO.Value.with_last(value, 0)
      [2, 1, 0]
  """
  @spec with_last(t(), axis()) :: [axis()]
  def with_last(value, axis) do
    last = tuple_size(shape(value)) - 1
    value |> axes() |> List.replace_at(axis, last) |> List.replace_at(last, axis)
  end

  @doc """
  The sizes of `axes`, which must be distinct axes of the value.

      iex> value = %EXLA.StableHLO.Value{id: 0, scope: 0, typespec: EXLA.Typespec.tensor({:f, 32}, {2, 3, 4})}
      iex> EXLA.StableHLO.Value.sizes!(value, [2, 0])
      [4, 2]
  """
  @spec sizes!(t(), [axis()]) :: [non_neg_integer()]
  def sizes!(value, axes) do
    unless is_list(axes) and axes -- axes(value) == [] do
      raise ArgumentError,
            "expected distinct axes of #{value.typespec}, got: #{inspect(axes, charlists: :as_lists)}"
    end

    Enum.map(axes, &elem(shape(value), &1))
  end

  @doc """
  The typespec of the value's type with other dimensions.

      iex> value = %EXLA.StableHLO.Value{id: 0, scope: 0, typespec: EXLA.Typespec.tensor({:f, 32}, {2, 3, 4})}
      iex> EXLA.StableHLO.Value.resized(value, [5])
      EXLA.Typespec.tensor({:f, 32}, {5})
  """
  @spec resized(t(), [non_neg_integer()]) :: Typespec.t()
  def resized(value, dims), do: Typespec.to_shape(value.typespec, List.to_tuple(dims))
end
