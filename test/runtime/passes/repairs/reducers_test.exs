defmodule EXLA.Passes.ReducersTest do
  use EXLA.PassCase

  alias EXLA.Ops

  @x {{:f, 32}, {2, 3}, [3, 1, 2, 4, 6, 5]}

  defp fold(x, initial, fun),
    do: Ops.lower(:reduce, f32({2}), [x, HLO.constant(initial, {:f, 32}), [axes: [1]], fun])

  defp zero, do: HLO.constant(0, {:f, 32})
  defp pair(a, b), do: HLO.concatenate([HLO.reshape(a, {1}), HLO.reshape(b, {1})], 0)
  defp first(x), do: x |> HLO.slice([0..0]) |> HLO.reshape({})

  # Each gives the greater of two numbers that are not negative.
  defp by_branch(a, b),
    do: hd(HLO.branch(HLO.compare(a, :gt, b), fn -> [a] end, fn -> [HLO.abs(b)] end))

  defp by_loop(a, b), do: hd(HLO.while([a], &HLO.compare(hd(&1), :lt, b), &[HLO.add(hd(&1), 1)]))
  defp by_sort(a, b), do: first(HLO.sort(pair(a, b), 0, &HLO.compare(&1, :gt, &2)))
  defp by_top_k(a, b), do: first(hd(HLO.top_k(pair(a, b), 1)))

  defp by_product(a, b),
    do: HLO.dot(pair(HLO.maximum(a, b), zero()), HLO.constant(1, {:f, 32}, {2}))

  defp by_fft(a, b),
    do: HLO.maximum(a, b) |> pair(zero()) |> HLO.fft(:rfft, [2]) |> HLO.real() |> first()

  defp loop_in_branch(a, b),
    do: hd(HLO.branch(HLO.compare(a, :gt, b), fn -> [a] end, fn -> [by_loop(a, b)] end))

  defp elaborate,
    do: [&by_loop/2, &by_sort/2, &by_top_k/2, &by_product/2, &by_fft/2, &loop_in_branch/2]

  test "the function of a reduction or a window may do anything" do
    window = [strides: [1, 2], padding: [{0, 0}, {1, 1}], window_dilations: [1, 2]]

    for fun <- [(&by_branch/2) | elaborate()] do
      all = fn x ->
        [
          HLO.reduce(x, zero(), [0], fun),
          HLO.reduce_window(x, zero(), [2, 2], window, fun),
          fold(x, 0, fun),
          Ops.lower(:reduce, f32({2}), [
            HLO.slice(x, [0..1, 0..0]),
            HLO.constant(3.5, {:f, 32}) |> HLO.ceil(),
            [axes: [1]],
            fun
          ])
        ]
      end

      assert run([@x], all) == [4, 6, 5] ++ [6, 6] ++ [3, 6] ++ [4, 4]
    end
  end

  test "also for several tensors at once, and for none of their elements" do
    both = fn [a, b], [c, d] -> [by_loop(a, c), HLO.add(b, d)] end
    assert run([@x], &HLO.reduce([&1, &1], [zero(), zero()], [1], both)) == [3, 6, 6, 15]

    assert run(
             [floats({2, 0}, [])],
             &HLO.reduce(&1, HLO.constant(7, {:f, 32}), [1], fn a, b -> by_loop(a, b) end)
           ) == [7, 7]
  end

  @tag :cpu
  test "the plugin still dies of those" do
    reduce = fn fun -> &HLO.reduce(&1, zero(), [1], fun) end

    assert unrepaired(
             [:scalar_branches, :reduction_loops],
             [@x],
             reduce.(fn a, b -> by_two_results(a, b) end)
           ) == :dies

    for fun <- [&by_loop/2, &by_sort/2, &by_fft/2],
        do: assert(unrepaired([:reduction_loops], [@x], reduce.(fun)) == :dies)
  end

  defp by_two_results(a, b) do
    [high, low] = HLO.branch(HLO.compare(a, :gt, b), fn -> [a, b] end, fn -> [b, a] end)
    HLO.subtract(high, low)
  end

  test "a branch of plain arithmetic needs no loop, on any platform, and arithmetic no pass" do
    for platform <- [:host, :cuda] do
      refute text([@x], &fold(&1, 0, fn a, b -> by_branch(a, b) end), platform: platform) =~
               ~r/stablehlo.(if|while)/
    end

    refute fires?(:scalar_branches, [@x], &fold(&1, 0, fn a, b -> loop_in_branch(a, b) end))

    for pass <- [:scalar_branches, :reduction_loops],
        do: refute(fires?(pass, [@x], &fold(&1, 0, fn a, b -> HLO.add(a, b) end)))
  end

  test "a sort or a scatter may branch, and says why it cannot loop" do
    sort = fn key -> &HLO.sort(&1, 1, fn a, b -> HLO.compare(key.(a, zero()), :lt, b) end) end
    assert run([@x], sort.(&by_branch/2)) == [1, 2, 3, 4, 5, 6]

    assert_raise ArgumentError, ~r/sort or a scatter can only do arithmetic on scalars/, fn ->
      text([@x], sort.(&by_loop/2))
    end
  end

  describe "a user's function, on the host," do
    @describetag :host

    @long {{:f, 32}, {2, 100}, List.duplicate(1, 200)}

    test "meets the initial value once" do
      sum = &fold(&1, 1000, fn a, b -> HLO.add(a, b) end)
      assert run([@long], sum) == [1100, 1100]

      assert unrepaired([:reduce_in_order], [@long], sum) != [1100, 1100]

      opts = [strides: [1, 1], padding: [{0, 0}, {0, 0}]]

      window =
        &Ops.lower(:window_reduce, f32({2, 1}), [
          &1,
          HLO.constant(1000, {:f, 32}),
          {1, 100},
          opts,
          fn a, b -> HLO.add(a, b) end
        ])

      assert run([@long], window) == [1100, 1100]
      assert unrepaired([:window_in_order, :xla_options], [@long], window) != [1100, 1100]
    end

    test "meets the elements in order" do
      rows =
        floats({2, 100}, List.duplicate([2.0 ** 24 | List.duplicate(1, 99)], 2) |> List.flatten())

      sum = &fold(&1, 0, fn a, b -> HLO.add(a, b) end)
      assert run([rows], sum) == [2.0 ** 24, 2.0 ** 24]
      assert unrepaired([:window_in_order], [rows], sum) != [2.0 ** 24, 2.0 ** 24]
    end

    test "is the only one that is made to" do
      for pass <- [:reduce_in_order, :window_in_order],
          do: refute(fires?(pass, [@long], &HLO.sum(&1, [1])))
    end
  end

  describe "a user's function, on any platform," do
    test "meets the initial value once, and keeps a parallel reduction if it is one operation" do
      ones = {{:s, 32}, {2, 1001}, List.duplicate(1, 2002)}

      for {operation, expected} <- [add: 1007, multiply: 6, bitwise_xor: 7, maximum: 6],
          platform <- [nil, :cuda] do
        fun = &apply(HLO, operation, [&1, &2])
        fold = &Ops.lower(:reduce, s32({2}), [&1, HLO.constant(6, {:s, 32}), [axes: [1]], fun])
        assert run([ones], fold, platform: platform) == [expected, expected]
        refute text([ones], fold, platform: platform) =~ "reduce_window"
      end
    end

    test "meets the elements in order, if it is anything else" do
      digits = &fold(&1, 7, fn x, number -> HLO.add(HLO.multiply(number, 10), x) end)

      for platform <- [nil, :cuda],
          do: assert(run([@x], digits, platform: platform) == [7312, 7465])

      squares = &fold(&1, 5, fn x, sum -> HLO.add(sum, HLO.multiply(x, x)) end)
      assert run([floats({2, 3000}, List.duplicate(2, 6000))], squares) == [12_005, 12_005]
    end
  end
end
