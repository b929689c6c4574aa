defmodule EXLA.Passes.AttentionTest do
  use EXLA.FusionCase

  @kernel "exla_attention"
  @close [within: 2.0e-6]
  @heads {[0, 1], [0, 1]}

  # Operands are {batch, heads, positions, depth}.
  defp scores(queries, keys),
    do:
      HLO.multiply(
        HLO.dot(widen(queries), widen(keys), batch: @heads, contract: {[3], [3]}),
        0.25
      )

  defp mix(weights, values),
    do: HLO.dot(weights, widen(values), batch: @heads, contract: {[3], [2]})

  defp attend(queries, keys, values), do: mix(softmax(scores(queries, keys)), values)

  defp masked(filler) do
    fn queries, keys, values, mask ->
      scores = scores(queries, keys)
      mask = HLO.broadcast(HLO.compare(mask, :ne, 0), scores.typespec.shape)
      mix(softmax(HLO.select(mask, scores, HLO.constant(filler, {:f, 32}))), values)
    end
  end

  defp inputs(rows, length, depth, columns, type \\ {:f, 32}),
    do:
      for(
        matrix <- [[rows, depth], [length, depth], [length, columns]],
        do: noise(List.to_tuple([2, 3 | matrix]), type)
      )

  test "two products with a softmax between them are one call" do
    assert operations(inputs(9, 9, 16, 16), &attend/3) == [@kernel]
  end

  test "sizes need not fill a tile or a vector" do
    for {rows, length, depth, columns} <-
          [{1, 67, 16, 16}, {3, 33, 9, 11}, {4, 17, 33, 8}, {25, 8, 8, 35}, {101, 401, 16, 17}],
        do: assert_fuses(@kernel, inputs(rows, length, depth, columns), &attend/3, @close)
  end

  test "keys and values may be narrow" do
    for type <- [bf: 16, f: 16],
        rows <- [1, 7],
        do: assert_fuses(@kernel, inputs(rows, 50, 24, 24, type), &attend/3, @close)
  end

  test "values are rounded to bf16 only without a cache, beside narrow weights or in a program of bf16" do
    in_bf16 = &mix(widen(HLO.convert(softmax(scores(&1, &2)), {:bf, 16})), &3)
    rounds? = &(text(&1, &2, &3) =~ "rounds_values")

    for {type, fun, opts} <- [
          {{:f, 32}, &attend/3, [target: %{EXLA.Target.new(:host) | weights: :int8}]},
          {{:bf, 16}, in_bf16, []}
        ] do
      square = inputs(37, 37, 16, 19, type)
      assert rounds?.(square, fun, opts)
      refute rounds?.(inputs(37, 50, 16, 19, type), fun, opts)

      exact = run(square, fun, disabled_passes: [:attention])
      # A probability and a value err by up to 2^-8 each.
      most = Enum.max(Enum.map(elem(List.last(square), 2), &abs/1)) / 128
      for {x, y} <- Enum.zip(run(square, fun, opts), exact), do: assert_in_delta(x, y, most)
    end

    refute rounds?.(inputs(37, 37, 16, 19), &attend/3, [])
    refute rounds?.(inputs(37, 37, 16, 19), in_bf16, [])
    refute rounds?.(inputs(37, 37, 16, 19, {:bf, 16}), &attend/3, [])
  end

  test "a row that is masked whole is what the program makes of it" do
    for rows <- [2, 9], filler <- [:neg_infinity, -3.0e38] do
      mask =
        {{:u, 8}, {rows, 37},
         for(row <- 0..(rows - 1), key <- 1..37, do: if(key <= row, do: 1, else: 0))}

      inputs = inputs(rows, 37, 16, 16) ++ [mask]

      assert_fuses(@kernel, inputs, masked(filler), @close)
      first = hd(run(inputs, masked(filler)))
      assert if(filler == :neg_infinity, do: first == :nan, else: is_float(first))
    end
  end

  test "NaN and infinities stay within their head" do
    for rows <- [1, 6], place <- 0..2, special <- [:nan, :infinity] do
      inputs = List.update_at(inputs(rows, 45, 16, 16), place, &put(&1, %{20 => special}))
      assert_fuses(@kernel, inputs, &attend/3, @close)
    end
  end

  test "heads that share their keys and values, and lie side by side, are not copied" do
    grouped = fn queries, keys, values ->
      first = &HLO.transpose(&1, [0, 2, 1, 3])

      share =
        &(&1 |> HLO.broadcast({2, 50, 2, 3, 16}, [0, 1, 2, 4]) |> HLO.reshape({2, 50, 6, 16}))

      first.(attend(first.(queries), first.(share.(keys)), first.(share.(values))))
    end

    for rows <- [1, 5] do
      inputs = [noise({2, rows, 6, 16}), noise({2, 50, 2, 16}), noise({2, 50, 2, 16})]
      assert operations(inputs, grouped) == [@kernel]
      assert_fuses(@kernel, inputs, grouped, @close)
    end
  end

  test "sequences that repeat in their rows and their masks give the bits that each gives alone" do
    layer = fn x, for_queries, for_keys, for_values, mask ->
      heads = &(x |> HLO.dot(&1) |> HLO.reshape({4, 12, 8, 16}) |> HLO.transpose([0, 2, 1, 3]))
      masked(-3.0e38).(heads.(for_queries), heads.(for_keys), heads.(for_values), mask)
    end

    {type, _shape, values} = noise({48, 256})
    rows = Enum.chunk_every(values, 256)
    weights = for _ <- 1..3, do: noise({256, 128})

    for sequences <- [[0, 1, 2, 3], [0, 1, 1, 1], [0, 0, 1, 1], [0, 1, 0, 1], [2, 2, 2, 2]],
        distinct <- [12, 5],
        lengths <- [[12, 0, 0, 0], [7, 7, 7, 3], [5, 9, 9, 9]] do
      x =
        for s <- sequences,
            row <- 0..11,
            x <- Enum.at(rows, 12 * s + rem(row, distinct)),
            do: x / 16

      mask = for length <- lengths, key <- 1..12, do: if(key <= length, do: 1, else: 0)
      inputs = [{type, {48, 256}, x} | weights] ++ [{{:u, 8}, {4, 1, 1, 12}, mask}]
      assert_rewrites(:folded_rows, inputs, layer)
    end
  end

  test "it needs no batch, and no softmax" do
    normalised = fn queries, keys, values ->
      weights = HLO.logistic(HLO.dot(queries, keys))
      HLO.dot(HLO.divide(weights, row_sum(weights)), values)
    end

    square = [noise({40, 20}), noise({20, 40}), noise({40, 12})]
    narrow = text(square, normalised, target: %{EXLA.Target.new(:host) | weights: :int8})
    assert narrow =~ @kernel and not (narrow =~ "rounds_values")

    assert_fuses(
      @kernel,
      [noise({130, 20}), noise({20, 210}), noise({210, 12})],
      normalised,
      @close
    )
  end

  test "it holds back where the weights are wanted too, or are not reduced by rows" do
    inputs = inputs(16, 16, 16, 16)
    with_weights = &then(softmax(scores(&1, &2)), fn weights -> [weights, mix(weights, &3)] end)
    flip = &HLO.transpose(&1, [0, 1, 3, 2])

    refute fires?(:attention, inputs, with_weights)
    refute fires?(:attention, inputs, &mix(HLO.tanh(scores(&1, &2)), &3))
    refute fires?(:attention, inputs, &mix(flip.(softmax(flip.(scores(&1, &2)))), &3))
    refute fires?(:attention, inputs, &mix(flip.(softmax(scores(&1, &2))), &3))
    refute fires?(:attention, inputs(2, 8, 8, 8), &attend/3)
    refute fires?(:attention, inputs, &attend/3, platform: nil)
  end
end
