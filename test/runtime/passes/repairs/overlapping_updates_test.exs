defmodule EXLA.Passes.OverlappingUpdatesTest do
  use EXLA.PassCase

  defp put(x, update, starts),
    do: HLO.dynamic_update_slice(x, update, Enum.map(starts, &HLO.constant(&1, {:s, 32})))

  defp row(x), do: HLO.reshape(x, {1, Tuple.product(x.typespec.shape)})
  defp head(x), do: HLO.slice(x, [0..3])

  defp cases do
    [
      &put(row(&1), row(head(&1)), [0, 1]),
      &put(HLO.broadcast(&1, {1, 5}), row(head(&1)), [0, 1]),
      &put(HLO.multiply(row(&1), 1), row(head(&1)), [0, 1]),
      &put(hd(HLO.optimization_barrier([row(&1)])), row(head(&1)), [0, 1]),
      &put(hd(repeat(2, [row(&1)], fn same -> same end)), row(head(&1)), [0, 1])
    ]
  end

  test "an update reads the tensor as it was, whatever lies between" do
    for fun <- [(&row(put(&1, head(&1), [1]))) | cases()],
        type <- [f: 32, s: 8, f: 64],
        do: assert(run([counting({5}, type)], fun) == [0, 0, 1, 2, 3])
  end

  test "also in each step of a loop" do
    shift = &repeat(2, [&1], fn [x] -> [HLO.reshape(hd(cases()).(x), {5})] end)
    assert run([counting({5})], shift) == [0, 0, 0, 1, 2]
  end

  @tag :cpu
  test "the plugin still reads what it has just written" do
    for fun <- cases(),
        do: assert(unrepaired([:overlapping_updates], [counting({5})], fun) != [0, 0, 1, 2, 3])

    assert unrepaired([:repairs], [counting({5})], &row(put(&1, head(&1), [1]))) != [
             0,
             0,
             1,
             2,
             3
           ]
  end

  test "an update that can be made in place still is" do
    for fun <- [
          &put(&1, &2, [1]),
          &put(put(&1, &2, [1]), head(&1), [0]),
          &put(row(&1), row(&2), [0, 1]),
          fn x, _y -> put(row(x), row(HLO.slice(x, [0..0])), [0, 1]) end
        ],
        do: refute(fires?(:overlapping_updates, [counting({5}), counting({2})], fun))
  end
end
