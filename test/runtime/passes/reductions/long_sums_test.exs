defmodule EXLA.Passes.LongSumsTest do
  # Equal terms are the worst case of a running sum, since each addition rounds the same way.
  use EXLA.FusionCase

  alias EXLA.{BinaryBuffer, DeviceBuffer, DirectCase, Executable, Ops, Target}

  @tenth hd(Data.decode(Data.encode([0.1], {:f, 32}), {:f, 32}))
  @sharded [target: Target.sharded(Target.new(:host))]

  defp full(shape, value) do
    data = :binary.copy(Data.encode([value], {:f, 32}), Tuple.product(shape))
    BinaryBuffer.from_binary(data, f32(shape))
  end

  # The first input is all tenths, and any other all ones.
  defp tenths([first | others]), do: [full(first, 0.1) | Enum.map(others, &full(&1, 1.0))]

  defp error(shapes, terms, fun, opts \\ []) do
    program = text(Enum.map(shapes, &floats(&1, [])), fun, opts)
    [[result]] = Executable.run(Executable.compile(target(), program), [tenths(shapes)])
    error(result, terms)
  end

  defp error(result, terms) do
    data = DeviceBuffer.read(result)
    [last] = Data.decode(binary_part(data, byte_size(data), -4), {:f, 32})
    abs(last / (terms * @tenth) - 1)
  end

  defp scalar(value), do: HLO.constant(value, {:f, 32})
  defp contracting(x_axis, y_axis), do: &HLO.dot(&1, &2, contract: {[x_axis], [y_axis]})

  test "a product of vectors is within the bound at any length" do
    for length <- [600, 20_000, 40_000, 10_000_000], opts <- [[], @sharded] do
      assert error([{length}, {length}], length, &HLO.dot/2, opts) < 1.0e-5
    end
  end

  test "40 million ones add up to 40 million" do
    square = Executable.compile(target(), text([floats({40_000_000}, [])], &HLO.dot(&1, &1)))
    assert only(Executable.run(square, [[full({40_000_000}, 1.0)]])) == 4.0e7
  end

  test "a product is within the bound whichever kernel takes it, and however its factors lie" do
    for {depth, width} <- [{1_000_000, 4}, {300_000, 32}, {5000, 64}, {2000, 3}],
        {left, right, fun} <- [
          {{depth, width}, {depth, width}, contracting(0, 0)},
          {{width, depth}, {width, depth}, contracting(1, 1)},
          {{width, depth}, {depth, width}, contracting(1, 0)},
          {{depth}, {depth, width}, contracting(0, 0)},
          {{width, depth}, {depth}, contracting(1, 0)}
        ],
        # Behind a barrier, a factor is no argument, and so no weights.
        computed = &apply(fun, HLO.optimization_barrier([&1, &2])),
        {fun, opts} <- [
          {fun, []},
          {computed, []},
          {fun, disabled_passes: [:products]},
          {fun, @sharded}
        ] do
      assert error([left, right], depth, fun, opts) < 1.0e-5, inspect({left, right, opts})
    end
  end

  test "each product of a batch, and one of complex numbers, is within the bound" do
    batched = &HLO.dot(&1, &2, batch: {[0], [0]}, contract: {[1], [1]})
    complex = &HLO.real(HLO.dot(HLO.complex(&1, 0), HLO.complex(&2, 0)))
    assert error([{30, 50_000}, {30, 50_000}], 50_000, batched) < 1.0e-5
    assert error([{100_000}, {100_000}], 100_000, complex) < 1.0e-5
  end

  test "a sum is within the bound over any axes" do
    for {shape, axes} <- [
          {{10_000_000}, [0]},
          {{216, 216, 216}, [0, 1, 2]},
          {{30, 30, 30, 30}, [0, 1, 2, 3]},
          {{64, 32, 32, 64}, [0, 1, 2]},
          {{64, 8, 32, 32}, [0, 2, 3]}
        ],
        opts <- [[], @sharded] do
      terms = Enum.product(Enum.map(axes, &elem(shape, &1)))
      assert error([shape], terms, &HLO.sum(&1, axes), opts) < 1.0e-5, inspect(shape)
    end
  end

  test "a sum in stages has its own elements, and its initial value once" do
    from_seven = &HLO.reduce(&1, scalar(7), [0, 2, 3], fn x, y -> HLO.add(x, y) end)
    inputs = [whole({9, 3, 40, 11})]
    assert fires?(:long_sums, inputs, from_seven)

    assert run(inputs, from_seven) ==
             run(inputs, &HLO.add(HLO.sum(&1, [0, 2, 3]), 7), platform: nil)
  end

  test "the sum of a window is within the bound" do
    for {shape, window} <- [
          {{100_010}, [100_000]},
          {{20_000}, [19_999]},
          {{300, 300}, [299, 299]}
        ],
        opts <- [[], @sharded] do
      sum = &HLO.reduce_window(&1, scalar(0), window, [], fn x, y -> HLO.add(x, y) end)
      assert error([shape], Enum.product(window), sum, opts) < 1.0e-5
    end
  end

  test "a softmax, and attention over many keys, divide by a sum that is within the bound" do
    weights = &softmax(HLO.multiply(HLO.iota(&1.typespec, 1), 1.0e-9))
    in_all = &HLO.multiply(HLO.sum(weights.(&1)), @tenth)
    assert error([{1, 4_000_000}], 1, in_all) < 1.0e-5

    attend = &HLO.dot(softmax(HLO.dot(&2, &3, contract: {[1], [1]})), &1)
    masked = &HLO.dot(softmax(HLO.add(HLO.dot(&2, &3, contract: {[1], [1]}), &4)), &1)

    for {queries, masks, fun, kernel} <- [
          {1, [], attend, "exla_attention"},
          {5, [{5, 300_000}], masked, "exla_attention"},
          {5, [], attend, "exla_matmul"}
        ] do
      shapes = [{300_000, 8}, {queries, 8}, {300_000, 8} | masks]
      assert kernel in operations(Enum.map(shapes, &floats(&1, [])), fun)
      assert error(shapes, 1, fun) < 1.0e-5
    end
  end

  test "the gradient of a kernel is within the bound over a million pixels" do
    gradient = [input_axes: [3, 0, 1, 2], kernel_axes: [3, 0, 1, 2], output_axes: [2, 3, 0, 1]]

    for opts <- [gradient, [batch_groups: 4] ++ gradient] do
      shapes = [{64, 130, 130, 4}, {64, 128, 128, 4}]
      assert error(shapes, 64 * 128 * 128, &HLO.convolution(&1, &2, opts)) < 1.0e-5
    end
  end

  test "a convolution with a long kernel is within the bound" do
    assert error([{1, 1, 100_010}, {1, 1, 100_000}], 100_000, &HLO.convolution/2) < 1.0e-5
    assert error([{1, 1, 210, 210}, {1, 1, 200, 200}], 40_000, &HLO.convolution/2) < 1.0e-5
  end

  test "many updates of one element are within the bound, compiled and direct" do
    count = 10_000
    zeros = DirectCase.tensor([<<0::size(count * 32)>>], {:s, 32}, {count, 1})
    args = [full({1}, 0.0), zeros, full({count}, 0.1), [axes: [0]]]
    assert error(DirectCase.direct(:indexed_add, f32({1}), args), count) < 1.0e-5

    add = fn updates ->
      [x, indices] = [HLO.constant(0, {:f, 32}, {1}), HLO.constant(0, {:s, 32}, {count, 1})]
      Ops.lower(:indexed_add, f32({1}), [x, indices, updates, [axes: [0]]])
    end

    assert error([{count}], count, add) < 1.0e-5
  end

  test "direct operations are within the bound too, and a scan is the compiled one" do
    [x, ones] = tenths([{37_000}, {37_000}])
    scan = [x, [axis: 0, reverse: false]]
    direct = DirectCase.direct(:cumulative_sum, x.typespec, scan)
    compiled = &Ops.lower(:cumulative_sum, x.typespec, [&1 | tl(scan)])

    assert error(direct, 37_000) == error([{37_000}], 37_000, compiled)
    assert List.last(values(direct)) == 3700.0

    dot = DirectCase.direct(:dot, f32({}), [x, [0], [], ones, [0], []])
    assert error(dot, 37_000) < 1.0e-5
  end

  test "it holds back for short sums, other reductions, f64, and off the host" do
    maximum = &HLO.reduce(&1, scalar(:neg_infinity), [0, 1], fn x, y -> HLO.maximum(x, y) end)

    refute fires?(:long_sums, [floats({512}, []), floats({512}, [])], &HLO.dot/2)
    refute fires?(:long_sums, [floats({1000, 16}, [])], &HLO.sum/1)
    refute fires?(:long_sums, [floats({100, 100}, [])], maximum)
    refute fires?(:long_sums, [{{:f, 64}, {100, 100}, []}], &HLO.sum/1)
    refute fires?(:long_sums, [floats({100, 100}, [])], &HLO.sum/1, platform: nil)
  end

  test "without it, XLA's own sums drift" do
    opts = [disabled_passes: [:long_sums, :reduce]]
    assert error([{20_000}, {20_000}], 20_000, &HLO.dot/2, opts) > 1.0e-4
    assert error([{30, 30, 30, 30}], 30 ** 4, &HLO.sum/1, opts) > 1.0e-3
  end
end
