defmodule Bench.Runtime do
  @moduledoc "The rows for a bare run, and for transfers."

  import Bench.Row
  import Bench.Table, only: [timed: 1]

  alias Bench.Jax
  alias EXLA.{DeviceBuffer, Executable}
  alias EXLA.StableHLO, as: HLO

  @large 64 * 1024 * 1024

  @spec rows() :: [Bench.Table.row()]
  def rows do
    [
      {"tiny `Executable.run`", {:ratio, 0.4}, &tiny/1},
      {"a run on 100,000 f32, on a dirty scheduler against our thread", {:ratio, 1.0}, &dirty/1},
      {"`read` of 64 MB", {:seconds, 100.0e-6}, &read/1},
      {"placing 64 MB, unaligned, against a warm `memcpy`", {:ratio, 2.0}, &place/1}
    ]
  end

  defp tiny(jax), do: against(jax, "tiny", fn [x] -> HLO.multiply(x, x) end, [normal({2})])

  defp dirty(_jax) do
    inputs = [normal({100_000})]
    square = compile(inputs, fn [x] -> HLO.multiply(x, x) end)

    {timed(fn -> Executable.run(square, [inputs]) end),
     timed(fn -> square |> Executable.run_async([inputs]) |> Executable.await() end)}
  end

  defp read(_jax) do
    large = buffer(unaligned(), {:u, 8}, {@large})
    {timed(fn -> DeviceBuffer.read(large) end), nil}
  end

  defp place(jax) do
    data = unaligned()
    false = DeviceBuffer.zero_copy?(buffer(data, {:u, 8}, {@large}))
    place = fn -> DeviceBuffer.deallocate(buffer(data, {:u, 8}, {@large})) end
    {timed(place), Jax.side(jax, "memcpy", [], [], %{size: @large})}
  end

  defp unaligned, do: binary_part(:binary.copy(<<1>>, @large + 1), 1, @large)
end
