defmodule EXLA.Fuzz.Draw.Control do
  @moduledoc "Moves that hold functions: branches, loops, reducers, gradients and vectorized axes."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Tensor, only: [count: 1, dims: 1, rank: 1]

  alias EXLA.Fuzz.Draw.Reducing
  alias EXLA.Fuzz.Tensor

  def branch(x) do
    shallow()
    values = [x | if(chance?(0.3), do: [earlier()], else: [])]
    side = fn -> function([], :open, fn [] -> changed(values) end) end
    random(emit_all(:if, [predicate(x), side.(), side.()]))
  end

  defp predicate(x) do
    if chance?(0.5) and get(:constants) < 1 do
      input(Tensor.new([random(0..1)], %{type: {:u, 8}, shape: {}}))
    else
      scalar = if x.shape == {}, do: x, else: conform(x, %{x | shape: {}})
      emit(random([:less, :greater, :not_equal]), [scalar, like(scalar)])
    end
  end

  def loop(x) do
    shallow()
    state = [x | for(_ <- 1..random([0, 1, 1, 2])//1, do: random([earlier(), like(x)]))]

    {first, rounds, stride} =
      {random(-1..2), random([0, 1, 1, 2, 3, 4]), random([1, 1, 1, 2, -1])}

    [strict, weak] = if stride > 0, do: [:less, :less_equal], else: [:greater, :greater_equal]
    comparison = random([strict, strict, weak, :not_equal])

    limit =
      first + rounds * stride -
        if(stride == 2 and comparison != :not_equal, do: random(0..1), else: 0)

    counter = %{type: {:s, 32}, shape: {}}

    [first, limit] =
      for n <- [first, limit],
          do:
            if(chance?(0.6), do: constant(n, counter.type), else: input(Tensor.new([n], counter)))

    body = function([counter | state], :closed, &changed(tl(&1)))
    random(emit_all(:while, [first, limit, {comparison, stride}, state, body]))
  end

  # The same types and shapes again. Some values pass through, and some trade places.
  defp changed(values) do
    for value <- values do
      source = random([value | Enum.filter(values, &(&1.shape == value.shape))])
      source |> grow_by(random([0, 1, 1, 2])) |> conform(value)
    end
  end

  def fold(x) do
    shallow()
    ensure(count(x) <= 80)
    scalar = %{x | shape: {}}

    reducer =
      function([scalar, scalar], :closed, fn pair ->
        [a, b] = Enum.shuffle(pair)
        a = a |> spread() |> grow_by(random([0, 0, 1, 2])) |> conform(scalar)

        [
          conform(
            grow_by(emit(random(~w(add subtract multiply max min)a), [a, b]), random([0, 0, 1])),
            scalar
          )
        ]
      end)

    if chance?(0.6),
      do: emit(:reduce, [x, scalar(x.type), Reducing.over_axes(x), reducer]),
      else: emit(:window_reduce, [x, scalar(x.type) | Reducing.geometry(x)] ++ [reducer])
  end

  # A reducer may compute with more than scalars.
  defp spread(x),
    do: if(chance?(0.25), do: emit(:stack, [[x, earlier(), scalar(x.type)], [axis: 0]]), else: x)

  def gradient(x) do
    shallow()
    ensure(elem(x.type, 0) not in [:s, :u])

    weighted = fn [x] ->
      y = grow_by(x, random(1..3))
      [if(chance?(0.6), do: emit(:multiply, [y, like(y)]), else: y)]
    end

    emit(:grad, [x, function([x], :open, weighted)])
  end

  def vectorize(x) do
    shallow()
    rows = ensure(rank(x) > 0) && hd(dims(x))
    other = random([x, %{type: {:s, 32}, shape: {rows}}])
    tensors = [x | if(chance?(0.5), do: [like(other)], else: [])]
    specs = Enum.map(tensors, &%{&1 | shape: Tuple.delete_at(&1.shape, 0)})
    emit(:vectorized, [tensors, function(specs, :open, &[grow_by(hd(&1), random(1..3))])])
  end

  defp shallow, do: ensure(get(:depth) < 2)
end
