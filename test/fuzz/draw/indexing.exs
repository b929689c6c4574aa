defmodule EXLA.Fuzz.Draw.Indexing do
  @moduledoc "Moves that read or write at indices, which are often out of range."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1, size: 0, weighted: 1]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Number, only: [greatest: 1, least: 1, is_integral: 1]
  import EXLA.Fuzz.Tensor, only: [dims: 1, rank: 1]

  alias EXLA.Fuzz.Draw.Data

  def slice(x), do: slice(x, lengths(x), fn -> random([1, 1, 1, 2, 3]) end)

  defp slice(x, lengths, stride) do
    strides = Enum.map(lengths, fn _ -> stride.() end)
    emit(:slice, [x, starts(x, lengths), lengths, [strides: strides]])
  end

  def put_slice(x) do
    lengths = lengths(x)

    update =
      if chance?(0.5),
        do: like(%{type: type_near(x), shape: List.to_tuple(lengths)}),
        else: x |> slice(lengths, fn -> 1 end) |> grow_by(random([0, 0, 1]))

    emit(:put_slice, [x, starts(x, dims(update)), update])
  end

  @doc "Moves the elements along an axis, as one does with a buffer of the latest ones."
  def slide(x) do
    axis = axis(x)
    dim = elem(x.shape, axis)
    distance = ensure(dim > 1) && random([1, random(1..(dim - 1))])
    [zeros, ones] = for each <- [0, 1], do: List.duplicate(each, rank(x))
    [from, to] = Enum.shuffle([zeros, List.replace_at(zeros, axis, distance)])
    lengths = List.replace_at(dims(x), axis, dim - distance)
    emit(:put_slice, [x, to, emit(:slice, [x, from, lengths, [strides: ones]])])
  end

  @doc "Writes `x` into something larger."
  def embed(x) do
    ensure(rank(x) > 0)
    target = like(%{x | shape: List.to_tuple(Enum.map(dims(x), &(&1 + random(0..2))))})
    emit(:put_slice, [target, starts(target, dims(x)), x])
  end

  @doc "Reads a block, changes it, and writes it back to the same place."
  def update_in_place(x) do
    lengths = lengths(x)
    starts = starts(x, lengths)
    block = emit(:slice, [x, starts, lengths, [strides: Enum.map(lengths, fn _ -> 1 end)]])
    emit(:put_slice, [x, starts, conform(grow(block), block)])
  end

  def take(x) do
    axis = axis(x)
    shape = random([{}, {size()}, {size()}, {elem(x.shape, axis)}, {size(), size()}])
    emit(:take, [x, indices(shape, [elem(x.shape, axis)]), [axis: axis]])
  end

  @doc "Uses `x` as the indices."
  def look_up(x) do
    ensure(is_integral(x.type))
    emit(:take, [like(%{type: Data.type(:real), shape: {size() + 2}}), x, [axis: 0]])
  end

  def take_along_axis(x) do
    axis = axis(x)
    along = indices(put_elem(x.shape, axis, size()), [elem(x.shape, axis)])
    emit(:take_along_axis, [x, along, [axis: axis]])
  end

  def gather(x) do
    axes = some_axes(x)
    shape = List.to_tuple(random([[], [size()], [size()], [2, size()]]) ++ [length(axes)])
    emit(:gather, [x, indices(shape, Enum.map(axes, &elem(x.shape, &1))), [axes: axes]])
  end

  def scatter(x) do
    {axes, count} = {some_axes(x), size()}
    points = indices({count, length(axes)}, Enum.map(axes, &elem(x.shape, &1)))
    rest = for {dim, axis} <- Enum.with_index(dims(x)), axis not in axes, do: dim
    spec = %{type: type_near(x), shape: List.to_tuple([count | rest])}
    updates = if chance?(0.3), do: conform(x, spec), else: like(spec)
    emit(random([:indexed_add, :indexed_put]), [x, points, updates, [axes: axes]])
  end

  defp lengths(x),
    do: ensure(rank(x) > 0) && Enum.map(dims(x), &random([&1, max(&1 - 1, 1), random(1..&1)]))

  def starts(x, lengths) do
    dynamic? = chance?(0.45)
    known = for %{shape: {}, type: type} = var <- get(:visible), is_integral(type), do: var

    Enum.zip_with(dims(x), lengths, fn dim, length ->
      cond do
        not dynamic? or chance?(0.2) ->
          random(0..max(dim - length, 0)) + random([0, 0, 0, 0, 2, -1])

        known != [] and chance?(0.4) ->
          random(known)

        true ->
          indices({}, [max(dim - length, 0) + 1], 0.5)
      end
    end)
  end

  # Along the last axis, they index axes of the given sizes in turn.
  defp indices(shape, sizes, wild \\ 0.2) do
    spec = %{type: weighted([{4, {:s, 32}}, {1, Data.type(:integer)}]), shape: shape}
    {low, high, wild?} = {least(spec.type), greatest(spec.type), chance?(wild)}

    values =
      for size <- Enum.take(Stream.cycle(sizes), Tuple.product(shape)) do
        outside = random([-1, -2, size, size, size + 2, low, high])

        if(wild? and chance?(0.6), do: outside, else: random(0..(size - 1)))
        |> min(high)
        |> max(low)
      end

    if shape != {} and chance?(0.1),
      do: emit(:iota, [shape, [axis: 0, type: spec.type]]),
      else: input(EXLA.Fuzz.Tensor.new(values, spec))
  end
end
