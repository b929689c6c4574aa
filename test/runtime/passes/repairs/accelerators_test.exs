defmodule EXLA.Passes.AcceleratorsTest do
  # What a GPU gets wrong. These programs are built for one, and run wherever the tests do.
  use EXLA.PassCase

  alias EXLA.Ops

  defp for_gpu(pass, inputs, fun) do
    assert fires?(pass, inputs, fun, platform: :cuda)
    refute fires?(pass, inputs, fun, platform: :host)
    run(inputs, fun, platform: :cuda)
  end

  defp rounded(x), do: hd(Data.decode(<<x::float-32-native>>, {:f, 32}))

  describe "a product of f32" do
    test "keeps all the bits of its factors" do
      # One term of each sum is not zero, and it needs 21 bits.
      eye = floats({256, 256}, for(i <- 1..256, j <- 1..256, do: if(i == j, do: 1, else: 0)))
      x = floats({256, 256}, Enum.to_list((2 ** 20 + 1)..(2 ** 20 + 256 * 256)))

      convolve =
        &HLO.convolution(HLO.reshape(&1, {16, 256, 4, 4}), HLO.reshape(&2, {256, 256, 1, 1}))

      for fun <- [&HLO.dot/2, convolve],
          do: assert(for_gpu(:full_precision, [x, eye], fun) == elem(x, 2))
    end

    test "is left alone if less is asked for, or its factors were bf16" do
      refute fires?(:full_precision, [counting({4, 4})], &HLO.dot(&1, &1, precision: :high),
               platform: :cuda
             )

      widened = &HLO.dot(HLO.convert(&1, {:f, 32}), HLO.convert(&1, {:f, 32}))
      refute fires?(:full_precision, [counting({4, 4}, {:bf, 16})], widened, platform: :cuda)
    end
  end

  describe "a quotient" do
    test "that is a whole number is exact, by a constant or not" do
      for type <- [f: 32, f: 64], divisor <- [3, 41, 49, 768] do
        multiples = {type, {1000}, for(n <- 1..1000, do: n * divisor)}
        found = for_gpu(:refined_quotients, [multiples], &HLO.divide(&1, divisor))
        assert found == Enum.to_list(1..1000)

        found = run([multiples, {type, {}, [divisor]}], &HLO.divide/2, platform: :cuda)
        assert found == Enum.to_list(1..1000)
      end
    end

    test "and a square root are rounded correctly" do
      :rand.seed(:exsss, 1)
      [xs, ys] = for _ <- 1..2, do: for(_ <- 1..5000, do: rounded(:math.exp(:rand.normal(0, 90))))

      assert for_gpu(:refined_quotients, [floats({5000}, xs), floats({5000}, ys)], &HLO.divide/2) ==
               Enum.zip_with(xs, ys, &rounded(&1 / &2))

      assert for_gpu(:refined_quotients, [floats({5000}, xs)], &HLO.sqrt/1) ==
               Enum.map(xs, &rounded(:math.sqrt(&1)))
    end

    test "and a square root keep zeros, infinities and NaN" do
      x = floats({7}, [-0.0, 1, :infinity, 0, 3.0e38, :nan, -1])
      y = floats({7}, [3, :neg_infinity, 3, 0, 0.3, 1, 0])

      assert for_gpu(:refined_quotients, [x, y], &HLO.divide/2) ===
               [-0.0, -0.0, :infinity, :nan, :infinity, :nan, :neg_infinity]

      assert for_gpu(:refined_quotients, [floats({4}, [-0.0, 0, :infinity, -1])], &HLO.sqrt/1) ===
               [-0.0, 0.0, :infinity, :nan]
    end

    test "by a power of two is left alone" do
      refute fires?(:refined_quotients, [counting({3})], &HLO.divide(&1, 8), platform: :cuda)
    end
  end

  test "a conversion to a narrower float rounds, though it is widened again" do
    for {wide, narrow} <- [
          {{:f, 32}, {:bf, 16}},
          {{:f, 32}, {:f, 16}},
          {{:f, 32}, {:f, 8}},
          {{:f, 64}, {:f, 32}}
        ] do
      x =
        {wide, {2}, [if(wide == {:f, 64}, do: 1 + 2.0 ** -30, else: 1 + 2.0 ** -15), 2.0 ** -16]}

      there_and_back = &HLO.convert(HLO.convert(&1, narrow), wide)
      assert for_gpu(:kept_roundings, [x], there_and_back) == [1, 2.0 ** -16]
    end
  end

  test "so does a conversion of an integer" do
    there_and_back = &HLO.convert(HLO.convert(&1, {:bf, 16}), {:s, 16})

    assert for_gpu(:kept_roundings, [{{:s, 16}, {2}, [257, 16383]}], there_and_back) == [
             256,
             16384
           ]
  end

  test "steps that cancel on paper are both taken" do
    for {x, fun, right} <- [
          {1, &(&1 |> HLO.add(2.0 ** 30) |> HLO.add(-(2.0 ** 30))), 0},
          {2.0 ** 100, &(&1 |> HLO.multiply(2.0 ** 60) |> HLO.multiply(2.0 ** -60)), :infinity},
          {200, &HLO.log(HLO.exponential(&1)), :infinity},
          {:nan, &HLO.multiply(&1, HLO.convert(HLO.compare(&1, :lt, 0), {:f, 32})), :nan}
        ],
        do: assert(for_gpu(:kept_steps, [floats({1}, [x])], fun) == [right])

    refute fires?(:kept_steps, [counting({3})], &HLO.add(HLO.multiply(&1, 3), 1), platform: :cuda)
  end

  test "the maximum of a concatenation counts the initial value" do
    most = fn x ->
      [both, start] = [HLO.concatenate([x, HLO.negate(x)], 0), HLO.constant(7, {:f, 32})]
      Ops.Aggregate.fold(both, start, 2, f32({2}), &HLO.maximum/2, &HLO.reduce(&1, &2, [0], &3))
    end

    assert run([floats({1, 2}, [3, 9])], most, platform: :cuda) == [7, 9]
  end

  test "packed elements that share a byte all arrive in a concatenation" do
    twice = &HLO.concatenate([&1, &1], 0)
    assert run([{{:s, 2}, {3}, [-2, 1, -1]}], twice, platform: :cuda) == [-2, 1, -1, -2, 1, -1]
  end

  test "a slice in a loop stays inside its tensor" do
    index = &HLO.constant(&1, {:s, 32})

    move = fn x ->
      [index.(-1), x]
      |> HLO.while(&HLO.compare(hd(&1), :ne, 5), fn [i, x] ->
        element = HLO.dynamic_slice(x, [i, index.(2)], [1, 1])
        [HLO.add(i, 2), HLO.dynamic_update_slice(x, element, [index.(4), index.(2)])]
      end)
      |> tl()
    end

    assert run([counting({6, 2})], move) == List.replace_at(Enum.to_list(0..11), 9, 7)

    overrun = fn x ->
      [index.(0), x]
      |> HLO.while(&HLO.compare(hd(&1), :lt, 9), fn [i, state] ->
        row = HLO.dynamic_slice(x, [HLO.subtract(index.(5), i), index.(0)], [1, 2])
        [HLO.add(i, 1), HLO.dynamic_update_slice(state, row, [i, index.(0)])]
      end)
      |> tl()
    end

    assert run([counting({3, 2})], overrun) == [4, 5, 4, 5, 0, 1]
  end

  @tag :host_plugin
  test "a convolution of batch groups takes a dilated input" do
    inputs = [counting({6, 1, 3, 4}), counting({3, 1, 1, 1})]
    fun = &HLO.convolution(&1, &2, base_dilations: [3, 2], batch_groups: 3)
    assert for_gpu(:dilated_batch_groups, inputs, fun) == on_host(inputs, fun)
  end

  test "a huge stride takes no huge tensor" do
    fun = &HLO.convolution(&1, &2, strides: [2 ** 32], padding: [{2 ** 32, 0}])
    assert run([floats({1, 1, 2}, [3, 4]), floats({1, 1, 1}, [2])], fun) == [0, 6]
  end

  test "the rounding of a step in bf16 is left to XLA" do
    sum = &Ops.lower(:add, &1.typespec, [&1, &1])
    refute fires?(:kept_roundings, [counting({3}, {:bf, 16})], sum, platform: :cuda)
  end
end
