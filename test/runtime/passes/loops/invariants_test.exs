defmodule EXLA.Passes.InvariantsTest do
  use EXLA.PassCase

  @moduletag :host

  # Sums of these are exact in any order.
  defp small(shape), do: {{:f, 32}, shape, for(i <- 1..Tuple.product(shape), do: rem(i * i, 11))}

  defp loop(term) do
    fn x, y ->
      step = fn [i, y] -> [HLO.add(i, 1), HLO.add(y, term.(x, y, i))] end
      HLO.while([HLO.constant(0, {:s, 32}), y], &HLO.compare(hd(&1), :lt, 3), step)
    end
  end

  test "a reduction that no step of a loop changes is computed before it" do
    inputs = [small({100, 50}), small({50})]

    assert_rewrites(
      :invariants,
      inputs,
      loop(fn x, _y, _i -> HLO.sum(HLO.multiply(x, x), [0]) end)
    )

    refute fires?(:invariants, inputs, loop(fn x, y, _i -> HLO.sum(HLO.subtract(x, y), [0]) end))
  end

  test "so is a table of a slow function, of which each step reads a row" do
    inputs = [small({100, 50}), small({1, 50})]
    row = &HLO.dynamic_slice(&1, [&2, HLO.constant(0, {:s, 32})], [1, 50])

    assert_rewrites(:invariants, inputs, loop(fn x, _y, i -> row.(HLO.sine(x), i) end))
    refute fires?(:invariants, inputs, loop(fn x, _y, i -> row.(HLO.negate(x), i) end))
    refute fires?(:invariants, inputs, loop(fn x, y, i -> row.(HLO.sine(HLO.add(x, y)), i) end))
  end
end
