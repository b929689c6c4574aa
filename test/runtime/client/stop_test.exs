defmodule EXLA.StopTest do
  use EXLA.Case, async: true

  @moduletag :host_io

  test "the VM ends during a compilation" do
    code = """
    alias EXLA.StableHLO, as: HLO
    layers = fn x -> Enum.reduce(1..300, x, fn n, x -> HLO.tanh(HLO.dot(HLO.add(x, n), x)) end) end
    for _ <- 1..2, do: spawn(fn -> for _ <- 1..99, do: EXLA.Case.compile([EXLA.Case.f32({9, 9})], layers, disk_cache: false) end)
    Process.sleep(900)
    System.halt(3)
    """

    for _ <- 1..3, do: assert(in_new_vm(code) == {"", 3})
  end

  @tag :devices
  test "stop/1 ends every run and wait" do
    client = private_client(lanes: 2, max_inflight: 3, feed_capacity: 1, device_count: 2)
    echo = echo(client)
    feed(client, 0, 1)

    waits =
      List.duplicate({Executable.Run, fn -> Executable.run(echo, [[]]) end}, 4) ++
        [
          {Client.Feeds, fn -> feed(client, 0, 1) end},
          {Client.Feeds, fn -> drain(client, [u8({})]) end}
        ]

    tasks =
      for {module, wait} <- waits do
        task = Task.async(fn -> assert_raise RuntimeError, ~r/client has been stopped/, wait end)
        tap(task, &await_blocked(&1.pid, module))
      end

    assert Client.stop(client) == :ok
    Task.await_many(tasks)
  end

  test "old handles raise, what was read stays, and the next fetch! builds a new client" do
    old = private_client()
    data = :binary.copy("ab", 50_000)
    buffer = place_bytes(data, old)
    read = DeviceBuffer.read(buffer)
    identity = &compile([buffer.typespec], fn x -> x end, client: &1)
    executable = identity.(old)
    Client.stop(old.name)

    assert {Client.live_buffers(old), Client.get_memory_statistics(old).allocated} == {[], 0}
    assert DeviceBuffer.deleted?(buffer)
    new = Client.fetch!(old.name)
    Client.stop(old)
    assert Client.fetch!(old.name) == new and new != old

    for use <- [
          fn -> DeviceBuffer.read(buffer) end,
          fn -> DeviceBuffer.copy_to_device(buffer, new, 0) end,
          fn -> Executable.run(identity.(new), [[buffer]]) end,
          fn -> Executable.run(executable, [[buffer]]) end,
          fn -> Executable.dump(executable) end,
          fn -> place_bytes("a", old) end,
          fn -> identity.(old) end,
          fn -> echo(old) end,
          fn -> feed(old, 1) end,
          fn -> Client.devices(old) end
        ] do
      assert_raise RuntimeError, ~r/client has been stopped/, use
    end

    assert [[copy]] = Executable.run(identity.(new), [[place_bytes(read, new)]])
    assert DeviceBuffer.read(copy) == data
  end

  # One run that computes for many minutes, one that waits for data, and one that keeps calling.
  @running """
  import EXLA.Case
  {client, me} = {target(), self()}
  started = fn operands -> send(me, :started) && operands end
  chatty = compile([], fn -> repeat(2_000_000_000, [], fn [] -> EXLA.StableHLO.callback(:started, [], []) end) end)

  runs = [
    EXLA.Executable.run_async(busy(client, 2_000_000_000), [[buffer([1.0], f32({}))]], callbacks: [started: started]),
    tap(EXLA.Executable.run_async(echo(client), [[]]), fn _ -> receive do: (:started -> :ok) end),
    EXLA.Executable.run_async(chatty, [[]], callbacks: [started: started])
  ]

  receive do: (:started -> :ok)
  """

  test "the application can be stopped during runs, and started again" do
    script = """
    Logger.configure(level: :warning)
    :ok = Application.stop(:exla)
    for run <- runs, do: ExUnit.Assertions.assert_raise(RuntimeError, ~r/stopped/, fn -> EXLA.Executable.await(run) end)
    :ok = Application.start(:exla)
    feed(target(), 7)
    IO.write(only(EXLA.Executable.run(echo(target()), [[]])))
    """

    assert in_new_vm(@running <> script) == {"7", 0}
  end

  # Their code is in globals of the plugin, which it makes during the first such run.
  @tag :cpu
  test "the VM halts during XLA's own matrix products" do
    script = """
    import EXLA.Case
    x = place(List.duplicate(0.0, 256 * 256), f32({256, 256}))
    long = compile([x.typespec], &repeat(1_000_000, [&1], fn [x] -> [EXLA.StableHLO.dot(x, x)] end))
    for _ <- 1..2, do: EXLA.Executable.run_async(long, [[x]])
    Process.sleep(300)
    System.halt(3)
    """

    for _ <- 1..3, do: assert(in_new_vm(script) == {"", 3})
  end

  @tag :host
  test "the VM halts while executables are being freed" do
    script = """
    import EXLA.Case
    dump = EXLA.Executable.dump(compile([f32({})], &EXLA.StableHLO.sine/1))
    spawn_monitor(fn -> length(for _ <- 1..700, do: EXLA.Executable.load(target(), dump)) end)
    receive do: ({:DOWN, _, _, _, :normal} -> System.halt(3))
    """

    for _ <- 1..4, do: assert(in_new_vm(script) == {"", 3})
  end

  for ending <- ["System.halt(3)", "System.stop(3); Process.sleep(:infinity)"] do
    test "the VM ends during runs, by #{ending}" do
      assert in_new_vm(@running <> unquote(ending)) == {"", 3}
    end
  end
end
