defmodule EXLA.Fuzz.Draw.Pools do
  @moduledoc "Moves that are the gradient of a pool, as Nx writes it, or nearly so."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Tensor, only: [axes: 1, count: 1, dims: 1, rank: 1]

  @doc "Mostly along one axis or two neighbours, and with padding that every window reaches past."
  def extreme_gradient(x) do
    x = if rank(x) < 2 or chance?(0.5), do: image(x), else: x
    first = axis(x)
    moving = if chance?(0.85), do: [first, first + random(0..1)], else: some_axes(x)
    along = &Enum.map(axes(x), fn axis -> if axis in moving, do: &1.(axis), else: &2 end)

    window = along.(&min(elem(x.shape, &1), random(1..3)), 1)
    edge = &if(chance?(0.9), do: random(0..(Enum.at(window, &1) - 1)), else: random(0..3))
    padding = along.(&random([{0, 0}, {edge.(&1), edge.(&1)}]), {0, 0})
    opts = [padding: padding, strides: along.(fn _axis -> random(1..3) end, 1)]

    window = List.to_tuple(window)
    gradient = like(emit(:window_max, [x, window, opts]))
    initial = if chance?(0.6), do: constant(0.0, x.type), else: scalar(x.type)
    emit(random([:window_scatter_max, :window_scatter_min]), [x, gradient, initial, window, opts])
  end

  @doc "Sums of windows that are mostly as long as the gaps between the elements."
  def sum_gradient(x) do
    ensure(rank(x) > 0 and count(x) <= 200)
    sizes = Enum.map(dims(x), fn _dim -> random([1, 1, 2, 3]) end)
    edge = &if(chance?(0.7), do: &1 - 1, else: random(-1..3))
    filler = if chance?(0.85), do: constant(0.0, x.type), else: scalar(x.type)
    padded = emit(:pad, [x, filler, for(size <- sizes, do: {edge.(size), edge.(size), size - 1})])

    window = for size <- sizes, do: if(chance?(0.9), do: size, else: random(1..3))
    ensure(Enum.all?(Enum.zip_with(window, dims(padded), &<=/2)))
    strides = Enum.map(sizes, fn _size -> if chance?(0.95), do: 1, else: 2 end)
    opts = [padding: Enum.map(sizes, fn _size -> {0, 0} end), strides: strides]
    emit(:window_sum, [padded, List.to_tuple(window), opts])
  end

  defp image(x),
    do: fresh(%{x | shape: {random(1..2), random(1..7), random(2..9), random([1, 1, 3, 17])}})
end
