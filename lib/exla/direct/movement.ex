defmodule EXLA.Direct.Movement do
  @moduledoc false
  # The steps of the operations of `EXLA.Ops.Movement`.

  import EXLA.Direct.Steps

  alias EXLA.Direct.Steps
  alias EXLA.Typespec

  @spec names() :: [atom()]
  def names, do: EXLA.Ops.Movement.names()

  @spec plan(atom(), Typespec.t(), [term()]) :: Steps.t()
  def plan(:iota, out, [nil]), do: iota(count(out), out.type)

  def plan(:iota, out, [axis]),
    do: broadcast(iota(elem(out.shape, axis), out.type), out.shape, [axis])

  def plan(:eye, out, []) do
    {batch, [{rows, stride}, {columns, 1}]} = Enum.split(axes(out), -2)
    diagonal = batch ++ [{min(rows, columns), stride + 1}]
    ones = view(scalar(1, out.type), 0, for({size, _stride} <- diagonal, do: {size, 0}))
    write(zeros(out), [{ones, 0, diagonal}])
  end

  def plan(name, out, [x | _axes]) when name in [:reshape, :squeeze], do: reshape(x, out.shape)
  def plan(:broadcast, out, [x, _shape, along]), do: broadcast(x, out.shape, along)
  def plan(:transpose, _out, [x, order]), do: transpose(x, order)
  def plan(:reverse, _out, [x, reversed]), do: reverse(x, reversed)

  def plan(:pad, out, [x, filler, amounts]),
    do: pad(convert(x, out.type), convert(filler, out.type), amounts)

  def plan(:stack, out, [parts, axis]) do
    slices = Enum.map(parts, &reshape(&1, put_elem(out.shape, axis, 1)))
    plan(:concatenate, out, [slices, axis])
  end

  def plan(:concatenate, out, [parts, axis]) do
    strides = Enum.map(axes(out), &elem(&1, 1))
    stride = Enum.fetch!(strides, axis)

    {pieces, _end} =
      Enum.map_reduce(parts, 0, fn %{shape: shape} = part, start ->
        piece = {convert(part, out.type), start, Enum.zip(Tuple.to_list(shape), strides)}
        {piece, start + elem(shape, axis) * stride}
      end)

    write(zeros(out), pieces)
  end

  @spec reverse(Steps.t(), [non_neg_integer()]) :: Steps.t()
  def reverse(x, reversed) do
    start = Enum.sum(for {size, stride} <- pick(axes(x), reversed), do: (size - 1) * stride)
    flip = fn {size, stride}, axis -> {size, if(axis in reversed, do: -stride, else: stride)} end
    view(x, start, Enum.with_index(axes(x), flip))
  end

  @spec pad(Steps.t(), Steps.t(), [{integer(), integer(), non_neg_integer()}]) :: Steps.t()
  def pad(x, filler, amounts) do
    sizes =
      Enum.zip_with(Tuple.to_list(x.shape), amounts, fn size, {low, high, interior} ->
        size + low + high + (size - 1) * interior
      end)

    if Enum.any?(sizes, &(&1 < 1)), do: throw(:unsupported)
    target = broadcast(filler, List.to_tuple(sizes))
    spans = Enum.zip_with([axes(x), axes(target), amounts], &kept/1)

    if Enum.all?(spans, &(&1.size > 0)) do
      piece = view(x, sum(spans, :from), Enum.map(spans, &{&1.size, &1.from_stride}))
      write(target, [{piece, sum(spans, :to), Enum.map(spans, &{&1.size, &1.to_stride})}])
    else
      target
    end
  end

  # The elements along one axis that negative padding leaves, and where they go.
  defp kept([{size, from_stride}, {room, to_stride}, {low, _high, interior}]) do
    step = interior + 1
    first = div(max(-low, 0) + interior, step)
    last = min(size - 1, Integer.floor_div(room - 1 - low, step))

    %{
      size: last - first + 1,
      from: first * from_stride,
      from_stride: from_stride,
      to: (low + first * step) * to_stride,
      to_stride: step * to_stride
    }
  end

  defp sum(spans, key), do: spans |> Enum.map(&Map.fetch!(&1, key)) |> Enum.sum()

  defp zeros(out), do: broadcast(scalar(0, out.type), out.shape)

  # XLA too counts in s32 while it can.
  defp iota(count, type) do
    indices = new({:iota, count}, {:s, 64}, {count}, [], count)
    counted = if type in [f: 16, bf: 16] and count < 2 ** 31, do: {:s, 32}, else: {:s, 64}
    indices |> convert(counted) |> convert(type)
  end
end
