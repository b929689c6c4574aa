defmodule EXLA.Passes.WindowsTest do
  use EXLA.PassCase

  @huge 2 ** 32

  defp zero(x), do: HLO.constant(0, x.typespec.type)
  defp window_sum(x, sizes, opts), do: HLO.reduce_window(x, zero(x), sizes, opts, &HLO.add/2)

  # Eight channels, so that XLA hands it to Eigen.
  defp conv(x, sizes, opts),
    do: HLO.convolution(x, HLO.constant(1, x.typespec.type, List.to_tuple([1, 8 | sizes])), opts)

  # The sums of windows along one axis, by the definition.
  defp sums(values, size, {stride, low, high, base, dilation}) do
    extent = low + (length(values) - 1) * base + 1 + high
    at = &if(&1 >= 0 and rem(&1, base) == 0, do: Enum.at(values, div(&1, base), 0), else: 0)

    for start <- 0..(extent - (size - 1) * dilation - 1)//stride,
        do: Enum.sum(for k <- 0..(size - 1), do: at.(start + k * dilation - low))
  end

  defp assert_as_defined(geometries) do
    for {stride, low, high, base, dilation} = geometry <- geometries, type <- [f: 32, f: 64] do
      opts = [
        strides: [stride],
        padding: [{low, high}],
        base_dilations: [base],
        window_dilations: [dilation]
      ]

      both = &[window_sum(&1, [2], opts), conv(HLO.broadcast(&1, {1, 8, 4}), [2], opts)]
      right = sums([1, 2, 4, 8], 2, geometry)

      assert run([{type, {4}, [1, 2, 4, 8]}], both) == right ++ Enum.map(right, &(8 * &1)),
             inspect(geometry)
    end
  end

  describe "negative padding" do
    test "cuts elements off, on either side and with dilations" do
      assert_as_defined([
        {1, -1, 0, 1, 1},
        {1, -1, 2, 1, 1},
        {2, 2, -1, 1, 2},
        {1, -3, -1, 2, 1},
        {1, -5, 4, 1, 1}
      ])
    end

    test "is right in a window over several tensors, and in a scatter" do
      both =
        &HLO.reduce_window([&1, &1], [zero(&1), zero(&1)], [2], [padding: [{-1, 0}]], fn [a, b],
                                                                                         [c, d] ->
          [HLO.add(a, c), HLO.maximum(b, d)]
        end)

      assert run([counting({4})], both) == [3, 5, 2, 3]

      scatter =
        &HLO.select_and_scatter(&1, &2, zero(&1), [2], [strides: [2], padding: [{-1, -1}]], fn a,
                                                                                               b ->
          HLO.compare(a, :ge, b)
        end)

      assert run([counting({6}), floats({2}, [7, 9])], scatter) == [0, 0, 7, 0, 9, 0]
    end

    @tag :cpu
    test "still makes the plugin die, or read outside its input" do
      crop = &window_sum(&1, [1, 1], padding: [{-1, 0}, {0, 0}])
      assert run([counting({3, 2})], crop) == [2, 3, 4, 5]
      assert unrepaired([:repairs], [counting({3, 2})], crop) == :dies

      shift = &conv(&1, [1, 1], padding: [{0, 0}, {-1, 1}])
      assert run([counting({1, 8, 2, 2})], shift) == [120, 0, 136, 0]
      repairs = [:negative_padding, :plain_convolutions]

      assert run([counting({1, 8, 2, 2})], shift, disabled_passes: tl(repairs)) == [
               120,
               0,
               136,
               0
             ]

      assert unrepaired(repairs, [counting({1, 8, 2, 2})], shift) != [120, 0, 136, 0]
    end
  end

  describe "a huge stride, padding or dilation" do
    test "gives what a small one would" do
      assert_as_defined([
        {@huge, 0, 0, 1, 1},
        {@huge, @huge, 0, 1, 1},
        {@huge, 0, 0, @huge, @huge},
        {1, @huge, 0, 1, @huge},
        {2 ** 31, 2 ** 31 - 1, 2 ** 31, 1, 1},
        {1, -@huge, @huge, 1, 1}
      ])

      spread = &HLO.pad(&1, HLO.constant(9, {:f, 32}), [{-@huge, 1, @huge}])
      assert run([floats({2}, [1, 2])], spread) == [9, 2, 9]
    end

    @tag :cpu
    test "still gives zeros in the plugin" do
      far = &conv(&1, [1, 1], strides: [@huge, 1], padding: [{@huge, 0}, {0, 0}])
      assert run([counting({1, 8, 2, 2})], far) == [0, 0, 112, 120]
      assert unrepaired([:huge_windows], [counting({1, 8, 2, 2})], far) == [0, 0, 0, 0]
    end

    test "is refused beyond 64 bits" do
      assert_raise ArgumentError, ~r/over 2\^60/, fn ->
        text([counting({4})], &window_sum(&1, [2], strides: [2 ** 64]))
      end
    end
  end

  describe "padding along two axes" do
    @rows {{:s, 32}, {3, 2}, [1, 6, 0, 5, 0, 8]}
    @maxima [0, 1, 6, 6, 0, 1, 8, 8, 0, 0, 8, 8]

    defp window_max(x, padding),
      do: HLO.reduce_window(x, zero(x), [3, 2], [padding: padding], &HLO.maximum/2)

    test "leaves each window its own elements" do
      assert run([@rows], &window_max(&1, [{1, 1}, {2, 1}])) == @maxima
      refute fires?(:padded_windows, [@rows], &window_max(&1, [{1, 1}, {0, 0}]))
    end

    # The fault depends on the processor that LLVM tunes for. Held to AVX2, a later one counts as Haswell.
    @tag skip: not (File.read!("/proc/cpuinfo") =~ "avx512f")
    @tag :cpu
    test "still makes the plugin read another row" do
      program =
        text([@rows], &window_max(&1, [{1, 1}, {2, 1}]), disabled_passes: [:padded_windows])

      assert run_text(program, [@rows], xla_options: [xla_cpu_max_isa: "AVX2"]) != @maxima
    end
  end

  test "an ordinary window is left alone" do
    for pass <- [:negative_padding, :huge_windows],
        do:
          refute(
            fires?(
              pass,
              [counting({4})],
              &window_sum(&1, [2], strides: [1000], padding: [{1, 1000}])
            )
          )
  end
end
