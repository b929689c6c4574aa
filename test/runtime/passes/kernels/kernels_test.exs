defmodule EXLA.Passes.KernelsTest do
  # Which operations are given to a kernel. What the kernels compute has its own tests.
  use EXLA.PassCase

  alias EXLA.Ops

  defp blank(shape, type \\ {:f, 32}), do: {type, shape, []}

  defp softmax(x) do
    per_row = &HLO.reshape(&1, {elem(x.typespec.shape, 0), 1})
    maxima = HLO.reduce(x, HLO.constant(:neg_infinity, {:f, 32}), [1], &HLO.maximum/2)
    powers = HLO.exponential(HLO.subtract(x, per_row.(maxima)))
    HLO.divide(powers, per_row.(HLO.sum(powers, [1])))
  end

  defp op(name, opts), do: &Ops.lower(name, &1.typespec, [&1, opts])

  # Each has inputs that the kernel takes, and some that it does not.
  defp cases do
    [
      {{:softmax, "exla_formula"}, &softmax/1, [blank({64, 64})], [blank({8, 8})]},
      {{:products, "exla_matmul"}, &HLO.dot/2, [blank({40, 40}), blank({40, 40})],
       [blank({8, 8}), blank({8, 8})]},
      {{:products, "exla_matmul"}, &HLO.dot(&1, &1), [blank({40, 40}, {:f, 64})],
       [blank({40, 40}, {:pred, 8})]},
      {{:products, "exla_matmul"}, &HLO.dot(&1, &1), [blank({40, 40}, {:s, 8})],
       [blank({9, 9}, {:s, 8})]},
      {{:products, "exla_loop"}, &HLO.dot(&1, &1), [blank({40_000})], [blank({500})]},
      {{:products, "exla_matmul"}, &HLO.dot(HLO.negate(&1), &2),
       [blank({600, 512}), blank({512})], [blank({60, 60}), blank({60})]},
      {{:sort, "exla_sort"}, op(:sort, axis: 0), [blank({9})], [blank({9}, {:pred, 8})]},
      {{:scan, "exla_scan"}, op(:cumulative_sum, axis: 0), [blank({64})], [blank({63})]}
    ]
  end

  test "each kernel is called where it applies, and only there" do
    for {{pass, kernel}, fun, taken, left} <- cases() do
      others =
        if kernel == "exla_loop",
          do: [:elementwise_loops],
          else: [:rows, :reduce, :elementwise_loops]

      without = &[platform: :host, disabled_passes: others ++ &1]
      assert text(taken, fun, without.([])) =~ kernel
      refute text(left, fun, platform: :host) =~ "custom_call"
      refute text(taken, fun, without.([pass])) =~ "custom_call"
    end
  end

  test "none is called on another platform, or in a sharded program" do
    for {_names, fun, taken, _left} <- cases(),
        opts <- [
          [platform: nil],
          [platform: :cuda],
          [platform: :pjrt_plugin],
          [platform: :host, mesh: {2}, shardings: Enum.map(taken, fn _ -> %{} end)]
        ],
        do: refute(text(taken, fun, opts) =~ "custom_call")
  end

  describe "narrow products" do
    defp product(x, y, type),
      do: Ops.lower(:dot, Typespec.tensor(type, {2, 2}), [x, [1], [], y, [0], []])

    test "are taken in 16 bits on an accelerator" do
      narrow = text([blank({2, 2}, {:bf, 16})], &product(&1, &1, {:bf, 16}), platform: :cuda)
      refute narrow =~ "f32"
    end

    test "are not taken on the host, or where a factor or the result is wider" do
      [half, full] = [blank({2, 2}, {:bf, 16}), blank({2, 2})]
      refute fires?(:narrow_products, [half], &product(&1, &1, {:bf, 16}), platform: :host)
      refute fires?(:narrow_products, [half], &product(&1, &1, {:f, 32}), platform: :cuda)
      refute fires?(:narrow_products, [half, full], &product(&1, &2, {:bf, 16}), platform: :cuda)
    end
  end
end
