defmodule Bench.Concurrency do
  @moduledoc "The rows for callbacks, feeds and lanes."

  import Bench.Table, only: [timed: 1]

  alias Bench.Jax
  alias EXLA.{BinaryBuffer, Client, Executable, Typespec}
  alias EXLA.StableHLO, as: HLO

  @rounds 100
  @megabyte Typespec.tensor({:u, 8}, {1_000_000})
  @one BinaryBuffer.from_binary(<<1.0::float-32-native>>, Typespec.tensor({:f, 32}, {}))

  @spec rows() :: [Bench.Table.row()]
  def rows do
    [
      {"callback round trip, #{@rounds} in a loop, against `pure_callback`", {:ratio, 0.5},
       &callback(&1, @rounds)},
      {"a run with one callback, against `pure_callback`", {:ratio, 1.0}, &callback(&1, 1)},
      {"infeed of 1 MB", {:seconds, 1.0e-3}, &infeed/1},
      {"outfeed of 1 MB", {:seconds, 1.0e-3}, &outfeed/1},
      {"time per 1 ms run from two processes, against one", {:ratio, 0.625}, &two_processes/1}
    ]
  end

  defp callback(jax, rounds) do
    executable = loop(rounds, &HLO.callback(:same, [&1], [&1.typespec]))
    run = fn -> Executable.run(executable, [[@one]], callbacks: [same: & &1]) end

    {each(timed(run), rounds),
     each(Jax.side(jax, "callbacks", [@one], hd(run.()), %{rounds: rounds}), rounds)}
  end

  defp infeed(_jax) do
    executable = loop(@rounds, fn x -> HLO.infeed([@megabyte]) && [x] end)
    blocks = for byte <- 1..@rounds, do: [{:binary.copy(<<byte>>, 1_000_000), @megabyte}]
    feeding(executable, fn -> Enum.each(blocks, &Client.to_infeed(executable.client, 0, &1)) end)
  end

  defp outfeed(_jax) do
    executable =
      loop(
        @rounds,
        &(HLO.outfeed([&1 |> HLO.convert({:u, 8}) |> HLO.broadcast(@megabyte.shape)]) ++ [&1])
      )

    feeding(executable, fn ->
      for _ <- 1..@rounds do
        Client.from_outfeed(executable.client, 0, [@megabyte], self(), :block)
        receive do: ({:block, data} -> 1 = :binary.last(data))
      end
    end)
  end

  defp feeding(executable, transfer) do
    run = fn ->
      executable
      |> Executable.run_async([[@one]])
      |> tap(fn _ -> transfer.() end)
      |> Executable.await()
    end

    {each(timed(run), @rounds), nil}
  end

  defp two_processes(_jax) do
    run = cosines(round(1.0e-3 / cosines(1_000_000).(5) * 1_000_000))

    pair =
      &(1..2
        |> Task.async_stream(fn _ -> run.(&1) end, max_concurrency: 2)
        |> Enum.max()
        |> elem(1))

    {each(pair, 2), run}
  end

  defp cosines(count) do
    executable = loop(count, &[HLO.cosine(&1)])
    timed(fn -> Executable.run(executable, [[@one]]) end)
  end

  # For a side that does the timed thing `count` times in each of its repetitions.
  defp each(side, count), do: &(side.(ceil(&1 / count)) / count)

  defp loop(rounds, body) do
    program =
      HLO.program([@one.typespec], fn [x] ->
        [HLO.constant(0, {:s, 32}), x]
        |> HLO.while(&HLO.compare(hd(&1), :lt, rounds), fn [i, x] ->
          [HLO.add(i, 1) | body.(x)]
        end)
        |> tl()
      end)

    Executable.compile(Client.fetch!(:host), program)
  end
end
