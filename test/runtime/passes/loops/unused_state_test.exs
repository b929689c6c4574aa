defmodule EXLA.Passes.UnusedStateTest do
  use EXLA.PassCase

  @inputs [{{:s, 32}, {}, [0]}, floats({2}, [1, 2]), floats({3}, [3, 4, 5]), floats({2}, [6, 7])]

  # The last feeds the second, and the third only itself.
  defp loop(count, a, b, c) do
    HLO.while([count, a, b, c], &HLO.compare(hd(&1), :lt, 3), fn [count, a, b, c] ->
      [HLO.add(count, 1), HLO.add(a, c), HLO.add(b, b), HLO.add(c, 1)]
    end)
  end

  test "state that only feeds itself goes, and what the condition or a result needs stays" do
    second = &Enum.at(loop(&1, &2, &3, &4), 1)
    assert_rewrites(:unused_state, @inputs, second)
    assert run(@inputs, second) == [22, 26]
    refute text(@inputs, second) =~ ~r/stablehlo\.add.*tensor<3xf32>/
  end

  test "what only such state reads goes from the loop before" do
    twice = fn count, a, b, c ->
      [_count, a, b, c] = loop(count, a, b, c)
      Enum.at(loop(count, a, b, c), 1)
    end

    assert_rewrites(:unused_state, @inputs, twice)
    refute text(@inputs, twice) =~ ~r/stablehlo\.add.*tensor<3xf32>/
  end

  test "it holds back if all is needed" do
    refute fires?(:unused_state, @inputs, &Enum.slice(loop(&1, &2, &3, &4), 1..2))
  end
end
