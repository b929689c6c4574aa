defmodule EXLA.DirtyTest do
  use EXLA.Case, async: true

  @moduletag :host

  # `long` takes a good part of a second, and has no loop.
  @prelude """
  import EXLA.Case
  alias EXLA.{Client, Executable}
  alias EXLA.StableHLO, as: HLO

  square = f32({512, 512})
  x = place(List.duplicate(0.0, 512 * 512), square)
  long = compile([square], &Enum.reduce(1..100, &1, fn _, x -> HLO.cosine(HLO.dot(x, x)) end))

  # A program that would take half a minute, and its argument. Equal rows would be computed once.
  endless = fn type, client ->
    typespec = EXLA.Typespec.tensor(type, {1500, 1500})
    one = if type == {:f, 32}, do: <<1.0::float-32-native>>, else: <<1::32-native>>
    eye = for row <- 0..1499, into: <<>>, do: <<0::size(32 * row), one::binary, 0::size(32 * (1499 - row))>>
    x = EXLA.DeviceBuffer.place_on_device(eye, typespec, client, 0)
    layers = if type == {:f, 32}, do: 1500, else: 200
    deep = &Enum.reduce(1..layers, &1, fn _, h -> HLO.dot(h, &1) end)
    {compile([typespec], deep, client: client, platform: :host), x}
  end

  # The milliseconds of processor time that the VM takes in 50 ms.
  load = fn -> :erlang.statistics(:runtime) && Process.sleep(50) && elem(:erlang.statistics(:runtime), 1) end
  await_work = fn -> Enum.find(Stream.repeatedly(load), &(&1 >= 3)) end

  places = fn pid ->
    Stream.repeatedly(fn -> Process.sleep(1) && Process.info(pid, :current_function) end)
    |> Stream.take_while(& &1)
  end

  dirty = {:current_function, {:exla_nif, :run_dirty, 4}}
  # On a busy machine, one run can begin and end between two looks.
  repeatedly = fn -> Enum.each(1..50, fn _ -> Executable.run(long, [[x]]) end) end
  """

  defp answer(script, flags), do: in_new_vm(@prelude <> script, erl: flags)

  test "a run that is certain to end takes a dirty scheduler, and the VM accounts for it" do
    script = """
    :erlang.system_flag(:scheduler_wall_time, true)
    {microseconds, _result} = :timer.tc(fn -> Executable.run(long, [[x]]) end)
    active = for {id, active, _total} <- :erlang.statistics(:scheduler_wall_time), id > 2, do: active
    active = :erlang.convert_time_unit(Enum.sum(active), :perf_counter, :microsecond)
    IO.write(inspect({dirty in places.(spawn(repeatedly)), active > microseconds / 2}))
    """

    assert answer(script, "+S 2:2 +SDcpu 2:2") == {"{true, true}", 0}
  end

  test "one dirty scheduler is always left to the VM" do
    script = fn on_threads ->
      """
      import ExUnit.Assertions
      {executable, x} = endless.({:f, 32}, target())
      runners = for _ <- 1..3, do: spawn(fn -> Executable.run(executable, [[x]]) end)
      count = fn state -> Enum.count(runners, &(Process.info(&1, elem(state, 0)) == state)) end

      # Each run asks on a dirty scheduler whether it may stay, and waits for a thread if not.
      eventually(fn -> assert count.({:status, :waiting}) >= #{on_threads} end)
      await_work.()
      IO.write(inspect(count.(dirty)))
      Enum.each(runners, &Process.exit(&1, :kill))
      """
    end

    assert answer(script.(3), "+S 1:1 +SDcpu 1:1") == {"0", 0}
    assert answer(script.(2), "+S 2:2 +SDcpu 2:2") == {"1", 0}
  end

  test "a caller that is killed leaves its lane free, and one whose client stops gets no result" do
    script = """
    for _ <- 1..3 do
      runner = spawn(repeatedly)
      true = dirty in places.(runner)
      Process.exit(runner, :kill)
      [[_result]] = Executable.run(long, [[x]])
    end

    task = Task.async(fn -> try do: repeatedly.(), rescue: (error -> error.message) end)
    true = dirty in places.(task.pid)
    # A run is on its dirty scheduler before it holds its arguments.
    await_work.()
    Client.stop(target())
    IO.write(Task.await(task, 60_000))
    """

    assert {"the client has been stopped" <> _, 0} = answer(script, "+S 4:4 +SDcpu 4:4")
  end

  test "a run ends when its caller is killed or its client stops, in our kernels and in XLA's" do
    script = """
    for type <- [{:f, 32}, {:s, 32}], ending <- [:kill, :stop] do
      client = private_client()
      {deep, x} = endless.(type, client)

      runner = spawn(fn -> try do: Executable.run(deep, [[x]]), rescue: (_stopped -> :ok) end)
      true = dirty in places.(runner)
      await_work.()
      if ending == :kill, do: Process.exit(runner, :kill), else: Client.stop(client)
      idle = Task.async(fn -> Enum.find(Stream.repeatedly(load), &(&1 < 3)) end)
      Task.yield(idle, 5000) || System.halt(1)
    end
    """

    assert answer(script, "+S 4:4 +SDcpu 4:4") == {"", 0}
  end

  test "a program with many small results takes none" do
    client = stopped_on_exit(private_client())

    run = fn count ->
      executable = compile([u8({})], &List.duplicate(HLO.add(&1, &1), count), client: client)
      EXLA.NIF.run_dirty(executable.ref, 0, [[{u8({}), <<3>>}]], 100)
    end

    assert run.(33) == nil
    assert [results] = run.(32)
    assert length(results) == 32
  end

  test "a program that may wait or go on for ever takes none" do
    client = stopped_on_exit(private_client())

    looping =
      compile([u8({})], &repeat(3, [&1], fn [x] -> [HLO.multiply(x, x)] end), client: client)

    for executable <- [looping, relay(client)] do
      assert EXLA.NIF.run_dirty(executable.ref, 0, [[{u8({}), <<3>>}]], 100) == nil
    end
  end
end
