defmodule EXLA.Fuzz.Draw.Serving do
  @moduledoc "What a padded request makes of a model's layers: equal rows, masks, and a cache of grouped heads."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1]
  import EXLA.Fuzz.Draw.Scope

  alias EXLA.Fuzz.Draw.{Data, Layers}
  alias EXLA.Fuzz.{Number, Tensor}

  @counter %{type: {:s, 32}, shape: {}}
  @heads [0, 1]

  def any do
    type = random([{:f, 32}, {:f, 32}, {:f, 32}, {:bf, 16}])
    attentions = [&masked_attention/1, &masked_attention/1, &padded_batch/1, &decoding/1]
    [random([(&padded_layer/1) | attentions]).(type)]
  end

  defp padded_layer(type) do
    depth = random([3, 16, 33])
    columns = random([2, 17, 40])
    kinds = for _ <- 1..random([3, 4, 9, 30]), do: random(1..random(1..4))

    product =
      emit(:dot, [repeating(type, kinds, depth), [1], [], weights(type, depth, columns), [0], []])

    kinds = if chance?(0.7), do: kinds, else: Enum.shuffle(kinds)
    residual = &emit(:add, [&1, repeating(type, kinds, columns)])
    first = product |> grow([residual, & &1]) |> Layers.followed(random(0..2))
    layers = if first.shape == product.shape, do: random([0, 0, 1, 2, 3]), else: 0
    Enum.reduce(1..layers//1, first, fn _layer, x -> next_layer(x, kinds, columns) end)
  end

  # With a residual, and on the same rows, on their norms or on rows of other kinds.
  defp next_layer(x, kinds, width) do
    squares = &emit(:sum, [emit(:multiply, [&1, &1]), [axes: [1], keep_axes: true]])
    others = fn _x -> repeating({:f, 32}, random([kinds, Enum.shuffle(kinds)]), width) end
    input = grow(x, [& &1, &emit(:multiply, [&1, squares.(&1)]), others])
    emit(:add, [random([&dense/2, &dense/2, &gated/2]).(input, width), x])
  end

  defp dense(x, columns),
    do: emit(:dot, [x, [1], [], weights({:f, 32}, elem(x.shape, 1), columns), [0], []])

  # Several products of one matrix, which may read each other's results, or differ in width.
  defp gated(x, width) do
    hidden = random([width, 5, 70])
    products = for _ <- 1..random(2..5), do: dense(x, random([hidden, hidden, hidden, 1]) + 1)

    products =
      Enum.map(products, &if(&1.shape == hd(products).shape, do: &1, else: row_maxima(&1)))

    combine =
      &emit(random([:multiply, :add, :max]), [
        &1,
        grow(&2, [fn y -> y end, fn y -> emit(:tanh, [y]) end])
      ])

    dense(Enum.reduce(products, combine), width)
  end

  defp row_maxima(x), do: emit(:reduce_max, [x, [axes: [1], keep_axes: true]])

  # Rows of one kind are equal, but that one may differ in a single element.
  defp repeating(type, kinds, width) do
    spec = %{type: type, shape: {width}}
    rows = Map.new(Enum.uniq(kinds), &{&1, Data.tensor(spec, get(:palette)).values})
    values = Enum.flat_map(kinds, &rows[&1])
    changed = if chance?(0.4), do: random(0..(length(values) - 1)), else: length(values)

    argument(
      Tensor.new(List.replace_at(values, changed, 2.0), %{spec | shape: {length(kinds), width}})
    )
  end

  # They fit in bf16, in f16 or in neither, and perhaps all but the last.
  defp weights(type, depth, columns) do
    narrow = random(bf: 16, f: 16, f: 32)
    spec = %{type: type, shape: {depth, columns}}
    %{values: values} = Data.tensor_of(spec, fn -> Number.nearest(:rand.normal(), narrow) end)
    last = if chance?(0.3), do: Number.nearest(0.1, type), else: List.last(values)
    argument(Tensor.new(List.replace_at(values, -1, last), spec))
  end

  defp masked_attention(type) do
    rows = random([1, 2, 5, 26])
    length = random([3, 17, 40])
    admits = Enum.map(1..2, fn _sequence -> mask(rows, length) end)

    [queries, keys, values] =
      for size <- [rows, length, length], do: finite(type, {2, 2, size, 4})

    attend(queries, keys, values, admits)
  end

  # Sequences may repeat in their rows, in their masks or in both.
  defp padded_batch(type) do
    length = random([2, 5, 17])
    kinds = Enum.concat(three_alike(fn -> for _ <- 1..length, do: random(1..random([2, 30])) end))
    rows = Map.new(Enum.uniq(kinds), &{&1, Data.tensor(%{type: type, shape: {5}}, :small).values})
    spec = %{type: type, shape: {3 * length, 5}}
    x = argument(Tensor.new(Enum.flat_map(kinds, &rows[&1]), spec))

    [queries, keys, values] =
      for _ <- 1..3 do
        product = emit(:dot, [x, [1], [], weights(type, 5, 8), [0], []])
        emit(:transpose, [emit(:reshape, [product, {3, length, 2, 4}]), [axes: [0, 2, 1, 3]]])
      end

    attend(queries, keys, values, three_alike(fn -> mask(length, length) end))
  end

  defp three_alike(draw),
    do: Enum.scan(1..3, draw.(), fn _place, last -> if chance?(0.7), do: last, else: draw.() end)

  defp attend(%{type: type} = queries, keys, values, admits) do
    scores = emit(:dot, [queries, [3], @heads, keys, [3], @heads])
    {_sequences, _heads, rows, length} = scores.shape
    seen = for admit <- admits, row <- 0..(rows - 1), key <- 0..(length - 1), do: admit.(row, key)
    spec = %{type: {:u, 8}, shape: put_elem(scores.shape, 1, 1)}
    mask = argument(Tensor.new(Enum.map(seen, &if(&1, do: 1, else: 0)), spec))
    mask = emit(:broadcast, [mask, scores.shape, [axes: [0, 1, 2, 3]]])
    low = constant(random([:neg_infinity, -3.0e38, -1.0e30, -1.0e9, -1.0e4, -20.0]), type)

    logits =
      if chance?(0.5),
        do: emit(:select, [mask, scores, low]),
        else: emit(:add, [scores, emit(:select, [mask, constant(0.0, type), low])])

    emit(:dot, [softmax(logits), [3], @heads, values, [2], @heads])
  end

  defp mask(rows, length) do
    edge = random(0..length)
    offset = length - rows
    period = random(2..7)

    random([
      fn row, key -> key <= row + offset end,
      fn row, key -> key >= edge and key <= row + offset end,
      fn _row, key -> key < edge end,
      fn row, key -> abs(key - row) < period end,
      fn row, key -> rem(row + key, period) == 0 end,
      fn _row, _key -> chance?(0.1) end
    ])
  end

  # Sometimes it is not the heads that repeat, or the cache starts with something else than zeros.
  defp decoding(type) do
    times = random(2..3)
    shape = {1, 6, 2 * times, 4}

    zeros =
      emit(:broadcast, [constant(random([0.0, 0.0, 0.0, -0.0, 1.0]), type), shape, [axes: []]])

    cache = if chance?(0.7), do: write(zeros, 0, finite(type, {1, 2, 2, 4}), times), else: zeros
    state = [cache, finite(type, {1, 1, 2, 4}), finite(type, {1, 2 * times, 1, 4})]

    step = fn [index, cache, keys, queries] ->
      cache = write(cache, index, keys, times)
      heads = emit(:transpose, [cache, [axes: [0, 2, 1, 3]]])
      scores = emit(:dot, [queries, [3], @heads, heads, [3], @heads])
      [cache, emit(:negate, [keys]), emit(:dot, [scores, [3], @heads, heads, [2], @heads])]
    end

    body = function([@counter | state], :closed, step)
    limit = input(Tensor.new([random(1..2)], @counter))
    random(emit_all(:while, [constant(0, @counter.type), limit, {:less, 1}, state, body]))
  end

  defp write(cache, index, %{shape: {1, count, 2, 4}} = keys, times) do
    {spread, axes} =
      if chance?(0.85),
        do: {{1, count, 2, times, 4}, [0, 1, 2, 4]},
        else: {{1, count, times, 2, 4}, [0, 1, 3, 4]}

    heads =
      emit(:reshape, [emit(:broadcast, [keys, spread, [axes: axes]]), {1, count, 2 * times, 4}])

    emit(:put_slice, [cache, [0, index, 0, 0], heads])
  end

  defp softmax(x) do
    opts = [axes: [3], keep_axes: true]
    powers = emit(:exp, [emit(:subtract, [x, emit(:reduce_max, [x, opts])])])
    emit(:divide, [powers, emit(:sum, [powers, opts])])
  end

  # What is masked out need not be read, so it has nothing that would show.
  defp finite(type, shape), do: argument(Data.tensor(%{type: type, shape: shape}, :small))
end
