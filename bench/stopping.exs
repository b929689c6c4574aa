# What it costs that a loop can be stopped, and how soon it is.
#
#     bin/mix run bench/stopping.exs

Code.require_file("support/table.exs", __DIR__)

defmodule Bench.Stopping do
  import Bench.Table

  alias EXLA.{BinaryBuffer, Client, Executable, Typespec}
  alias EXLA.StableHLO, as: HLO

  @spec print() :: :ok
  def print do
    Application.put_env(:exla, :clients, alone: [max_inflight: 1])

    header([
      "Loop",
      "A step",
      "Against one that cannot stop (quartiles)",
      "Target",
      "Met",
      "Slowest of 20 stops"
    ])

    for {name, shape, steps, step} <- [
          {"Of a float", {}, 1_000_000, &decay/2},
          {"Of a float, with 5 steps inside each", {}, 200_000,
           &times(HLO.minimum(&2, 5), &1, fn x -> decay(x, nil) end)},
          {"Of 256 floats", {256}, 20_000, &decay/2},
          {"Of a million floats", {1_000_000}, 20, &decay/2}
        ] do
      [ours, plain] = for passes <- [[], [:stoppable_loops]], do: compile(shape, step, passes)
      run = &timed(fn -> Executable.run(&1, inputs(shape, steps)) end)
      [with_flag, without] = in_turn([run.(ours), run.(plain)])
      stop = Enum.max(for _ <- 1..20, do: seconds_to_stop(ours, inputs(shape, 2_000_000_000)))
      each = median(with_flag) / steps
      each = if each < 1.0e-6, do: "#{figure(each * 1.0e9, 1)} ns", else: duration(each)
      line([name, each] ++ ratio(with_flag, without, 1.1) ++ [duration(stop)])
    end

    :ok
  end

  defp decay(x, _count), do: x |> HLO.multiply(0.999) |> HLO.add(1)

  defp times(count, x, step) do
    [HLO.constant(0, {:s, 32}), x]
    |> HLO.while(&HLO.compare(hd(&1), :lt, count), fn [n, x] -> [HLO.add(n, 1), step.(x)] end)
    |> List.last()
  end

  defp compile(shape, step, passes) do
    typespecs = Enum.map(hd(inputs(shape, 0)), & &1.typespec)
    loop = fn [x, count] -> times(count, x, &step.(&1, count)) end

    Executable.compile(
      Client.fetch!(:alone),
      HLO.program(typespecs, loop, platform: :host, disabled_passes: passes)
    )
  end

  defp inputs(shape, steps) do
    zeros = :binary.copy(<<0::32>>, Tuple.product(shape))

    [
      [
        BinaryBuffer.from_binary(zeros, Typespec.tensor({:f, 32}, shape)),
        BinaryBuffer.from_binary(<<steps::32-native>>, Typespec.tensor({:s, 32}, {}))
      ]
    ]
  end

  # Until the client, which takes one run at a time, has finished another.
  defp seconds_to_stop(executable, [[x, _count]] = endless) do
    [[_x, none]] = inputs({}, 0)
    run = Executable.run_async(executable, endless)
    Process.sleep(20)
    timed(fn -> Executable.cancel(run) && Executable.run(executable, [[x, none]]) end).(1)
  end
end

Bench.Stopping.print()
