defmodule EXLA.Fuzz.Draw.Reducing do
  @moduledoc "Moves that reduce, scan or sort, along axes or over windows."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1, edges: 1]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Tensor, only: [count: 1, dims: 1, rank: 1]

  def reduce(x),
    do: emit(random(~w(sum sum sum product reduce_max reduce_min all any)a), [x, over_axes(x)])

  @doc "A sum of the products, or of other terms, of all pairs of rows of two matrices."
  def pairs(x) do
    [rows, columns, depth] = [random(1..5), random([1, 2, 3, 70]), random(1..6)]

    shapes =
      random([
        [{rows, 1, depth}, {columns, depth}],
        [{2, depth, rows, 1}, {2, depth, 1, columns}]
      ])

    terms =
      emit(
        random([:multiply, :multiply, :subtract, :max]),
        Enum.map(shapes, &fresh(%{x | shape: &1}))
      )

    axis =
      if chance?(0.8),
        do: Enum.find_index(Tuple.to_list(hd(shapes)), &(&1 == depth)),
        else: axis(terms)

    emit(random([:sum, :sum, :sum, :reduce_min]), [terms, [axes: [axis], keep_axes: chance?(0.3)]])
  end

  def over_axes(x), do: [axes: some_axes(x), keep_axes: chance?(0.3)]

  def position(x) do
    opts = [axis: random([nil, axis(x), axis(x)]), tie_break: random([:low, :high])]
    emit(random([:argmax, :argmin]), [x, opts ++ [keep_axis: chance?(0.3)]])
  end

  def scan(x) do
    op =
      random(~w(cumulative_sum cumulative_sum cumulative_product cumulative_max cumulative_min)a)

    emit(op, [x, [axis: axis(x), reverse: chance?(0.4)]])
  end

  def sort(x) do
    opts = [axis: axis(x), direction: random([:asc, :desc]), stable: true]
    emit(random([:sort, :argsort]), [x, opts])
  end

  def top_k(x),
    do: ensure(rank(x) > 0) && random(emit_all(:top_k, [x, [k: random(1..List.last(dims(x)))]]))

  def window(x),
    do:
      emit(random(~w(window_sum window_sum window_product window_max window_min)a), [
        x | geometry(x)
      ])

  def window_scatter(x) do
    [window, opts] = geometry(x)
    opts = Keyword.delete(opts, :window_dilations)
    source = like(%{emit(:window_max, [x, window, opts]) | type: x.type})
    ensure(count(source) > 0)
    op = random([:window_scatter_max, :window_scatter_min])
    emit(op, [x, source, scalar(x.type), window, opts])
  end

  @doc "A window, and its options."
  def geometry(x) do
    ensure(rank(x) > 0)
    each = &Enum.map(dims(x), fn _ -> random(&1) end)
    longest = random([1, 1, 2, 3, 3, 80, 80])
    window = Enum.map(dims(x), &min(&1, random([1, 2, longest, longest]) |> min(longest)))

    opts = [
      padding: if(chance?(0.15), do: random([:same, :valid]), else: edges(rank(x))),
      strides: each.(random([[1], [1], [1, 2, 3]])),
      window_dilations: each.(random([[1], [1], [1, 2]]))
    ]

    ensure(fits?(x, window, opts))
    [List.to_tuple(window), opts]
  end

  # Nx takes a window that is slightly too long for one that fits, and no backend can fill it.
  defp fits?(x, window, opts) do
    padding =
      if is_list(opts[:padding]), do: opts[:padding], else: Enum.map(window, fn _ -> {0, 0} end)

    [dims(x), window, padding, opts[:window_dilations]]
    |> Enum.zip()
    |> Enum.all?(fn {dim, size, {low, high}, dilation} ->
      (size - 1) * dilation < low + dim + high
    end)
  end

  def statistic(x) do
    case random(1..9) do
      1 -> emit(random([:median, :mode]), [x, [axis: axis(x)]])
      2 -> emit(:window_mean, [x | geometry(x)])
      3 -> emit(:weighted_mean, [x, like(x), [axes: some_axes(x)]])
      4 -> emit(:all_close, [x, like(x)])
      5 -> emit(:covariance, [x])
      6 -> emit(:norm, [x])
      7 -> emit(:norm, [x, [axes: [axis(x)], keep_axes: chance?(0.5)]])
      _ -> emit(random(~w(mean mean variance standard_deviation logsumexp)a), [x, over_axes(x)])
    end
  end

  @doc "Softmax, or something that nearly is."
  def softmax(x) do
    opts = [axes: [random([axis(x), rank(x) - 1])], keep_axes: true]
    shifted = if chance?(0.8), do: emit(:subtract, [x, emit(:reduce_max, [x, opts])]), else: x
    powers = emit(:exp, [shifted])
    emit(:divide, [powers, emit(:sum, [powers, if(chance?(0.8), do: opts, else: over_axes(x))])])
  end
end
