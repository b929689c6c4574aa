defmodule EXLA.StressTest do
  # Not async: it counts the processes, threads and descriptors of the whole VM.
  use EXLA.Case

  @moduletag :nesting

  @seed String.to_integer(System.get_env("EXLA_SEED", "1"))
  @size 20_000

  test "2,000 runs, with callbacks and without, leave nothing behind" do
    client = stopped_on_exit(private_client())
    {relay, sum} = {relay(client), compile([u8({@size})], &HLO.sum/1, client: client)}
    input = place_bytes(<<1::size(@size * 8)>>, client)

    round = fn ->
      assert only(Executable.run(relay, Executable.run(sum, [[input]]), callbacks: [call: & &1])) ==
               1
    end

    round.()
    before = census()
    for _ <- 1..2000, do: round.()
    assert_nothing_new(before)
  end

  test "200 processes mix runs, callbacks, feeds, cancellations and kills" do
    # The cleanup thread and XLA's compiler threads belong to no client, and stay.
    Client.stop(tap(private_client(), &programs/1))
    before = census()
    client = private_client(device_count: 2, lanes: 8, max_inflight: 20, feed_capacity: 2000)
    programs = programs(client)

    workers =
      for index <- 1..200 do
        Task.async(fn ->
          :rand.seed(:exsss, {@seed, index, 0})

          Enum.flat_map(
            1..10,
            &act(
              Enum.random(~w(compute call nest raise feed cancel kill)a),
              index * 100 + &1,
              programs
            )
          )
        end)
      end

    # Whoever gets it, each number that was fed comes out once.
    {fed, drained} = workers |> Task.await_many(:infinity) |> Enum.concat() |> Enum.unzip()
    assert fed != [] and Enum.sort(fed) == Enum.sort(drained)

    eventually(fn -> assert Client.live_buffers(client) == [] end)
    eventually(fn -> assert {0, _executables} = EXLA.NIF.client_handle_counts(client.ref) end)
    Client.stop(client)
    assert_nothing_new(before)
  end

  defp programs(client) do
    call = &HLO.callback(:call, &1, [s32({})])

    Map.new(
      [
        spread: &HLO.broadcast(&1, {@size}),
        call: &repeat(3, [&1], call),
        forever: &repeat(2_000_000_000, [&1], call),
        feed: fn _ -> HLO.outfeed(HLO.infeed([s32({})])) end
      ],
      fn {name, fun} -> {name, compile([s32({})], fun, client: client)} end
    )
    |> Map.put(:sum, compile([s32({@size})], &HLO.sum/1, client: client))
  end

  # Returns the numbers that it has fed and drained, in pairs.
  defp act(:feed, n, %{feed: %{client: client} = program}) do
    device_id = Enum.random(0..last_device(client))
    Client.to_infeed(client, device_id, [{<<n::32-native>>, s32({})}])
    started = Executable.run_async(program, [[buffer([0], s32({}))]], device_id: device_id)
    [<<drained::32-native>>] = drain(client, [s32({})], device_id)
    Executable.await(started)
    [{n, drained}]
  end

  defp act(action, n, programs) do
    device_id = Enum.random(0..last_device(programs.sum.client))
    input = [[place([n], s32({}), programs.sum.client, device_id)]]
    start = &Executable.run_async(programs[&1], &2, device_id: device_id, callbacks: [call: &3])
    run = &Executable.await(start.(&1, &2, &3))
    increment = &[buffer([only([&1]) + 1], s32({}))]

    case action do
      :compute ->
        assert only(run.(:sum, run.(:spread, input, increment), increment)) == n * @size

      :call ->
        assert only(run.(:call, input, increment)) == n + 3

      :nest ->
        assert only(run.(:call, input, &hd(run.(:call, [&1], increment)))) == n + 9

      :raise ->
        assert_raise RuntimeError, ~r/failed at #{n}/, fn ->
          run.(:call, input, fn _ -> raise "failed at #{n}" end)
        end

      :cancel ->
        started = start.(:forever, input, increment)
        Process.sleep(Enum.random(0..2))
        Executable.cancel(started)
        assert_raise RuntimeError, ~r/CANCELLED/, fn -> Executable.await(started) end

      :kill ->
        victim = spawn(fn -> run.(:forever, input, increment) end)
        Process.sleep(Enum.random(0..5))
        kill(victim)
    end

    []
  end
end
