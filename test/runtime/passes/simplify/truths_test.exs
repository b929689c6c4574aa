defmodule EXLA.Passes.TruthsTest do
  use EXLA.PassCase

  @inputs [floats({3}, [-1, 0.5, 256])]

  defp byte(x), do: HLO.convert(HLO.compare(x, :gt, 0), {:u, 8})

  test "a comparison that has been a byte is that comparison, also after moves" do
    moved = &(&1 |> byte() |> HLO.reshape({1, 3}) |> HLO.broadcast({2, 3}))

    for fun <- [&byte/1, moved],
        do: assert_rewrites(:truths, @inputs, &HLO.compare(fun.(&1), :ne, 0))
  end

  test "it holds back for other numbers and other questions" do
    refute fires?(:truths, @inputs, &HLO.compare(HLO.convert(&1, {:s, 32}), :ne, 0))
    refute fires?(:truths, @inputs, &HLO.compare(byte(&1), :ne, 1))
    refute fires?(:truths, @inputs, &HLO.compare(byte(&1), :eq, 0))
  end
end
