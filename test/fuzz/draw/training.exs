defmodule EXLA.Fuzz.Draw.Training do
  @moduledoc """
  What a training step has: the gradient of a recurrent loop, and reductions and elementwise work whose
  values are needed again later. Only Nx has gradients, so the other layers refuse the first.
  """

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1, weighted: 1]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Tensor, only: [axes: 1, dims: 1]

  alias EXLA.Fuzz.Tensor

  @compile {:no_warn_undefined, EXLA.Compat}

  @counter %{type: {:s, 32}, shape: {}}

  @doc "The results of a step."
  def any do
    type = weighted([{7, {:f, 32}}, {2, {:bf, 16}}, {1, {:f, 64}}])
    random([&recurrent/1, &recurrent/1, &shared/1, &shared/1, &shared_gradient/1]).(type)
  end

  defp recurrent(type) do
    # Nx 0.13's own gradient of a loop is wrong, and so is no reference.
    ensure(not (Code.ensure_loaded?(EXLA.Compat) and EXLA.Compat.loop_gradients_run_forwards?()))
    {rows, width, length} = {random(1..2), random(2..4), random(1..5)}

    shapes = [
      {rows, width},
      {rows, length, width},
      {rows, length, width},
      {width, width},
      {width}
    ]

    state = for shape <- shapes, do: fresh(%{type: type, shape: shape})
    place = random(0..4)

    loss = fn [x] ->
      [hidden, outputs | _read] = loop(List.replace_at(state, place, x), length)
      y = random([hidden, outputs, outputs])
      [emit(:multiply, [y, random([y, like(y)])])]
    end

    wanted = Enum.at(state, place)
    [emit(:grad, [wanted, function([wanted], :open, loss)])]
  end

  # It may count down, run past the end, or be told its length only when it runs.
  defp loop(state, length) do
    {first, limit, counting} =
      random([
        {0, length, {:less, 1}},
        {0, length, {:less_equal, 2}},
        {length - 1, 0, {:greater_equal, -1}}
      ])

    limit =
      if chance?(0.7),
        do: constant(limit, @counter.type),
        else: argument(Tensor.new([limit], @counter))

    body = function([@counter | state], :closed, &cell/1)
    emit_all(:while, [constant(first, @counter.type), limit, counting, state, body])
  end

  defp cell([step, hidden, outputs, inputs, weights, bias]) do
    [rows, width] = dims(hidden)
    zero = constant(0, @counter.type)
    starts = [zero, random([step, step, step, zero]), zero]

    input =
      conform(
        emit(:slice, [
          random([inputs, inputs, outputs]),
          starts,
          [rows, 1, width],
          [strides: [1, 1, 1]]
        ]),
        hidden
      )

    weigh = &emit(:dot, [&1, [1], [], weights, [random([0, 0, 1])], []])
    gate = emit(:add, [emit(:add, [weigh.(hidden), random([weigh, & &1]).(input)]), bias])
    next = emit(:multiply, [emit(random([:tanh, :sin]), [gate]), random([hidden, input, gate])])

    written =
      emit(:put_slice, [outputs, starts, conform(next, %{next | shape: {rows, 1, width}})])

    [next, written, inputs, if(chance?(0.1), do: emit(:negate, [weights]), else: weights), bias]
  end

  defp shared(type) do
    values = tangle(matrix(type), random(4..10))
    Enum.uniq([hd(values) | Enum.take_random(values, random(1..3))])
  end

  defp shared_gradient(type) do
    x = matrix(type)
    [emit(:grad, [x, function([x], :open, &[hd(tangle(hd(&1), random(2..5)))])])]
  end

  defp matrix(type),
    do: fresh(%{type: type, shape: random([{16, 33}, {32, 32}, {2, 8, 34}, {3, 5}, {64, 65}])})

  defp tangle(x, count) do
    along = some_axes(x)

    Enum.reduce(1..count, [x], fn _round, [last | _] = values ->
      [combine(random([last, last, random(values)]), random(values), along) | values]
    end)
  end

  defp combine(x, y, along) do
    case random(1..10) do
      n when n in 1..3 -> emit(random([:subtract, :multiply]), [y, statistic(x, along)])
      4 -> emit(:select, [emit(:greater, [x, constant(0, x.type)]), y, x])
      5 -> emit(random([:tanh, :sigmoid, :erf]), [x])
      # No formula has these, so what follows them is another call.
      6 -> random([&emit(:sin, [&1]), &emit(:reverse, [&1, [axes: [random(axes(&1))]]])]).(x)
      _ -> emit(random([:add, :multiply, :max]), [x, random([y, y, like(y)])])
    end
  end

  defp statistic(x, along) do
    along = if chance?(0.8), do: along, else: some_axes(x)
    reduced = emit(random([:sum, :sum, :reduce_max]), [x, [axes: along, keep_axes: true]])
    if chance?(0.3), do: emit(random([:tanh, :sin]), [reduced]), else: reduced
  end
end
