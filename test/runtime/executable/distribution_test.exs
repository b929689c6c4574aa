defmodule EXLA.DistributionTest do
  use EXLA.Case, async: true

  import EXLA.Test.Cluster

  @moduletag :host

  setup do
    [home, away] = start(2)
    %{home: home, away: away, double: on(home, do: kept(compile([u8({})], &HLO.add(&1, &1))))}
  end

  test "an executable is shipped once, and then outlives its node", %{
    home: home,
    away: away,
    double: double
  } do
    assert on(home, do: :erlang.trace_pattern({Executable, :dump, 1}, true, [:call_count])) == 1

    results =
      on away do
        run = &Executable.run(double, [[buffer([&1], u8({}))]])

        for {:ok, [[output]]} <- Task.async_stream(1..20, run),
            do: {node(output.ref), values(output)}
      end

    assert results == for(n <- 1..20, do: {away.name, [2 * n]})

    assert on(home, do: :erlang.trace_info({Executable, :dump, 1}, :call_count)) ==
             {:call_count, 1}

    assert on(away, do: Executable.fingerprint(double)) ==
             on(home, do: Executable.fingerprint(double))

    signal(home, "KILL")

    assert on(away,
             do: only(Executable.await(Executable.run_async(double, [[buffer([4], u8({}))]])))
           ) == 8
  end

  test "a node that is killed in mid-call is an error, then and afterwards", %{
    home: home,
    away: away,
    double: double
  } do
    signal(home, "STOP")
    on_exit(fn -> System.cmd("sh", ["-c", "kill -CONT #{home.os_pid} 2>/dev/null"]) end)
    run = fn -> catch_error(on(away, do: Executable.run(double, [[buffer([4], u8({}))]]))) end
    call = Task.async(run)

    eventually(fn ->
      assert on(away,
               do:
                 Enum.any?(
                   Process.list(),
                   &match?({_, {:erpc, :call, 5}}, Process.info(&1, :current_function))
                 )
             )
    end)

    signal(home, "KILL")

    for error <- [Task.await(call, :infinity), run.()],
        do: assert(error.message =~ "#{home.name}\", which holds the executable, is down")
  end

  test "what belongs to another node, or was collected there, is an error", %{
    home: home,
    away: away,
    double: double
  } do
    held = on(home, do: kept(place([1], u8({}))))

    assert_raise ArgumentError, ~r/lives on another node.*Nx.backend_transfer\/1/, fn ->
      on(away, do: Executable.run(double, [[held]]))
    end

    assert_raise RuntimeError, ~r/the client .* belongs to another VM/, fn ->
      on(away, do: place([1], u8({}), double.client))
    end

    {buffer, executable} = on(home, do: {place([1], u8({})), compile([u8({})], & &1)})
    eventually(fn -> assert on(home, do: length(Client.live_buffers(target()))) == 1 end)

    assert_raise RuntimeError, ~r/the buffer has been garbage collected/, fn ->
      on(home, do: DeviceBuffer.read(buffer))
    end

    assert_raise RuntimeError,
                 ~r/on the node .*: the executable has been garbage collected/,
                 fn ->
                   on(away, do: Executable.run(executable, [[held]]))
                 end
  end
end
