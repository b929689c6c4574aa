defmodule EXLA.Fuzz.Draw.Layers do
  @moduledoc """
  The layers of neural networks, just large enough to be fused. Each step is sometimes left out,
  taken along another axis, or followed by something else, which makes near misses.
  """

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1, weighted: 1]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Number, only: [is_integral: 1]
  import EXLA.Fuzz.Tensor, only: [axes: 1, dims: 1, rank: 1]

  alias EXLA.Fuzz.Draw.{Data, Elementwise, Indexing, Reducing, Shaping}

  @doc "The results of a layer."
  def any do
    type = weighted([{7, {:f, 32}}, {2, {:bf, 16}}, {1, {:f, 16}}])

    common = [&dense/1, &norm/1, &attention/1]
    result = random(common ++ common ++ [&conv/1, &logits/1, &cache/1]).(type)

    result = followed(result, random(0..4))
    Enum.uniq([result | if(chance?(0.2), do: [earlier()], else: [])])
  end

  @doc "`x` after so many of the steps that a layer can end with."
  def followed(x, count), do: Enum.reduce(1..count//1, x, fn _, x -> grow(x, followers()) end)

  defp dense(type) do
    {depth, columns} = random([{64, 64}, {65, 67}, {130, 33}, {17, 250}, {64, 63}])
    x = operand(type, random([[], [1], [2], [7], [2, 2]]) ++ [depth])
    stored = weighted([{6, type}, {1, {:bf, 16}}, {1, {:s, 8}}, {1, {:u, 8}}])
    {dims, axis} = random([{[depth, columns], 0}, {[columns, depth], 1}])

    factors = [
      [x, [rank(x) - 1], []],
      [emit(:as_type, [operand(stored, dims), type]), [axis], []]
    ]

    emit(:dot, Enum.concat(if chance?(0.8), do: factors, else: Enum.reverse(factors)))
  end

  defp logits(type) do
    all = emit(:dot, [operand(type, [2, 4, 64]), [2], [], operand(type, [65, 64]), [1], []])
    all = grow(all, [&bias/1, &Elementwise.convert/1, & &1, & &1])
    lengths = [random(1..2), random(1..3), random([65, 65, 65, 30])]
    starts = Enum.zip_with(dims(all), lengths, &random(0..(&1 - &2)))
    emit(:slice, [all, starts, lengths, [strides: [1, random([1, 1, 2]), 1]]])
  end

  defp cache(type) do
    cache = operand(random([type, {:bf, 16}, {:bf, 16}]), [2, 33, 64])

    Enum.reduce(1..random(1..2), cache, fn _, x ->
      random([&Indexing.put_slice/1, &put_heads/1]).(x)
    end)
  end

  # As grouped heads write their keys, if it is the second axis that repeats.
  defp put_heads(cache) do
    whole = [random(1..3), random(1..3), random([8, 64])]
    heads = operand(cache.type, List.replace_at(whole, random([0, 1, 1, 1, 2]), 1))
    repeated = emit(:broadcast, [heads, List.to_tuple(whole), [axes: [0, 1, 2]]])
    block = emit(:reshape, [repeated, {1, hd(whole) * Enum.at(whole, 1), List.last(whole)}])
    emit(:put_slice, [cache, Indexing.starts(cache, dims(block)), block])
  end

  defp norm(type) do
    x = operand(type, random([[1, 520], [16, 33], [2, 4, 65], [32, 32], [4, 4, 32], [20, 31]]))
    x = if chance?(0.3), do: Elementwise.ring(x), else: x

    x =
      if chance?(0.6), do: emit(:subtract, [x, per_row(random([:sum, :reduce_max]), x)]), else: x

    spread = per_row(:sum, random([&Elementwise.square/1, &Elementwise.signs/1]).(x))

    case random(1..5) do
      1 -> spread
      n when n in 2..3 -> emit(:multiply, [x, emit(:rsqrt, [Elementwise.offset(spread)])])
      _ -> emit(random([:divide, :subtract]), [x, spread])
    end
  end

  defp attention(type) do
    {rows, length} = random([{1, 130}, {3, 45}, {16, 16}, {9, 17}])
    {batch, depth} = {random([[4], [2, 2], [1, 4]]), random([8, 9])}
    {heads, last} = {Enum.to_list(0..(length(batch) - 1)), length(batch) + 1}

    [queries, keys, values] =
      for n <- [rows, length, length], do: operand(type, batch ++ [n, depth])

    # A key that is masked out is not read, so its NaN would not show.
    tame? = get(:palette) in [:small, :rough] or match?({:multiples, _}, get(:palette))
    masks = if tame?, do: [&mask/1, &mask/1], else: []

    scores = emit(:dot, [queries, [last], heads, keys, [last], heads])
    scores = grow(scores, [&Elementwise.scale/1, &bias/1, & &1] ++ masks)

    weights =
      grow(scores, [&Reducing.softmax/1, &emit(:subtract, [&1, per_row(:reduce_max, &1)])])

    weights = if chance?(0.2), do: grow(weights, followers()), else: weights
    emit(:dot, [conform(weights, scores), [last], heads, values, [last - 1], heads])
  end

  defp conv(type) do
    layout = random([[0, 3, 1, 2], [0, 1, 2, 3]])
    placed = &(layout |> Enum.zip(&1) |> Enum.sort() |> Enum.map(fn {_axis, dim} -> dim end))
    {channels, window} = random([{3, [3, 3]}, {5, [2, 3]}, {9, [3, 1]}])

    opts = [
      strides: random([[1, 1], [1, 1], [1, 2]]),
      padding: Data.edges(2),
      input_dilation: [1, 1],
      kernel_dilation: random([[1, 1], [1, 1], [2, 1]]),
      feature_group_size: 1,
      batch_group_size: 1,
      input_permutation: layout,
      kernel_permutation: [0, 1, 2, 3],
      output_permutation: layout
    ]

    emit(:conv, [
      operand(type, placed.([1, channels, 11, 12])),
      operand(type, [17, channels | window]),
      opts
    ])
  end

  # An input, perhaps behind the moves that a kernel can read through.
  defp operand(type, dims) do
    spec = %{type: type, shape: List.to_tuple(dims)}
    order = Enum.shuffle(axes(spec))

    case random(1..8) do
      1 ->
        emit(:transpose, [
          operand(type, for({_, dim} <- Enum.sort(Enum.zip(order, dims)), do: dim)),
          [axes: order]
        ])

      2 ->
        conform(operand(type, Enum.shuffle(dims)), spec)

      3 ->
        emit(:broadcast, [
          operand(type, List.replace_at(dims, hd(order), 1)),
          spec.shape,
          [axes: axes(spec)]
        ])

      _ ->
        fresh(spec)
    end
  end

  defp per_row(op, x) do
    axis = if chance?(0.9), do: rank(x) - 1, else: axis(x)
    reduced = emit(op, [x, [axes: [axis], keep_axes: true]])

    if chance?(0.9),
      do: reduced,
      else: conform(reduced, %{x | shape: List.to_tuple(Enum.reverse(dims(reduced)))})
  end

  defp followers do
    [
      &bias/1,
      &bias/1,
      &activation/1,
      &activation/1,
      &mask/1,
      &Shaping.reshape/1,
      &Shaping.transpose/1
    ] ++
      for name <- ~w(arithmetic extreme clip select signs there_and_back convert)a,
          do: Function.capture(Elementwise, name, 1)
  end

  defp bias(x),
    do: emit(random([:add, :multiply]), [x, operand(x.type, Enum.map(dims(x), &random([1, &1])))])

  defp activation(x), do: emit(random(~w(tanh sigmoid erf exp log sqrt)a), [x])

  defp mask(x) do
    shape = x |> dims() |> Enum.map(&random([1, &1, &1])) |> List.to_tuple()
    kept = input(Data.tensor_of(%{type: {:u, 8}, shape: shape}, fn -> random([0, 1, 1]) end))
    kept = emit(:broadcast, [kept, x.shape, [axes: axes(x)]])
    fillers = if is_integral(x.type), do: [0], else: [:neg_infinity, -1.0e4, 0.0]
    emit(:select, [kept, x, constant(random(fillers), x.type)])
  end
end
