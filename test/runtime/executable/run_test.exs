defmodule EXLA.RunTest do
  use EXLA.Case, async: true

  @moduletag :host_io

  setup context, do: %{client: stopped_on_exit(private_client(context[:options] || []))}

  defp doubling(client, opts \\ []),
    do: compile([u8({50_000})], &HLO.add(&1, &1), [client: client] ++ opts)

  defp ones(client), do: place_bytes(:binary.copy(<<1>>, 50_000), client)

  test "completion is a message, and the results can be collected later, once", %{client: client} do
    %{ref: ref} = run = Executable.run_async(doubling(client), [[ones(client)]])
    assert_receive {^ref, :done}
    assert only(Executable.await(run, 0)) == 2
    assert_raise ArgumentError, ~r/awaited already/, fn -> Executable.await(run) end
  end

  test "await/2 leaves no message, and is for the owner alone", %{client: client} do
    {doubling, input} = {doubling(client), ones(client)}
    for _ <- 1..200, do: doubling |> Executable.run_async([[input]]) |> Executable.await()
    refute_received _

    run = Executable.run_async(doubling, [[input]])

    Task.await(
      Task.async(fn ->
        assert_raise ArgumentError, ~r/started it/, fn -> Executable.await(run) end
      end)
    )

    assert_raise ArgumentError, ~r/a timeout/, fn -> Executable.await(run, -1) end

    assert_raise ArgumentError, ~r/takes 1 argument/, fn ->
      Executable.run_async(doubling, [[]])
    end
  end

  test "a run that is dropped still happens, and its results are freed", %{client: client} do
    program = compile([], fn -> tap(HLO.infeed([u8({})]), &HLO.outfeed/1) end, client: client)
    ref = Executable.run_async(program, [[]]).ref
    :erlang.garbage_collect()
    feed(client, 3)
    assert drain(client, [u8({})]) == [<<3>>]
    assert_receive {^ref, :done}
    eventually(fn -> assert Client.live_buffers(client) == [] end)
    assert Client.get_memory_statistics(client).peak == 1
  end

  test "programs that wait on the host block no other", %{client: client} do
    echo = echo(client)
    waiting = for _ <- 1..8, do: Executable.run_async(echo, [[]])
    assert only(Executable.run(doubling(client), [[ones(client)]])) == 2

    assert only(Executable.run(relay(client), [[buffer([4], u8({}))]], callbacks: [call: & &1])) ==
             4

    for byte <- 1..8, do: feed(client, byte)
    assert Enum.sort(Enum.map(waiting, &only(Executable.await(&1)))) == Enum.to_list(1..8)
  end

  test "buffers of every kind pass between lanes, and are donated there", %{client: client} do
    for typespec <- [u8({0}), u8({3}), Typespec.tensor({:u, 4}, {3}), u8({99_999})] do
      numbers = Enum.take(Stream.cycle(1..3), Tuple.product(typespec.shape))

      double =
        &compile([typespec], fn x -> &1.() && HLO.add(x, x) end, client: client, donate: [{0, 0}])

      input = place(numbers, typespec, client)
      [once] = Executable.run(double.(fn -> HLO.outfeed([]) end), [[input]])
      [[twice]] = Executable.run(double.(fn -> [] end), [once])
      assert values(twice) == Enum.map(numbers, &(4 * &1))
      assert DeviceBuffer.deleted?(input)
    end
  end

  test "a cancelled run raises, and takes no more data", %{client: client} do
    echo = echo(client)
    run = Executable.run_async(echo, [[]])

    assert_raise RuntimeError, ~r/did not finish within 20 ms/, fn ->
      Executable.await(run, 20)
    end

    assert Task.await(Task.async(fn -> Executable.cancel(run) end)) == :ok
    feed(client, 5)
    assert_raise RuntimeError, ~r/CANCELLED/, fn -> Executable.await(run) end

    %{ref: ref} = run = Executable.run_async(echo, [[]])
    assert_receive {^ref, :done}
    Executable.cancel(run)
    assert only(Executable.await(run)) == 5
    refute_received _
  end

  @tag options: [lanes: 1]
  test "a run that is cancelled in the queue never starts, and donates nothing", %{client: client} do
    first = Executable.run_async(echo(client), [[]])

    donating =
      compile([u8({})], &(HLO.outfeed([]) && HLO.add(&1, 1)), client: client, donate: [{0, 0}])

    input = place([1], u8({}), client)
    queued = tap(Executable.run_async(donating, [[input]]), &Executable.cancel/1)
    assert_raise RuntimeError, ~r/CANCELLED/, fn -> Executable.await(queued) end
    feed(client, 0)
    Executable.await(first)
    assert only(Executable.run(donating, [[input]])) == 2
  end

  test "a caller that exits ends its run, and frees what that held", %{client: client} do
    program = compile([u8({50_000})], &HLO.add(&1, hd(HLO.infeed([u8({})]))), client: client)
    caller = spawn(fn -> Executable.run(program, [[ones(client)]]) end)
    await_blocked(caller, Executable.Run)
    assert {buffers, 1} = EXLA.NIF.client_handle_counts(client.ref)
    assert buffers > 0
    kill(caller)
    eventually(fn -> assert {0, _executables} = EXLA.NIF.client_handle_counts(client.ref) end)
  end

  @tag options: [max_inflight: 2]
  test ":max_inflight holds a caller back until there is room", %{client: client} do
    {test, echo} = {self(), echo(client)}
    [first, second] = for _ <- 1..2, do: Executable.run_async(echo, [[]])

    start = fn -> tap(Executable.run_async(echo, [[]]), fn _ -> send(test, :admitted) end) end
    doomed = tap(spawn(start), &await_blocked(&1, Executable.Run))

    third =
      tap(
        Task.async(fn -> only(Executable.await(start.())) end),
        &await_blocked(&1.pid, Executable.Run)
      )

    kill(doomed)
    refute_receive :admitted, 50

    Executable.cancel(first)
    assert_receive :admitted
    for _ <- 1..2, do: feed(client, 6)
    assert {Task.await(third), only(Executable.await(second))} == {6, 6}
  end

  @tag options: [max_inflight: 1]
  @tag :nesting
  test ":max_inflight does not hold back a callback's own run", %{client: client} do
    relay = relay(client)
    nested = &hd(Executable.run(relay, [&1], callbacks: [call: fn same -> same end]))
    assert only(Executable.run(relay, [[buffer([8], u8({}))]], callbacks: [call: nested])) == 8
  end

  test "a run takes and returns many buffers", %{client: client} do
    wide = Executable.compile(client, HLO.program(List.duplicate(s32({}), 600), &Enum.reverse/1))
    [outputs] = Executable.run(wide, [for(n <- 1..600, do: buffer([n], s32({})))])
    assert Enum.flat_map(outputs, &values/1) == Enum.to_list(600..1//-1)
  end
end
