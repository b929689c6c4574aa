defmodule EXLA.ReversalTest do
  use EXLA.Case, async: true

  alias EXLA.Ops.Reversal

  # A loop over `x * x + 0.25`. Beside the gradient, each step that is pulled back appends its number.
  defp pull_back(steps, likely_steps) do
    loop = %{
      continue?: fn [count, _x] -> HLO.compare(count, :lt, steps) end,
      step: fn [count, x] -> [HLO.add(count, 1), HLO.add(HLO.multiply(x, x), 0.25)] end,
      pull_back: fn [count, x], [order, g] ->
        [HLO.add(HLO.multiply(order, 10), HLO.add(count, 1)), HLO.multiply(g, HLO.add(x, x))]
      end,
      likely_steps: likely_steps
    }

    inputs = [{{:s, 32}, {}, [0]}, {{:f, 64}, {1}, [0.25]}, {{:f, 64}, {1}, [1.0]}]

    outputs =
      compute(inputs, fn zero, x, one ->
        {final, gradient} = Reversal.pull_back(loop, [zero, x], [zero, one])
        final ++ gradient
      end)

    for {_type, _shape, [value]} <- outputs, do: value
  end

  test "the steps are met from the last to the first, however many of their states are kept" do
    states = Enum.take(Stream.iterate(0.25, &(&1 * &1 + 0.25)), 8)

    for kept <- [1, 3, 7, nil] do
      assert [7, last, 7_654_321, gradient] = pull_back(7, kept)
      assert_in_delta last, List.last(states), 1.0e-12
      assert_in_delta gradient, Enum.product(for x <- Enum.take(states, 7), do: 2 * x), 1.0e-12
    end
  end

  test "a loop of no steps leaves the gradient as it is" do
    assert pull_back(0, nil) == [0, 0.25, 0, 1.0]
  end
end
