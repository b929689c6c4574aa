defmodule EXLA.Passes.PlainBroadcastsTest do
  use EXLA.PassCase

  @moduletag :cpu

  test "a broadcast that stretches axes gives the same, in any order of its axes" do
    for {from, to, axes} <- [
          {{1, 3}, {2, 3}, [0, 1]},
          {{3, 1, 1}, {2, 3, 4, 1}, [1, 2, 3]},
          {{2, 1, 3}, {3, 4, 2}, [2, 1, 0]},
          {{1, 1}, {2, 3}, [0, 1]},
          {{1, 3}, {0, 3}, [0, 1]}
        ],
        do: assert_rewrites(:plain_broadcasts, [counting(from)], &HLO.broadcast(&1, to, axes))
  end

  test "it holds back where a broadcast only adds axes" do
    refute fires?(:plain_broadcasts, [counting({1, 3})], &HLO.broadcast(&1, {2, 1, 3}))
  end

  @tag :host
  test "XLA is left with one broadcast, where it would have two" do
    counts =
      for off <- [[], [:plain_broadcasts]] do
        program = text([counting({1, 3})], &HLO.broadcast(&1, {2, 3}), disabled_passes: off)
        hlo = Executable.optimized_hlo(Executable.compile(target(), program))
        length(Regex.scan(~r/ broadcast\(/, hlo))
      end

    assert counts == [1, 2]
  end
end
