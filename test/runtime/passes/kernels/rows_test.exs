defmodule EXLA.Passes.RowsTest do
  use EXLA.FusionCase

  @kernel "exla_formula"
  @close [within: 1.0e-6]

  defp mean(x), do: HLO.divide(row_sum(x), List.last(Tuple.to_list(x.typespec.shape)))
  defp rms_norm(x), do: HLO.multiply(x, HLO.rsqrt(HLO.add(mean(HLO.multiply(x, x)), 1.0e-5)))

  defp layer_norm(x, scale, shift),
    do: x |> HLO.subtract(mean(x)) |> rms_norm() |> HLO.multiply(scale) |> HLO.add(shift)

  defp inputs(rows, columns), do: [noise({rows, columns}), noise({columns}), noise({columns})]

  test "a layer norm is one call" do
    assert operations(inputs(8, 64), &layer_norm/3) == [@kernel]
  end

  test "so is one whose scale is computed" do
    norm = &HLO.multiply(rms_norm(&1), HLO.add(widen(&2), 1))
    assert @kernel in operations([noise({8, 640}), noise({640}, {:bf, 16})], norm)
    refute "multiply" in operations([noise({8, 640}), noise({640}, {:bf, 16})], norm)
  end

  test "rows need not fill a vector, or fit in a block" do
    for {rows, columns} <- [{1, 577}, {17, 33}, {40, 47}, {3, 2049}, {301, 96}],
        do: assert_fuses(@kernel, inputs(rows, columns), &layer_norm/3, @close)
  end

  test "the layer norm of equal elements is zero, at any width" do
    for columns <- [33, 100, 768, 1000, 1234, 16_384] do
      rows =
        for x <- [1234.567, 0.7, -3.3e7 | Enum.map(1..13, &(1000 / &1))], _ <- 1..columns, do: x

      x = floats({16, columns}, rows)

      for {instructions, found} <- every_way([x], &rms_norm(HLO.subtract(&1, mean(&1)))),
          do: assert(Enum.all?(found, &(&1 == 0)), "#{instructions}, #{columns}")
    end
  end

  test "a quotient by another number than the length is no mean" do
    assert_fuses(@kernel, [whole({9, 64})], &HLO.subtract(&1, HLO.divide(row_sum(&1), 32)))
  end

  describe "between the steps of a norm in f16" do
    defp step(name, [x | _] = operands), do: EXLA.Ops.lower(name, x.typespec, operands)

    # Of 300, whose square f16 cannot hold.
    defp normalised(square) do
      norm = fn x ->
        size = HLO.convert(HLO.sqrt(mean(widen(square.(x)))), {:f, 16})
        step(:divide, [x, HLO.broadcast(size, x.typespec.shape)])
      end

      inputs = [fill({8, 64}, {:f, 16}, fn -> 300 end)]
      assert operations(inputs, norm) == [@kernel]
      Enum.uniq(run(inputs, norm))
    end

    test "a square stays in f32" do
      assert normalised(&step(:multiply, [&1, &1])) == [1.0]
    end

    test "a conversion that the program asks for still rounds" do
      square = &EXLA.Ops.lower(:as_type, &1.typespec, [HLO.multiply(widen(&1), widen(&1))])
      assert normalised(square) == [0.0]
    end
  end

  test "NaN and infinities stay within their rows" do
    x = put(noise({9, 61}), %{60 => :nan, 61 => :infinity, 243 => :neg_infinity})
    assert_fuses(@kernel, [x], &rms_norm/1, @close)
    assert_fuses(@kernel, [x], &HLO.subtract(&1, row_maximum(&1)))
  end

  test "narrow rows are widened as they are read, and rounded as they are written" do
    for type <- [bf: 16, f: 16] do
      x = put(whole({2, 5, 75}, type), %{3 => :nan, 80 => :infinity})

      centred =
        &HLO.convert(HLO.subtract(widen(&1), HLO.multiply(row_sum(widen(&1)), 0.3125)), type)

      assert operations([x], centred) == [@kernel]
      assert_fuses(@kernel, [x], centred)
    end
  end

  defp log_sum_exp(x) do
    largest = row_maximum(x)
    x |> HLO.subtract(largest) |> HLO.exponential() |> row_sum() |> HLO.log() |> HLO.add(largest)
  end

  defp variance(x) do
    centred = HLO.subtract(x, mean(x))
    mean(HLO.multiply(centred, centred))
  end

  test "several reductions that end in a number for each row are one call" do
    for fun <- [&log_sum_exp/1, &variance/1], shape <- [{1, 577}, {17, 33}, {3, 5, 2049}] do
      assert operations([noise(shape)], fun) == [@kernel]
      assert_fuses(@kernel, [noise(shape)], fun, @close)
    end

    x = put(noise({9, 61}), %{60 => :nan, 61 => :infinity, 243 => :neg_infinity})
    assert_fuses(@kernel, [x], &log_sum_exp/1, @close)
    assert_fuses(@kernel, [noise({9, 61})], &HLO.subtract(&1, log_sum_exp(&1)), @close)
  end

  describe "along any axes" do
    defp mean(x, axes) do
      shape = Enum.reduce(axes, x.typespec.shape, &put_elem(&2, &1, 1))
      count = div(Tuple.product(x.typespec.shape), Tuple.product(shape))
      HLO.divide(HLO.reshape(HLO.sum(x, axes), shape), count)
    end

    defp batch_norm(x, axes) do
      mean = mean(x, axes)
      centred = HLO.subtract(x, mean)
      variance = mean(HLO.multiply(centred, centred), axes)
      [HLO.multiply(centred, HLO.rsqrt(HLO.add(variance, 1.0e-5))), mean, variance]
    end

    @spaces [{{70, 40}, [0]}, {{3, 9, 1100}, [1]}, {{5, 17, 6, 7}, [0, 2, 3]}, {{2, 70_000}, [1]}]

    test "a norm is one call" do
      for {shape, axes} <- @spaces, norm = &hd(batch_norm(&1, axes)) do
        assert operations([noise(shape)], norm) == [@kernel]
        assert_fuses(@kernel, [noise(shape)], norm, @close)
      end
    end

    test "a norm gives its statistics too" do
      for {shape, axes} <- [{{40, 70}, [1]} | @spaces], norm = &batch_norm(&1, axes) do
        assert operations([noise(shape)], norm) == [@kernel]
        assert_fuses(@kernel, [noise(shape)], norm, @close)
      end
    end

    test "a statistic that is needed before the norm is complete stays outside" do
      early = fn x ->
        mean = mean(x, [0])
        HLO.multiply(HLO.subtract(x, mean), HLO.sine(mean))
      end

      inputs = [noise({70, 40})]
      assert_near(run(inputs, early), run(inputs, early, platform: nil), 1.0e-6, "early")
    end
  end

  describe "with several results" do
    # The gradients of a norm's input, scale and shift, after something else has been done in between.
    defp trained(x, scale, axes) do
      [normed, mean, variance] = batch_norm(x, axes)
      later = HLO.sine(HLO.multiply(normed, scale))
      centred = HLO.subtract(x, mean)
      slope = HLO.divide(mean(HLO.multiply(later, centred), axes), variance)

      of_input =
        later |> HLO.subtract(mean(later, axes)) |> HLO.subtract(HLO.multiply(centred, slope))

      [of_input, HLO.sum(HLO.multiply(later, normed), [0]), HLO.sum(later, [0])]
    end

    defp whole_results(inputs, fun, shape) do
      for [_line, results] <- Regex.scan(~r/"exla_formula".*-> (.*)/, text(inputs, fun)),
          do: length(String.split(results, shape)) - 1
    end

    test "a norm's gradient is one call for each way of reducing, and no step between is stored" do
      inputs = [noise({70, 40}), noise({40})]

      for {axes, stored} <- [{[0], [1, 1]}, {[1], [1, 1, 0]}], fun = &trained(&1, &2, axes) do
        assert whole_results(inputs, fun, "70x40") == stored
        assert_fuses(@kernel, inputs, fun, within: 1.0e-5)
      end
    end

    test "a value that two operands lead up to is stored rather than computed again" do
      fun = fn x, y ->
        sum = HLO.add(x, y)
        rms_norm(HLO.multiply(HLO.sine(rms_norm(sum)), sum))
      end

      inputs = [noise({70, 40}), noise({70, 40})]
      assert whole_results(inputs, fun, "70x40") == [2, 1]
      assert_fuses(@kernel, inputs, fun, within: 1.0e-5)
    end

    test "a maximum is found again, by a later call or by XLA" do
      for type <- [f: 32, bf: 16], wrap <- [& &1, &rms_norm/1] do
        hits = fn x ->
          y =
            widen(
              EXLA.Ops.lower(:exp, x.typespec, [EXLA.Ops.lower(:multiply, x.typespec, [x, x])])
            )

          largest = widen(EXLA.Ops.Types.cast(row_maximum(y), type))
          later = HLO.sine(HLO.subtract(y, largest))
          wrap.(HLO.select(HLO.compare(y, :eq, largest), HLO.add(HLO.abs(later), 1), 0))
        end

        rows = Enum.chunk_every(run([noise({70, 40}, type)], hits), 40)
        assert Enum.all?(rows, &(Enum.max(&1) >= 1))
      end
    end

    test "an optimizer reads its operands once, whatever their shape" do
      update = fn weights, gradient, moment ->
        moment = HLO.add(HLO.multiply(moment, 0.5), gradient)
        [HLO.subtract(weights, HLO.multiply(moment, 0.25)), moment]
      end

      for shape <- [{4099}, {3, 3072}, {3, 3, 64, 10}, {70_001, 1}] do
        inputs = for _ <- 1..3, do: whole(shape)
        assert operations(inputs, update) == [@kernel]
        assert_fuses(@kernel, inputs, update)
      end

      refute fires?(:rows, List.duplicate(whole({70_001}), 3), update, donate: [{0, 0}, {2, 1}])
      refute fires?(:rows, List.duplicate(whole({40, 40}), 3), update)
      refute fires?(:rows, List.duplicate(whole({4099}), 3), &hd(update.(&1, &2, &3)))
    end

    test "a chain that is too long for one formula is several" do
      chain = &Enum.reduce(1..40, &1, fn _, x -> rms_norm(HLO.add(x, 1)) end)
      assert [@kernel] = Enum.uniq(operations([noise({8, 64})], chain))
      assert_fuses(@kernel, [noise({8, 64})], chain, within: 1.0e-5)

      chain = &Enum.reduce(1..100, &1, fn _, x -> HLO.tanh(HLO.add(HLO.multiply(x, 0.9), &1)) end)
      assert [@kernel] = Enum.uniq(operations([noise({8, 640})], chain))
      assert_fuses(@kernel, [noise({8, 640})], chain, within: 1.0e-5)
    end
  end

  test "a broadcast along any axis is read where it lies" do
    pairs = &variance(HLO.subtract(HLO.reshape(&1, {30, 1, 32}), HLO.reshape(&2, {1, 20, 32})))
    scaled = &HLO.multiply(rms_norm(&1), &2)
    grouped = &HLO.multiply(hd(batch_norm(&1, [1, 2])), &2)

    for {fun, inputs} <- [
          {pairs, [noise({30, 32}), noise({20, 32})]},
          {scaled, [noise({3, 20, 64}), noise({3, 1, 64})]},
          {grouped, [noise({3, 8, 70}), noise({8, 1})]}
        ] do
      assert operations(inputs, fun) == [@kernel]
      assert_fuses(@kernel, inputs, fun, @close)
    end
  end

  test "it holds back for short rows, few columns, other reductions, and a sum alone" do
    refute fires?(:rows, [noise({64, 31})], &HLO.subtract(&1, HLO.sum(&1, [0])))
    refute fires?(:rows, [noise({64, 31})], &rms_norm/1)
    refute fires?(:rows, [noise({64, 64})], &row_sum/1)

    refute fires?(
             :rows,
             [noise({64, 64})],
             &HLO.add(&1, per_row(&1, 1, fn x, y -> HLO.add(x, y) end))
           )

    refute fires?(
             :rows,
             [noise({64, 64})],
             &HLO.add(&1, per_row(&1, 1, fn x, y -> HLO.multiply(x, y) end))
           )

    refute fires?(:rows, [noise({64, 64})], &rms_norm/1, platform: nil)
  end

  test "a sum that is spread down the columns of a square is not taken for its row's" do
    crossed = &HLO.subtract(&1, HLO.sum(&1, [1]))
    inputs = [whole({40, 40})]
    assert run(inputs, crossed) == run(inputs, crossed, platform: nil)
  end
end
