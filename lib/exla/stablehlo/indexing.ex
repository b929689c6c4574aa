defmodule EXLA.StableHLO.Indexing do
  @moduledoc """
  Operations that read or write part of a tensor.

  An index that is a value is clamped so that the part fits, except in `scatter/5`,
  which skips an update that does not.
  """

  alias EXLA.StableHLO.{Builder, Value}

  @doc """
  Takes a range of each axis, such as `0..3` or `1..7//2`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[0, 1, 2, 3]], &HLO.slice(&1, [1..3//2]))
      [1, 3]
  """
  @spec slice(Value.t(), [Range.t()]) :: Value.t()
  def slice(x, ranges) do
    dims = Value.dims(x)
    fits? = fn {first..last//step, dim} -> step > 0 and first in 0..dim and last < dim end

    unless length(ranges) == length(dims) and Enum.all?(Enum.zip(ranges, dims), fits?) do
      raise ArgumentError, "cannot take #{inspect(ranges)} of #{x.typespec}"
    end

    Builder.op(:slice, [x], Value.resized(x, Enum.map(ranges, &Range.size/1)),
      start_indices: Enum.map(ranges, & &1.first),
      limit_indices: Enum.map(ranges, &max(&1.last + 1, &1.first)),
      strides: Enum.map(ranges, & &1.step)
    )
  end

  @doc """
  Takes a block of `sizes`, at a scalar index for each axis.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[0, 1, 2, 3], 1], &HLO.dynamic_slice(&1, [&2], [2]))
      [1, 2]
  """
  @spec dynamic_slice(Value.t(), [Value.t()], [non_neg_integer()]) :: Value.t()
  def dynamic_slice(x, starts, sizes) do
    Builder.op(:dynamic_slice, [x | starts], Value.resized(x, sizes), slice_sizes: sizes)
  end

  @doc """
  Overwrites a block, at a scalar index for each axis.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[0, 0, 0], [5], 1], &HLO.dynamic_update_slice(&1, &2, [&3]))
      [0, 5, 0]
  """
  @spec dynamic_update_slice(Value.t(), Value.t(), [Value.t()]) :: Value.t()
  def dynamic_update_slice(x, update, starts) do
    Builder.op(:dynamic_update_slice, [x, update | starts], x.typespec)
  end

  @doc """
  Looks `indices` up along `axis`, which their shape replaces.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1, 2, 3], [2, 0]], &HLO.take(&1, &2, 0))
      [3, 1]
  """
  @spec take(Value.t(), Value.t(), Value.axis()) :: Value.t()
  def take(x, indices, axis) do
    Value.sizes!(x, [axis])
    rank = length(Value.dims(indices))

    gather(x, indices, List.replace_at(Value.dims(x), axis, 1),
      offset_dims:
        for(a <- Value.axes(x), a != axis, do: if(a < axis, do: a, else: a + rank - 1)),
      collapsed_slice_dims: [axis],
      start_index_map: [axis],
      index_vector_dim: rank
    )
  end

  @doc """
  `stablehlo.gather`, with the dimension numbers named as in the specification.

      iex> alias EXLA.StableHLO, as: HLO
      iex> numbers = [offset_dims: [1], start_index_map: [0], index_vector_dim: 1]
      iex> EXLA.Lists.run([[1, 2, 3, 4], [[2], [0]]], &HLO.gather(&1, &2, [2], numbers))
      [[3, 4], [1, 2]]
  """
  @spec gather(Value.t(), Value.t(), [non_neg_integer()], keyword()) :: Value.t()
  def gather(x, indices, slice_sizes, numbers) do
    dropped =
      Keyword.get(numbers, :collapsed_slice_dims, []) ++
        Keyword.get(numbers, :operand_batching_dims, [])

    offsets = for {size, axis} <- Enum.with_index(slice_sizes), axis not in dropped, do: size
    batch = List.delete_at(Value.dims(indices), Keyword.fetch!(numbers, :index_vector_dim))

    dims =
      numbers
      |> Keyword.get(:offset_dims, [])
      |> Enum.zip_reduce(offsets, batch, &List.insert_at(&3, &1, &2))

    Builder.op(:gather, [x, indices], Value.resized(x, dims),
      dimension_numbers: numbers,
      slice_sizes: slice_sizes
    )
  end

  @doc """
  `stablehlo.scatter`, with the dimension numbers named as in the specification.

  `combine` is given the present element and its update, and returns the new one.

      iex> alias EXLA.StableHLO, as: HLO
      iex> numbers = [inserted_window_dims: [0], scatter_dims_to_operand_dims: [0], index_vector_dim: 1]
      iex> add_at = &HLO.scatter(&1, &2, &3, numbers, fn old, new -> HLO.add(old, new) end)
      iex> EXLA.Lists.run([[0, 0, 0], [[2], [2]], [1, 5]], add_at)
      [0, 0, 6]
  """
  @spec scatter(Value.t(), Value.t(), Value.t(), keyword(), (Value.t(), Value.t() -> Value.t())) ::
          Value.t()
  def scatter(x, indices, updates, numbers, combine) do
    scalar = Value.resized(x, [])
    region = Builder.region([scalar, scalar], &apply(combine, &1))
    Builder.expect!(region.results, [scalar], "the scatter's function to return")
    attributes = [scatter_dimension_numbers: numbers]
    Builder.op(:scatter, [x, indices, updates], x.typespec, attributes, [region])
  end
end
