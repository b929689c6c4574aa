defmodule EXLA.Passes.LongChainsTest do
  use EXLA.PassCase

  @moduletag :host

  defp repeated(count, step), do: &Enum.reduce(1..count, &1, fn _, x -> step.(x) end)
  defp shift(x), do: HLO.subtract(x, HLO.sum(x))

  test "a chain that runs past many reductions is cut after every eight" do
    for input <- [counting({5}, {:s, 32}), counting({2, 3}, {:u, 8})] do
      assert_rewrites(:long_chains, [input], repeated(20, &shift/1))
      assert length(Regex.scan(~r/exla_loop/, text([input], repeated(100, &shift/1)))) == 11
    end
  end

  test "XLA keeps a chain that is short, that it computes once, or that nothing else reads" do
    for fun <- [
          repeated(8, &shift/1),
          repeated(30, &HLO.tanh(shift(&1))),
          repeated(30, &HLO.multiply(HLO.add(&1, 1), &1)),
          fn x -> repeated(30, &HLO.add(HLO.negate(x), HLO.sum(&1))).(x) end
        ],
        do: refute(fires?(:long_chains, [counting({5})], fun))
  end
end
