defmodule EXLA.Passes.OpaqueConstantsTest do
  use EXLA.PassCase

  @x {{:s, 32}, {2}, [5, 6]}

  defp constant(values, type),
    do: HLO.from_binary(Data.encode(values, type), Typespec.tensor(type, {length(values)}))

  defp negative?(x), do: HLO.compare(x, :lt, 1)

  defp cases do
    [
      {fn _ -> negative?(constant([-20, 30], {:s, 32})) end, [1, 0]},
      {fn _ -> negative?(constant([-2, 3], {:s, 8})) end, [1, 0]},
      {fn _ -> HLO.maximum(constant([:nan, 1], {:f, 64}), constant([21, 2], {:f, 64})) end,
       [:nan, 2.0]},
      {fn _ -> HLO.sign(constant([-0.0, 2], {:f, 32})) end, [-0.0, 1.0]},
      {fn _ -> HLO.remainder(constant([7, 4], {:u, 16}), constant([2, 0], {:u, 16})) end, [1, 4]},
      {fn _ -> HLO.divide(constant([7, 4], {:s, 32}), 0) end, [-1, -1]},
      {&HLO.add(HLO.multiply(HLO.convert(&1, {:f, 32}), -0.0), 0.0), [0.0, 0.0]},
      # These are constants only once XLA has simplified them.
      {&negative?(HLO.subtract(HLO.multiply(&1, 0), 1)), [1, 1]},
      {fn _ -> negative?(HLO.subtract(HLO.iota(s32({1}), 0), 1)) end, [1]},
      {&negative?(HLO.pad(HLO.slice(&1, [0..-1//1]), HLO.constant(-1, {:s, 32}), [{1, 0, 0}])),
       [1]},
      {&negative?(HLO.subtract(HLO.sum(HLO.slice(&1, [0..-1//1])), 1)), [1]},
      {&negative?(HLO.subtract(HLO.sum(HLO.multiply(&1, 0), []), 1)), [1, 1]},
      {&negative?(HLO.add(HLO.subtract(&1, HLO.multiply(&1, 1)), -1)), [1, 1]},
      {&negative?(HLO.add(HLO.subtract(&1, &1), -1)), [1, 1]},
      {&negative?(HLO.slice(HLO.concatenate([&1, constant([-1, 2], {:s, 32})], 0), [2..3])),
       [1, 0]},
      {fn _ -> negative?(hd(repeat(2, [constant([-1, 2], {:s, 32})], & &1))) end, [1, 0]}
    ]
  end

  test "constants give what arguments give" do
    for {fun, right} <- cases(), do: assert(run([@x], fun) === right)
  end

  @tag :cpu
  test "the plugin still gets each of these wrong, or dies" do
    for {fun, right} <- cases(), do: assert(unrepaired([:opaque_constants], [@x], fun) !== right)
  end

  test "a constant beside an argument, or one that is only moved, is left to be seen" do
    for fun <- [
          &HLO.add(HLO.convert(&1, {:f, 32}), 1),
          &HLO.maximum(&1, 0),
          &HLO.add(&1, HLO.slice(constant([1, 2, 3], {:s, 32}), [0..1])),
          &repeat(3, [&1], fn [x] -> [HLO.add(x, 1)] end)
        ],
        do: refute(fires?(:opaque_constants, [@x], fun))
  end
end
