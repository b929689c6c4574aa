defmodule EXLA.Fuzz.Draw.Big do
  @moduledoc """
  Programs on tensors that are long enough for a sum to drift, and large enough for a kernel to
  work in blocks and on several threads. They have few steps, since each element has a radius.
  """

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1, weighted: 1]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Tensor, only: [axes: 1, count: 1, dims: 1]

  alias EXLA.Fuzz.Draw.{Data, Layers}
  alias EXLA.Fuzz.Tensor

  @most_elements 300_000

  @doc "The result of work along one long axis."
  def long do
    sums = [&sum/1, &scan/1, &inner_product/1, &thin_product/1, &window/1]
    others = [&statistic/1, &softmax/1, &attention/1, &order/1, &extreme/1]
    finish(fn -> random(sums ++ sums ++ others).(type()) end)
  end

  @doc "The result of work on large matrices or images."
  def matrices do
    products = List.duplicate(&product/1, 6)
    finish(fn -> random([&batched/1, &conv/1, (&transpose/1) | products]).(type()) end)
  end

  defp finish(fun) do
    result = allowing(@most_elements, fun)
    steps = if Tensor.big?(result) or result.shape == {}, do: 0, else: random(0..2)
    Layers.followed(result, steps)
  end

  defp type, do: weighted([{12, {:f, 32}}, {2, {:bf, 16}}, {1, {:f, 16}}, {1, {:f, 64}}])

  ## Long

  # A tensor of about so many elements, and its long axis.
  defp rows(type, counts) do
    others = random([[], [], [2], [3], [17]])
    axis = random(0..length(others))
    length = div(random(counts), Enum.product(others))
    {operand(type, List.insert_at(others, axis, length)), axis}
  end

  defp sum(type) do
    {x, axis} = rows(type, [5003, 37_000, 140_001])
    emit(:sum, [x, [axes: random([[axis], axes(x)]), keep_axes: false]])
  end

  defp scan(type) do
    {x, axis} = rows(type, [5003, 17_000, 37_000])
    op = random([:cumulative_sum, :cumulative_sum, :cumulative_sum, :cumulative_max])
    emit(op, [x, [axis: axis, reverse: chance?(0.3)]])
  end

  defp inner_product(type) do
    x = operand(type, [random([5003, 37_000, 140_001])])
    emit(:dot, [x, [0], [], if(chance?(0.5), do: x, else: operand(type, dims(x))), [0], []])
  end

  defp thin_product(type) do
    depth = random([2100, 17_001])

    factors =
      for free <- random([[1, 4], [4, 1], [4, 4], [2, 17]]) do
        axis = random(0..1)
        [operand(type, List.insert_at([free], axis, depth)), [axis], []]
      end

    emit(:dot, Enum.concat(factors))
  end

  defp window(type) do
    {x, axis} = rows(type, [5003, 37_000])
    ones = Enum.map(dims(x), fn _ -> 1 end)
    size = div(elem(x.shape, axis), random([2, 3, 20]))

    opts = [
      padding: Enum.map(ones, fn _ -> {0, 0} end),
      strides: List.replace_at(ones, axis, div(size, 2)),
      window_dilations: ones
    ]

    window = List.to_tuple(List.replace_at(ones, axis, size))
    emit(random([:window_sum, :window_sum, :window_max]), [x, window, opts])
  end

  defp statistic(type) do
    {x, axis} = rows(type, [5003, 17_000])
    emit(random([:mean, :variance, :logsumexp]), [x, [axes: [axis]]])
  end

  defp softmax(type), do: normalized(operand(type, random([[1, 9001], [3, 2100]])), 1)

  defp attention(type) do
    keys = random([1100, 4200])
    scores = emit(:dot, [operand(type, [2, 8]), [1], [], operand(type, [keys, 8]), [1], []])
    emit(:dot, [normalized(scores, 1), [1], [], operand(type, [keys, 9]), [0], []])
  end

  defp normalized(x, axis) do
    opts = [axes: [axis], keep_axes: true]
    powers = emit(:exp, [emit(:subtract, [x, emit(:reduce_max, [x, opts])])])
    emit(:divide, [powers, emit(:sum, [powers, opts])])
  end

  defp order(type) do
    {x, axis} = rows(type, [17_000, 70_001])
    opts = [axis: axis, direction: random([:asc, :desc]), stable: true]

    if chance?(0.3),
      do: random(emit_all(:top_k, [x, [k: min(50, List.last(dims(x)))]])),
      else: emit(random([:sort, :argsort]), [x, opts])
  end

  defp extreme(type) do
    {x, axis} = rows(random([type, {:s, 32}, {:u, 8}]), [37_000, 140_001])
    search = [axis: axis, tie_break: random([:low, :high]), keep_axis: false]

    if chance?(0.5),
      do: emit(random([:argmax, :argmin]), [x, search]),
      else: emit(random([:reduce_max, :reduce_min]), [x, [axes: [axis], keep_axes: false]])
  end

  ## Large

  # Rows, depth and columns. Either factor can be large enough for `:weights`.
  @products [
    {1, 520, 515},
    {1, 260, 270},
    {3, 257, 270},
    {13, 1100, 65},
    {97, 130, 60},
    {270, 256, 10},
    {300, 257, 1},
    {520, 130, 3}
  ]

  defp product(type) do
    {rows, depth, columns} = random(@products)
    stored = weighted([{6, type}, {1, {:bf, 16}}, {1, {:s, 8}}])
    axis = random(0..1)
    weights = emit(:as_type, [operand(stored, List.insert_at([columns], axis, depth)), type])
    emit(:dot, [operand(type, [rows, depth]), [1], [], weights, [axis], []])
  end

  defp batched(type) do
    {count, rows, depth, columns} = random([{3, 40, 300, 45}, {70, 9, 33, 8}, {2, 7, 40, 300}])
    left = operand(type, [count, rows, depth])
    emit(:dot, [left, [2], [0], operand(type, [count, depth, columns]), [1], [0]])
  end

  defp conv(type) do
    {groups, kernel} = random([{1, [18, 70, 3, 3]}, {1, [33, 70, 1, 1]}, {70, [70, 1, 3, 3]}])

    opts = [
      strides: [2, 2],
      padding: Data.edges(2),
      input_dilation: [1, 1],
      kernel_dilation: [1, 1],
      feature_group_size: groups,
      batch_group_size: 1,
      input_permutation: [0, 1, 2, 3],
      kernel_permutation: [0, 1, 2, 3],
      output_permutation: [0, 1, 2, 3]
    ]

    emit(:conv, [operand(type, [2, 70, 17, 18]), operand(type, kernel), opts])
  end

  defp transpose(type),
    do:
      emit(:transpose, [operand(type, random([[1, 130, 131], [2, 33, 520]])), [axes: [0, 2, 1]]])

  ## Elements

  # An argument that repeats some elements, so that it is quick to draw and short to print.
  defp operand(type, dims) do
    spec = %{type: type, shape: List.to_tuple(dims)}
    period = Enum.take(period(type, List.last(dims)), count(spec))
    argument(Tensor.new(Enum.take(Stream.cycle(period), count(spec)), spec))
  end

  # A sum of equal terms drifts most. An outlier in each row shows which factor has been narrowed.
  defp period(type, row) do
    some = &Data.tensor_of(%{type: type, shape: {&1}}, &2).values
    unit = random([0.1, 0.7, 1.1, 1234.567])

    case weighted([{3, :equal}, {2, :positive}, {2, :signed}, {2, :outlier}, {1, :palette}]) do
      :equal -> some.(1, fn -> unit end)
      :positive -> some.(251, fn -> unit * :rand.uniform() end)
      :signed -> some.(241, fn -> unit * :rand.normal() end)
      :outlier -> some.(1, fn -> 1000 * unit end) ++ some.(min(row, 300) - 1, fn -> unit end)
      :palette -> Data.tensor(%{type: type, shape: {239}}, get(:palette)).values
    end
  end
end
