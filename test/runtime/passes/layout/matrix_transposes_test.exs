defmodule EXLA.Passes.MatrixTransposesTest do
  use EXLA.FusionCase

  alias EXLA.{BinaryBuffer, DeviceBuffer}
  alias EXLA.StableHLO.Kernels

  defp swap(x), do: HLO.transpose(x, [1, 0])

  defp call(x, shape, config \\ []),
    do: Kernels.call("exla_transpose", [x], [%{x.typespec | shape: shape}], config)

  test "the kernel keeps every bit, at any size and with each set of instructions" do
    for {_kind, bits} = type <- [u: 8, bf: 16, f: 32, f: 64, c: 128],
        {count, rows, columns} = shape <-
          [{1, 16, 16}, {3, 17, 31}, {2, 33, 79}, {1, 47, 80}, {1, 301, 517}, {0, 16, 16}] do
      size = div(bits, 8)
      bytes = :rand.bytes(count * rows * columns * size)

      wanted =
        for matrix <- 0..(count - 1)//1,
            column <- 0..(columns - 1),
            row <- 0..(rows - 1),
            into: <<>>,
            do: binary_part(bytes, ((matrix * rows + row) * columns + column) * size, size)

      for instructions <- ~w(portable avx2 avx512) do
        fun = &call(&1, {count, columns, rows}, instructions: instructions)
        executable = Executable.compile(target(), text([{type, shape, []}], fun))
        input = BinaryBuffer.from_binary(bytes, Typespec.tensor(type, shape))
        [[found]] = Executable.run(executable, [[input]])
        assert DeviceBuffer.read(found) == wanted, "#{instructions}, #{inspect({type, shape})}"
      end
    end
  end

  test "it takes any permutation that swaps two runs of axes, behind a batch" do
    for {shape, order} <- [
          {{130, 129}, [1, 0]},
          {{1, 33, 23, 22}, [0, 2, 3, 1]},
          {{2, 23, 22, 33}, [0, 3, 1, 2]},
          {{2, 2, 5, 26, 1, 127}, [0, 1, 4, 5, 2, 3]}
        ],
        type <- [{:f, 32}, {:s, 64}],
        do:
          assert_rewrites(:matrix_transposes, [counting(shape, type)], &HLO.transpose(&1, order))
  end

  test "it serves a sum, a kernel and a loop's state" do
    input = whole({128, 128})
    sorted = &EXLA.Ops.lower(:sort, &1.typespec, [&1, [axis: 1]])
    assert_rewrites(:matrix_transposes, [input], &row_sum(swap(&1)))
    assert_rewrites(:matrix_transposes, [input], &sorted.(HLO.reshape(swap(&1), {64, 256})))

    assert_rewrites(:matrix_transposes, [input], fn x ->
      HLO.while([HLO.constant(0, {:s, 32}), x], &HLO.compare(hd(&1), :lt, 3), fn [i, x] ->
        [HLO.add(i, 1), swap(x)]
      end)
    end)
  end

  test "it holds back where XLA is as quick, or needs only a part" do
    for {type, shape, fun} <- [
          {{:f, 32}, {127, 128}, &swap/1},
          {{:f, 32}, {31, 1000}, &swap/1},
          {{:f, 32}, {100, 64, 64}, &HLO.transpose(&1, [0, 2, 1])},
          {{:f, 32}, {128, 128, 32}, &HLO.transpose(&1, [1, 0, 2])},
          {{:f, 32}, {128, 2, 128}, &HLO.transpose(&1, [2, 1, 0])},
          {{:f, 32}, {128, 128}, &HLO.slice(swap(&1), [0..1, 0..127])},
          {{:f, 32}, {128}, &swap(HLO.broadcast(&1, {128, 128}, [0]))}
        ],
        do: refute(fires?(:matrix_transposes, [{type, shape, []}], fun))
  end

  test "a call that does not fit is an error" do
    for {input, shape} <- [
          {counting({16, 16}), {16, 16}},
          {counting({1, 16, 17}), {1, 16, 17}},
          {counting({1, 15, 17}), {1, 17, 15}}
        ],
        do:
          assert_raise(RuntimeError, ~r/cannot transpose/, fn ->
            run([input], &call(&1, shape))
          end)
  end
end
