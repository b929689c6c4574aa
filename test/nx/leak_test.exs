defmodule EXLA.NxLeakTest do
  # Not async: it counts the processes, threads and descriptors of the whole VM.
  use EXLA.NxCase

  test "2,000 calls of jitted functions, with callbacks and without, leave nothing behind" do
    {plain, hooked} = {EXLA.jit(&Nx.sum/1), EXLA.jit(&hook(&1, fn _ -> :ok end))}
    x = Nx.iota({5000}, backend: EXLA.Backend)
    round = fn -> assert Nx.to_number(hooked.(plain.(x))) == 12_497_500 end
    round.()
    before = EXLA.Case.census()
    for _ <- 1..2000, do: round.()
    EXLA.Case.assert_nothing_new(before)
  end
end
