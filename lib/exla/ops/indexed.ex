defmodule EXLA.Ops.Indexed do
  @moduledoc false
  # Operations that read or write at indices. A read out of range is clamped; a write is skipped.

  import EXLA.Ops.Types

  alias EXLA.Ops.Movement
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Value
  alias EXLA.Typespec

  @spec names() :: [atom()]
  def names, do: ~w(slice put_slice gather take take_along_axis indexed_add indexed_put)a

  @spec lower(atom(), Typespec.t(), [term()]) :: Value.t()
  def lower(:slice, _out, [x, starts, lengths, strides]) do
    {block, starts} =
      if Enum.all?(starts, &is_integer/1),
        do: {stored(x), starts},
        else:
          {HLO.dynamic_slice(stored(x), corner(starts), lengths), Enum.map(starts, fn _ -> 0 end)}

    ranges =
      Enum.zip_with([starts, lengths, strides, Value.dims(block)], fn [start, length, stride, dim] ->
        first = start |> min(dim - length) |> max(0)
        first..(first + length - 1)//stride
      end)

    HLO.slice(block, ranges)
  end

  def lower(:put_slice, out, [x, starts, update]) do
    type = storage(out.type)
    HLO.dynamic_update_slice(cast(x, type), cast(update, type), corner(starts))
  end

  def lower(:take, _out, [x, indices, opts]), do: HLO.take(stored(x), index(indices), opts[:axis])

  def lower(:take_along_axis, out, [x, indices, opts]) do
    indices = cast(index(indices), {:s, 64})

    coordinates =
      for axis <- Value.axes(x) do
        along =
          if axis == opts[:axis],
            do: indices,
            else: cast(Movement.positions(out.shape, axis), {:s, 64})

        HLO.reshape(along, Tuple.insert_at(out.shape, tuple_size(out.shape), 1))
      end

    lower(:gather, out, [
      x,
      HLO.concatenate(coordinates, tuple_size(out.shape)),
      [axes: Value.axes(x)]
    ])
  end

  def lower(:gather, out, [x, indices, opts]) do
    axes = opts[:axes]
    batch_rank = length(Value.dims(indices)) - 1
    sizes = Enum.with_index(Value.dims(x), &if(&2 in axes, do: 1, else: &1))

    HLO.gather(stored(x), index(indices), sizes,
      offset_dims: Enum.to_list(batch_rank..(tuple_size(out.shape) - 1)//1),
      collapsed_slice_dims: axes,
      start_index_map: axes,
      index_vector_dim: batch_rank
    )
  end

  def lower(:indexed_add, out, args), do: scatter(args, working(out.type), &HLO.add/2)

  def lower(:indexed_put, out, args),
    do: scatter(args, storage(out.type), fn _old, new -> new end)

  defp scatter([x, indices, updates, opts], type, combine) do
    # Under vectorized axes, Nx hands the updates over flattened.
    rest = Value.sizes!(x, Value.axes(x) -- opts[:axes])
    updates = HLO.reshape(cast(updates, type), List.to_tuple([hd(Value.dims(indices)) | rest]))

    numbers = [
      update_window_dims: tl(Value.axes(updates)),
      inserted_window_dims: opts[:axes],
      scatter_dims_to_operand_dims: opts[:axes],
      index_vector_dim: 1
    ]

    HLO.scatter(cast(x, type), index(indices), updates, numbers, combine)
  end

  defp corner(starts) do
    for start <- starts do
      if is_integer(start), do: HLO.constant(start, {:s, 64}), else: cast(index(start), {:s, 64})
    end
  end

  # XLA clamps in the index's own type, which must therefore be signed and hold any size.
  defp index(%{typespec: %{type: type}} = indices) do
    case type do
      {:u, 64} -> indices |> HLO.minimum(highest({:s, 64})) |> cast({:s, 64})
      {:u, 32} -> cast(indices, {:s, 64})
      {_kind, bits} -> cast(indices, {:s, max(bits, 32)})
    end
  end
end
