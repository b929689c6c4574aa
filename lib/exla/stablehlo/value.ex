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

  @doc "The element type."
  @spec type(t()) :: Typespec.type()
  def type(%__MODULE__{typespec: typespec}), do: typespec.type

  @doc "The shape."
  @spec shape(t()) :: Typespec.shape()
  def shape(%__MODULE__{typespec: typespec}), do: typespec.shape

  @doc "The shape, as a list."
  @spec dims(t()) :: [non_neg_integer()]
  def dims(value), do: Tuple.to_list(shape(value))

  @doc "The number of elements."
  @spec size(t()) :: non_neg_integer()
  def size(value), do: Tuple.product(shape(value))

  @doc "Every axis, in order."
  @spec axes(t()) :: [axis()]
  def axes(value), do: Enum.to_list(0..(tuple_size(shape(value)) - 1)//1)

  @doc "Every axis, with `axis` and the last one in each other's place."
  @spec with_last(t(), axis()) :: [axis()]
  def with_last(value, axis) do
    last = tuple_size(shape(value)) - 1
    value |> axes() |> List.replace_at(axis, last) |> List.replace_at(last, axis)
  end

  @doc "The sizes of `axes`, which must be distinct axes of the value."
  @spec sizes!(t(), [axis()]) :: [non_neg_integer()]
  def sizes!(value, axes) do
    unless is_list(axes) and axes -- axes(value) == [] do
      raise ArgumentError,
            "expected distinct axes of #{value.typespec}, got: #{inspect(axes, charlists: :as_lists)}"
    end

    Enum.map(axes, &elem(shape(value), &1))
  end

  @doc "The typespec of the value's type with other dimensions."
  @spec resized(t(), [non_neg_integer()]) :: Typespec.t()
  def resized(value, dims), do: Typespec.to_shape(value.typespec, List.to_tuple(dims))
end
