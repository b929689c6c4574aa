defmodule EXLA.StableHLO.Shaping do
  @moduledoc "Operations that rearrange elements."

  alias EXLA.StableHLO.{Builder, Value}
  alias EXLA.Typespec

  @doc """
  The same elements in another shape.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[[1, 2], [3, 4]]], &HLO.reshape(&1, {4}))
      [1, 2, 3, 4]
  """
  @spec reshape(Value.t(), Typespec.shape()) :: Value.t()
  def reshape(%Value{typespec: %{shape: shape}} = x, shape), do: x

  def reshape(x, shape) do
    typespec = Typespec.to_shape(x.typespec, shape)

    if Tuple.product(shape) != Tuple.product(Value.shape(x)) do
      raise ArgumentError, "cannot reshape #{x.typespec} to #{typespec}"
    end

    Builder.op(:reshape, [x], typespec)
  end

  @doc """
  Repeats `x` to fill `shape`. Its axes become `axes`, by default the last ones.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1, 2]], &HLO.broadcast(&1, {2, 2}, [0]))
      [[1, 1], [2, 2]]
  """
  @spec broadcast(Value.t(), Typespec.shape(), [Value.axis()] | nil) :: Value.t()
  def broadcast(x, shape, axes \\ nil)
  def broadcast(%Value{typespec: %{shape: shape}} = x, shape, nil), do: x

  def broadcast(x, shape, axes) do
    typespec = Typespec.to_shape(x.typespec, shape)
    dims = Value.dims(x)
    rank = tuple_size(shape)

    axes = axes || Enum.to_list((rank - length(dims))..(rank - 1)//1)
    fits? = fn {dim, axis} -> axis in 0..(rank - 1)//1 and dim in [1, elem(shape, axis)] end

    unless length(axes) == length(dims) and Enum.all?(Enum.zip(dims, axes), fits?) do
      raise ArgumentError, "cannot broadcast #{x.typespec} to #{typespec}"
    end

    Builder.op(:broadcast_in_dim, [x], typespec, broadcast_dimensions: axes)
  end

  @doc """
  Broadcasts values to their common shape, as NumPy does.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1, 2], 3], &HLO.broadcast_all([&1, &2]))
      [[1, 2], [3, 3]]
  """
  @spec broadcast_all([Value.t()]) :: [Value.t()]
  def broadcast_all(values) do
    dims = values |> Enum.map(&Enum.reverse(Value.dims(&1))) |> Enum.reduce(&widest/2)
    shape = dims |> Enum.reverse() |> List.to_tuple()
    Enum.map(values, &broadcast(&1, shape))
  end

  defp widest([x | xs], [y | ys]), do: [if(y == 1, do: x, else: y) | widest(xs, ys)]
  defp widest(xs, ys), do: xs ++ ys

  @doc """
  Reorders the axes, by default into reverse order.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[[1, 2], [3, 4]]], &HLO.transpose/1)
      [[1, 3], [2, 4]]
  """
  @spec transpose(Value.t(), [Value.axis()] | nil) :: Value.t()
  def transpose(x, axes \\ nil) do
    axes = axes || Enum.reverse(Value.axes(x))
    typespec = Value.resized(x, Value.sizes!(x, axes))

    cond do
      axes == Value.axes(x) -> x
      Value.axes(x) -- axes == [] -> Builder.op(:transpose, [x], typespec, permutation: axes)
      true -> raise ArgumentError, "expected every axis of #{x.typespec}, got: #{inspect(axes)}"
    end
  end

  @doc """
  Reverses the order of the elements along `axes`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[[1, 2], [3, 4]]], &HLO.reverse(&1, [1]))
      [[2, 1], [4, 3]]
  """
  @spec reverse(Value.t(), [Value.axis()]) :: Value.t()
  def reverse(x, axes) do
    Value.sizes!(x, axes)
    Builder.op(:reverse, [x], x.typespec, dimensions: axes)
  end

  @doc """
  Joins values that differ only in their size along `axis`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1], [2, 3]], &HLO.concatenate([&1, &2], 0))
      [1, 2, 3]
  """
  @spec concatenate([Value.t(), ...], Value.axis()) :: Value.t()
  def concatenate([first | _] = values, axis) do
    sizes = Enum.flat_map(values, &Value.sizes!(&1, [axis]))
    with_size = &Value.resized(first, List.replace_at(Value.dims(first), axis, &1))
    Builder.expect!(values, Enum.map(sizes, with_size), "to concatenate")
    Builder.op(:concatenate, values, with_size.(Enum.sum(sizes)), dimension: axis)
  end

  @doc """
  Pads with the scalar `filler`. Each axis has `{low, high, interior}` amounts;
  a negative `low` or `high` cuts elements off.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1, 2], 0], &HLO.pad(&1, &2, [{2, 0, 1}]))
      [0, 0, 1, 0, 2]
  """
  @spec pad(Value.t(), Value.t(), [{integer(), integer(), non_neg_integer()}]) :: Value.t()
  def pad(x, filler, amounts) do
    Builder.expect!([filler], [Value.resized(x, [])], "to pad with")

    if length(amounts) != length(Value.dims(x)) do
      raise ArgumentError,
            "expected padding for each axis of #{x.typespec}, got: #{inspect(amounts)}"
    end

    dims =
      Enum.zip_with(Value.dims(x), amounts, fn dim, {low, high, interior} ->
        low + dim + max(dim - 1, 0) * interior + high
      end)

    Builder.op(:pad, [x, filler], Value.resized(x, dims),
      edge_padding_low: Enum.map(amounts, &elem(&1, 0)),
      edge_padding_high: Enum.map(amounts, &elem(&1, 1)),
      interior_padding: Enum.map(amounts, &elem(&1, 2))
    )
  end
end
