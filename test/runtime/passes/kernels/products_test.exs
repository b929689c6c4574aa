defmodule EXLA.Passes.ProductsTest do
  use EXLA.FusionCase

  @kernel "exla_product"

  defp dense(x, weights), do: HLO.dot(widen(x), widen(weights))
  defp dense_transposed(x, weights), do: HLO.dot(widen(x), widen(weights), contract: {[1], [1]})

  defp layer(x, weights, bias, residual),
    do: x |> dense(weights) |> HLO.add(bias) |> HLO.maximum(0) |> HLO.add(residual)

  defp layer_inputs(rows, depth, columns),
    do: Enum.map([{rows, depth}, {depth, columns}, {columns}, {rows, columns}], &whole/1)

  defp fuses?(inputs, fun, opts \\ []), do: @kernel in operations(inputs, fun, opts)

  defp narrow(weights), do: [target: %{EXLA.Target.new(:host) | weights: weights}]

  test "a product with its bias, activation and residual is one call" do
    assert operations(layer_inputs(5, 64, 64), &layer/4) == [@kernel]
  end

  test "sizes need not fill a tile, a panel or a block" do
    for {rows, depth, columns} <-
          [{1, 67, 131}, {2, 257, 17}, {5, 3, 1400}, {7, 801, 33}, {13, 65, 65}, {271, 70, 97}],
        do: assert_fuses(@kernel, layer_inputs(rows, depth, columns), &layer/4)
  end

  test "narrow weights are read as they are, either way round" do
    for type <- [f: 32, bf: 16, f: 16, s: 8], rows <- [1, 9] do
      x = whole({rows, 131})
      assert operations([x, whole({131, 75}, type)], &dense/2) == [@kernel]
      assert_fuses(@kernel, [x, whole({131, 75}, type)], &dense/2)
      assert_fuses(@kernel, [x, whole({75, 131}, type)], &dense_transposed/2)
    end
  end

  test "bytes without a sign keep their top bit" do
    weights = fill({70, 70}, {:u, 8}, fn -> :rand.uniform(256) - 1 end)
    for rows <- [1, 3], do: assert_fuses(@kernel, [whole({rows, 70}), weights], &dense/2)
  end

  test "16-bit floats are added up in f32, and rounded wherever the program rounds" do
    for type <- [bf: 16, f: 16], {rows, depth} <- [{1, 300}, {8, 300}, {8, 301}] do
      inputs = [whole({rows, depth}, type), whole({depth, 43}, type), noise({43}, type)]
      round = &HLO.convert(&1, type)
      assert_fuses(@kernel, inputs, &round.(HLO.add(widen(round.(dense(&1, &2))), widen(&3))))
    end
  end

  test "Axon's quantized layer, which scales its weights, needs no copy of them" do
    inputs = [whole({4, 96}), whole({96, 80}, {:s, 8}), whole({80})]
    scaled = &HLO.multiply(dense(&1, &2), &3)
    assert operations(inputs, scaled) == [@kernel]
    assert_fuses(@kernel, inputs, scaled)
  end

  test "NaN and infinities reach their own rows and columns, and no others" do
    for rows <- [1, 7] do
      [x, weights, bias, residual] = layer_inputs(rows, 67, 67)
      weights = put(weights, %{5 => :nan, (67 * 67 - 1) => :infinity, 200 => :neg_infinity})
      assert_fuses(@kernel, [x, weights, put(bias, %{9 => :nan}), residual], &layer/4)
      assert_fuses(@kernel, [put(x, %{66 => :infinity}), weights, bias, residual], &layer/4)
    end
  end

  test "a row of a long product is divided among the threads" do
    assert_fuses(@kernel, [whole({1, 301}), whole({301, 411})], &dense/2)
    assert_fuses(@kernel, [whole({1, 301}), whole({411, 301})], &dense_transposed/2)
  end

  test "the weights may be on the left of a vector, and the other factor may have more axes" do
    assert_fuses(@kernel, [whole({70, 90}), whole({90})], &HLO.dot/2)
    assert_fuses(@kernel, [whole({2, 3, 70}), whole({70, 90})], &HLO.dot/2)

    assert_fuses(
      @kernel,
      [whole({3, 2, 35}), whole({2, 35, 90})],
      &HLO.dot(&1, &2, contract: {[1, 2], [0, 1]})
    )
  end

  test "operands of the epilogue may vary by row, or be transposed" do
    inputs = [whole({6, 64}), whole({64, 70}), whole({6, 1}), whole({70, 6})]
    assert_fuses(@kernel, inputs, &HLO.add(HLO.multiply(dense(&1, &2), &3), HLO.transpose(&4)))
  end

  test "a run of sums, products and bounds is right in whole tiles and in the rest" do
    chains = [
      &(&1 |> HLO.subtract(&2) |> HLO.multiply(&2) |> HLO.add(&3) |> HLO.maximum(0)),
      &HLO.minimum(6, HLO.maximum(&3, HLO.multiply(0.5, HLO.add(&2, &1)))),
      # Neither of these is such a run.
      &HLO.subtract(&3, HLO.add(&1, &2)),
      &HLO.multiply(HLO.add(&1, &2), HLO.add(&1, &3))
    ]

    for chain <- chains, {rows, depth, columns} <- [{2, 64, 64}, {13, 400, 96}, {275, 40, 139}] do
      [x, weights, bias, residual] = layer_inputs(rows, depth, columns)
      bias = put(bias, %{1 => :nan, 2 => :infinity})
      inputs = [x, weights, bias, put(residual, %{3 => :nan, 70 => :neg_infinity})]
      assert_fuses(@kernel, inputs, &chain.(dense(&1, &2), &3, &4))
    end
  end

  test "a value that is also used elsewhere is stored" do
    both = fn x, weights ->
      shifted = HLO.add(dense(x, weights), 1)
      [HLO.negate(shifted), HLO.reverse(shifted, [0])]
    end

    assert_fuses(@kernel, [whole({3, 64}), whole({64, 64})], both)
  end

  test "it applies in a loop, to weights that the loop leaves unchanged" do
    recurrent = fn x, weights ->
      hd(
        repeat(3, [x, weights], fn [x, weights] ->
          [HLO.clamp(dense(x, weights), -2, 2), weights]
        end)
      )
    end

    for rows <- [1, 5], do: assert_fuses(@kernel, [whole({rows, 65}), whole({65, 65})], recurrent)
  end

  test "it holds back for small, computed, batched and wide weights, and off the host" do
    [x, weights] = [whole({4, 64}), whole({64, 64})]
    batched = &HLO.dot(&1, &2, batch: {[0], [0]}, contract: {[2], [1]})

    refute fuses?([x, whole({64, 63})], &dense/2)
    refute fuses?([x, weights], &dense(&1, HLO.negate(&2)))
    refute fuses?([whole({2, 4, 64}), whole({2, 64, 64})], batched)
    refute fuses?([whole({0, 64}), weights], &dense/2)
    refute fuses?([x, weights], &dense/2, platform: nil)

    for type <- [f: 64, s: 32],
        do: refute(fuses?([whole({4, 64}, type), whole({64, 64}, type)], &HLO.dot/2))
  end

  test "it leaves the weights that a program trains to the other kernel, unless they are narrow" do
    step = &[dense(&1, &2), HLO.subtract(&2, &3), dense(&1, &4)]
    inputs = &[whole({9, 64}), whole({64, 64}, &1), whole({64, 64}, &1), whole({64, 64})]
    calls = &Enum.filter(operations(inputs.(&1), step), fn name -> name =~ "exla_" end)

    assert calls.({:f, 32}) == ["exla_matmul", @kernel]
    assert calls.({:f, 16}) == [@kernel, @kernel]
  end

  test "weights may be returned as they came, as a frozen layer's are" do
    assert_fuses(@kernel, [whole({9, 64}), whole({64, 64})], &[dense(&1, &2), &2])
  end

  describe "equal rows" do
    defp rows_of({type, {_rows, width}, values}, order) do
      rows = Enum.chunk_every(values, width)
      {type, {length(order), width}, Enum.flat_map(order, &Enum.at(rows, &1))}
    end

    test "give the bits that each gives among others" do
      [x, weights, bias, residual] = Enum.map([{3, 320}, {320, 310}, {310}, {3, 310}], &noise/1)

      for form <- [:exact, :int8],
          order <- [[0, 0, 0, 0, 0], [1, 2, 0, 2, 0, 2], [2, 2, 2, 0, 1, 0, 1, 2, 2]] do
        apart = floats({3, 310}, run([x, weights, bias, residual], &layer/4, narrow(form)))
        inputs = [rows_of(x, order), weights, bias, rows_of(residual, order)]
        assert run(inputs, &layer/4, narrow(form)) === elem(rows_of(apart, order), 2)
      end
    end

    test "stay folded between layers and norms, and unfold where another operand tells them apart" do
      norm = fn x ->
        squares = HLO.reduce(HLO.multiply(x, x), HLO.constant(0, {:f, 32}), [1], &HLO.add/2)
        HLO.multiply(x, HLO.broadcast(HLO.rsqrt(squares), x.typespec.shape, [0]))
      end

      block = fn x, weights, other ->
        first = dense(x, weights)
        second = HLO.add(dense(norm.(first), weights), first)
        third = HLO.add(dense(other, weights), second)
        [norm.(third), dense(norm.(HLO.add(dense(third, weights), third)), weights)]
      end

      [x, weights] = [noise({20, 320}), noise({320, 320})]
      orders = [List.duplicate(0, 20), Enum.map(0..19, &rem(&1, 3)), Enum.map(0..19, &div(&1, 4))]

      for first <- [Enum.to_list(0..19) | orders], other <- [Enum.to_list(0..19) | orders] do
        assert_rewrites(:folded_rows, [rows_of(x, first), weights, rows_of(x, other)], block)
      end
    end

    test "are told apart by any one element, also of the residual" do
      [x, weights, bias, residual] = layer_inputs(1, 320, 310)
      [x, residual] = Enum.map([x, residual], &rows_of(&1, List.duplicate(0, 12)))
      x = put(x, %{(3 * 320) => 9, (6 * 320 - 1) => 9})
      assert_fuses(@kernel, [x, weights, bias, put(residual, %{(9 * 310 + 7) => 9})], &layer/4)
    end
  end

  describe "narrowed weights" do
    test "as bf16 give the product with the rounded weights" do
      rounded = &dense(&1, HLO.convert(&2, {:bf, 16}))

      for rows <- [1, 7] do
        inputs = [noise({rows, 257}), noise({257, 259})]
        wanted = run(inputs, rounded, platform: nil)

        for {instructions, found} <- every_way(inputs, &dense/2, narrow(:bf16)),
            do: assert_near(found, wanted, 1.0e-6, instructions)
      end
    end

    test "give a single row its own columns, however the panels are dealt out" do
      for {depth, columns} <- [{1025, 67}, {401, 200}, {31, 2300}] do
        inputs = layer_inputs(1, depth, columns)
        assert_fuses(@kernel, inputs, &layer/4, narrow(:bf16))
        assert_fuses(@kernel, inputs, &layer/4, [within: 0.02] ++ narrow(:int8))
      end
    end

    test "as int8 are within 2% of the largest result" do
      for rows <- [1, 7], type <- [f: 32, bf: 16] do
        opts = [within: 0.02] ++ narrow(:int8)
        assert_fuses(@kernel, [noise({rows, 257}), noise({257, 259}, type)], &dense/2, opts)

        assert_fuses(
          @kernel,
          [noise({rows, 257}), noise({259, 257}, type)],
          &dense_transposed/2,
          opts
        )
      end
    end

    test "as int8 have a scale for each column, as the other factor has for each row" do
      scaled = fn shape, scale ->
        floats(shape, for(index <- 0..(Tuple.product(shape) - 1), do: scale.(index)))
      end

      x = scaled.({3, 1100}, &Enum.at([1.0e-12, 0.0, 1.0e12], div(&1, 1100)))
      weights = scaled.({1100, 64}, &Enum.at([1.0e-9, -1.0, 0.0, 1.0e9], rem(&1, 4)))
      wanted = run([x, weights], &dense/2, platform: nil)

      # Every product is also the largest that the integers allow.
      for {_instructions, found} <- every_way([x, weights], &dense/2, narrow(:int8)),
          {found, wanted} <- Enum.zip(found, wanted),
          do: assert_in_delta(found, wanted, abs(wanted) * 1.0e-4)
    end

    test "as int8 give NaN for a row or a column that is not finite" do
      inputs = [put(noise({2, 256}), %{3 => :infinity}), put(noise({256, 256}), %{7 => :nan})]

      for {_instructions, found} <- every_way(inputs, &dense/2, narrow(:int8)) do
        assert for({:nan, index} <- Enum.with_index(found), do: index) ==
                 Enum.to_list(0..255) ++ [263]
      end
    end

    test "as int8 hold over the whole range of f32" do
      for {x, weight} <- [
            {1.0e35, 1.0e-30},
            {1.0e-35, 1.0e30},
            {1.0e-30, 1.0e35},
            {1.0e30, 1.0e-37}
          ],
          inputs = [
            fill({2, 256}, {:f, 32}, fn -> x end),
            fill({256, 256}, {:f, 32}, fn -> weight end)
          ],
          {instructions, found} <- every_way(inputs, &dense/2, narrow(:int8)),
          do: assert_near(found, List.duplicate(256 * x * weight, 512), 1.0e-5, instructions)
    end

    test "as int4 are within a fifth of the largest result, and exact if they have only its levels" do
      levels = fn shape ->
        some = fill(shape, {:f, 32}, fn -> Enum.random([-103, -12, 0, 26, 113]) end)
        put(some, Map.new(0..(Tuple.product(shape) - 1)//2, &{&1, -128}))
      end

      signs = fill({7, 258}, {:f, 32}, fn -> Enum.random([-1, 1]) end)

      assert_fuses(
        @kernel,
        [signs, levels.({258, 259})],
        &dense/2,
        [within: 1.0e-6] ++ narrow(:int4)
      )

      for rows <- [1, 7],
          {shape, fun} <- [{{257, 259}, &dense/2}, {{259, 257}, &dense_transposed/2}],
          do:
            assert_fuses(
              @kernel,
              [noise({rows, 257}), noise(shape)],
              fun,
              [within: 0.2] ++ narrow(:int4)
            )
    end

    test "leave the small features of a row their digits beside an outlier" do
      row = [1000 | List.duplicate(1, 255)]
      weights = floats({256, 256}, List.duplicate(0, 256) ++ List.duplicate(1, 255 * 256))

      for rows <- [[row], [row, List.duplicate(1, 256), row]],
          form <- [:int8, :int4],
          inputs = [floats({length(rows), 256}, Enum.concat(rows)), weights],
          {instructions, found} <- every_way(inputs, &dense/2, narrow(form)),
          do: assert_near(found, List.duplicate(255, 256 * length(rows)), 1.0e-2, instructions)
    end

    test "give their digits to those rows of a tall matrix that have outliers, under a formula" do
      weights = floats({256, 256}, List.duplicate(0, 256) ++ List.duplicate(1, 255 * 256))
      outlier = &if(rem(&1, 5) in [0, 1] or &1 > 60, do: 1000 * &1, else: &1)
      rows = for n <- 1..75, do: [outlier.(n) | List.duplicate(n, 255)]
      inputs = [floats({75, 256}, Enum.concat(rows)), weights]
      expected = for n <- 1..75, _ <- 1..256, do: -255 * n

      for {instructions, found} <- every_way(inputs, &HLO.negate(dense(&1, &2)), narrow(:int8)),
          {x, y} <- Enum.zip(found, expected),
          do: assert_in_delta(x, y, abs(y) / 50, instructions)
    end

    test "stay exact in int8 if their own outliers would leave the others no digits" do
      weights = floats({256, 256}, List.duplicate(1000, 256) ++ List.duplicate(1, 255 * 256))

      for rows <- [1, 9] do
        x = floats({rows, 256}, for(_ <- 1..rows, x <- [0 | List.duplicate(1, 255)], do: x))
        assert Enum.uniq(run([x, weights], &dense/2, narrow(:int8))) == [255.0]
      end
    end

    test "are never the factor on the left, which may be data" do
      data = floats({256, 256}, for(_ <- 1..256, x <- [1000 | List.duplicate(1, 255)], do: x))
      ones = &floats({256, &1}, List.duplicate(0, &1) ++ List.duplicate(1, 255 * &1))

      for columns <- [1, 10],
          fun <- [&dense/2, &HLO.transpose(dense(&1, &2))],
          form <- [:bf16, :int8] do
        assert Enum.uniq(run([data, ones.(columns)], fun, narrow(form))) == [255.0]
      end
    end

    test "are never those of a convolution that becomes a product, nor a gradient" do
      transposed =
        &HLO.convolution(&1, &2,
          base_dilations: [2],
          padding: [{1, 1}],
          input_axes: [0, 2, 1],
          kernel_axes: [2, 0, 1]
        )

      gradient =
        &HLO.convolution(&1, &2,
          input_axes: [2, 0, 1],
          kernel_axes: [2, 0, 1],
          output_axes: [1, 2, 0]
        )

      for {inputs, fun} <- [
            {[noise({1, 3, 256}), noise({256, 2, 128})], transposed},
            {[noise({1, 256, 1}), noise({1, 256, 256})], gradient}
          ] do
        assert fuses?(inputs, fun)
        assert run(inputs, fun, narrow(:bf16)) === run(inputs, fun)
      end
    end

    test "leave other transposed products to be swapped" do
      transposed = &HLO.transpose(dense(&1, &2))

      assert fires?(
               :transposed_products,
               [whole({8, 9}), whole({9, 7})],
               transposed,
               narrow(:int8)
             )

      refute fires?(
               :transposed_products,
               [whole({8, 256}), whole({256, 256})],
               transposed,
               narrow(:int8)
             )
    end

    test "stay narrow in a loop, with a warning, when :unchanged_state is turned off" do
      inputs = [whole({1, 256}), whole({256, 256})]
      loop = &hd(repeat(2, [&1, &2], fn [x, weights] -> [dense(x, weights), weights] end))
      opts = [disabled_passes: [:unchanged_state]] ++ narrow(:int8)

      assert {program, log} = ExUnit.CaptureLog.with_log(fn -> text(inputs, loop, opts) end)
      assert program =~ ~s(weights = "int8")
      assert log =~ "keeps the pass :unchanged_state on"
    end

    test "are only the large matrices" do
      assert_fuses(
        @kernel,
        [noise({3, 255}), noise({255, 256})],
        &dense/2,
        [within: 1.0e-6] ++ narrow(:int8)
      )
    end
  end
end
