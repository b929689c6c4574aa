# A million mixed calls from 100 processes, while others kill them and deallocate their buffers.
# Meanwhile endless loops are abandoned, and the compiler's process is killed.
# It fails if memory, threads or descriptors grow, if memory is not given back afterwards, or if
# a call gives a wrong result.
#
#     bin/mix run bench/soak.exs [calls]

Code.require_file("support/usage.exs", __DIR__)

defmodule Bench.Soak do
  @moduledoc false

  alias Bench.Usage
  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, Pointer, Typespec}
  alias EXLA.StableHLO, as: HLO

  @workers 100
  @phases 10
  # In MiB.
  @slack 20
  @small Typespec.tensor({:u, 8}, {16})
  @large Typespec.tensor({:u, 8}, {100_000})
  @mix [small: 40, large: 15, shared: 12, deallocate: 4, replace: 8, cancel: 5, callback: 5] ++
         [copy: 5, replicas: 3, pointer: 2, bad: 1]
  @actions for {action, weight} <- @mix, _ <- 1..weight, do: action

  @spec main(pos_integer()) :: :ok
  def main(calls) do
    Application.put_env(:exla, :clients, soak: [device_count: 2])
    :ets.new(:shared, [:public, :named_table])
    state = programs(Client.fetch!(:soak))
    # Of high priority, so that it waits only for whoever holds a scheduler.
    timer = Process.spawn(fn -> tick([]) end, [:link, priority: :high])

    start = Usage.now().resident

    IO.puts(
      "| Calls | Kills | Loops abandoned, and compilers killed | Resident | Threads | Descriptors | Delay of a 1 ms timer: 99% | Worst |"
    )

    IO.puts("|--:|--:|--:|--:|--:|--:|--:|--:|")

    samples =
      for phase <- 1..@phases do
        saboteur = Task.async(fn -> sabotage(state, 0) end)
        kills = phase(state, div(calls, @phases))
        send(saboteur.pid, :stop)
        sabotages = Task.await(saboteur, :infinity)
        send(timer, {:report, self()})
        delays = receive do: ({:delays, delays} -> Enum.sort(delays))

        [usual, worst] =
          for q <- [0.99, 1], do: Enum.at(delays, round(q * (length(delays) - 1))) / 1000

        %{resident: resident, threads: threads, descriptors: descriptors} = usage = Usage.now()

        IO.puts(
          "| #{div(calls, @phases) * phase} | #{kills} | #{sabotages} | #{resident} MiB | #{threads} | #{descriptors} | #{usual} ms | #{worst} ms |"
        )

        usage
      end

    # Lanes start their threads as they are first needed.
    {warm, last} = {Enum.at(samples, 2), List.last(samples)}

    # What is free goes back every few seconds, so a single sample may catch a peak.
    [early, late] =
      for three <- [Enum.slice(samples, 2, 3), Enum.take(samples, -3)],
          do: Enum.min(for sample <- three, do: sample.resident)

    if late > early + @slack or last.threads > warm.threads + 2 or
         last.descriptors > warm.descriptors,
       do: raise("usage grew from #{inspect(warm)} to #{inspect(last)}")

    :ets.delete(:shared)
    :erlang.garbage_collect()
    Process.sleep(5000)
    idle = Usage.now().resident
    IO.puts("\nResident at the start: #{start} MiB. Five seconds after the end: #{idle} MiB")
    if idle > start + @slack, do: raise("memory was not given back")
    :ok
  end

  defp programs(client) do
    compile = &Executable.compile(client, HLO.program([&1], &2), &3)

    positive? = &HLO.compare(hd(&1), :gt, 0)
    loop = fn [] -> HLO.while([HLO.constant(1, {:f, 32})], positive?, &[HLO.cosine(hd(&1))]) end

    %{
      client: client,
      endless: Executable.compile(client, HLO.program([], loop, platform: :host)),
      small: compile.(@small, &HLO.add(hd(&1), 1), []),
      large: compile.(@large, &HLO.add(hd(&1), 1), []),
      callback: compile.(@small, &HLO.callback(:same, &1, [@small]), []),
      replicas: compile.(@small, &HLO.all_reduce(hd(&1), 2), num_replicas: 2)
    }
  end

  defp sabotage(state, count) do
    caller = spawn(fn -> Executable.run(state.endless, [[]]) end)

    victim =
      Task.async(fn -> allowing("may have been killed", fn -> compile_and_run(state) end) end)

    Process.sleep(:rand.uniform(30))
    Process.exit(caller, :kill)
    System.shell("pkill -KILL -P #{System.pid()} -x exla_compiler")
    Task.await(victim, :infinity)
    compile_and_run(state)

    receive do
      :stop -> count + 1
    after
      200 -> sabotage(state, count + 1)
    end
  end

  defp compile_and_run(state) do
    program = HLO.program([@small], &HLO.multiply(hd(&1), 3))
    executable = Executable.compile(state.client, program, disk_cache: false)
    expect(Executable.run(executable, [[filled(2, @small)]]), 6)
  end

  defp phase(state, calls) do
    left = :atomics.new(1, [])
    :atomics.put(left, 1, calls)
    start = fn -> elem(spawn_monitor(fn -> work(state, left) end), 0) end
    supervise(for(_ <- 1..@workers, do: start.()), start, 0)
  end

  defp supervise([], _start, kills), do: kills

  defp supervise(workers, start, kills) do
    receive do
      {:DOWN, _, _, pid, :normal} -> supervise(workers -- [pid], start, kills)
      {:DOWN, _, _, pid, :killed} -> supervise([start.() | workers -- [pid]], start, kills + 1)
      {:DOWN, _, _, _pid, reason} -> exit(reason)
    after
      5 -> Process.exit(Enum.random(workers), :kill) && supervise(workers, start, kills)
    end
  end

  defp work(state, left) do
    if :atomics.sub_get(left, 1, 1) >= 0 do
      act(Enum.random(@actions), :rand.uniform(100), state)
      work(state, left)
    end
  end

  defp act(:small, n, state),
    do: expect(Executable.run(state.small, [[filled(n, @small)]]), n + 1)

  defp act(:large, n, state), do: expect(Executable.run(state.large, [[place(n, state)]]), n + 1)

  defp act(:copy, n, state),
    do: expect([[DeviceBuffer.copy_to_device(place(n, state), state.client, 1)]], n)

  defp act(:replace, n, state), do: :ets.insert(:shared, {n, place(n, state)})

  defp act(:deallocate, n, _state),
    do: for({_n, buffer} <- :ets.lookup(:shared, n), do: DeviceBuffer.deallocate(buffer))

  defp act(:shared, n, state) do
    for {_n, buffer} <- :ets.lookup(:shared, n),
        do:
          allowing("deleted or donated", fn ->
            expect(Executable.run(state.large, [[buffer]]), n + 1)
          end)
  end

  defp act(:cancel, n, state) do
    run = tap(Executable.run_async(state.large, [[filled(n, @large)]]), &Executable.cancel/1)
    allowing("cancelled", fn -> expect(Executable.await(run), n + 1) end)
  end

  defp act(:callback, n, state),
    do: expect(Executable.run(state.callback, [[filled(n, @small)]], callbacks: [same: & &1]), n)

  defp act(:replicas, n, state),
    do: expect(Executable.run(state.replicas, List.duplicate([filled(n, @small)], 2)), 2 * n)

  defp act(:pointer, n, state) do
    buffer = place(n, state)
    pointer = Pointer.from_buffer(buffer, mode: Enum.random([:local, :ipc]))
    expect([[Pointer.to_buffer(pointer, @large, state.client, 0)]], n)
    DeviceBuffer.deallocate(buffer)
  end

  defp act(:bad, n, state),
    do:
      :refused =
        allowing("expected argument 0", fn ->
          Executable.run(state.small, [[filled(n, @large)]])
        end)

  defp filled(n, typespec),
    do: BinaryBuffer.from_binary(:binary.copy(<<n>>, Typespec.bytes(typespec)), typespec)

  defp place(n, state),
    do: DeviceBuffer.place_on_device(filled(n, @large).data, @large, state.client, 0)

  defp expect([[buffer] | _], n), do: ^n = :binary.last(DeviceBuffer.read(buffer))

  defp allowing(message, fun) do
    fun.()
  rescue
    error ->
      if Exception.message(error) =~ message, do: :refused, else: reraise(error, __STACKTRACE__)
  end

  defp tick(delays) do
    start = System.monotonic_time(:microsecond)

    receive do
      {:report, pid} -> send(pid, {:delays, delays}) && tick([])
    after
      1 -> tick([System.monotonic_time(:microsecond) - start - 1000 | delays])
    end
  end
end

Bench.Soak.main(String.to_integer(List.first(System.argv(), "1000000")))
