defmodule EXLA.CallbackTest do
  use EXLA.Case, async: true

  @moduletag :host_io

  setup do: %{client: stopped_on_exit(private_client(lanes: 4))}

  defp byte(number), do: buffer([number], u8({}))

  defp call(relay, number, fun),
    do: only(Executable.run(relay, [[byte(number)]], callbacks: [call: fun]))

  defp increment([x]), do: [byte(only([[x]]) + 1)]

  test "the program goes on with the result, also in a loop", %{client: client} do
    loop =
      compile(
        [u8({})],
        &repeat(4, [&1], fn [x] -> HLO.callback(:call, [HLO.add(x, x)], [u8({})]) end),
        client: client
      )

    assert call(loop, 3, &increment/1) == 63
  end

  test "callbacks run in program order, and only in the branch that is taken", %{client: client} do
    note = &HLO.callback(&1, [], [])

    program = fn x ->
      note.(:a)

      repeat(2, [], fn [] ->
        HLO.branch(HLO.compare(x, :gt, 0), fn -> note.(:b) end, fn -> [] end) ++ note.(:c)
      end)

      HLO.while([x], fn [x] -> note.(:d) && HLO.compare(x, :gt, 0) end, fn [x] ->
        [HLO.subtract(x, 1)]
      end)

      Enum.flat_map([:e, :f, :g], note)
    end

    {test, executable} = {self(), compile([u8({})], program, client: client)}
    callbacks = for name <- ~w(a b c d e f g)a, do: {name, fn [] -> send(test, name) end}

    for {x, expected} <- [{0, ~w(a c c d e f g)a}, {1, ~w(a b c b c d d e f g)a}] do
      Executable.run(executable, [[byte(x)]], callbacks: callbacks)
      assert for(_ <- expected, do: receive(do: (name -> name), after: (0 -> nil))) == expected
    end

    refute_received _
  end

  test "a callback has the caller's group leader, and may return a device buffer", %{
    client: client
  } do
    shout = fn _ -> IO.write("hello") && place([5], u8({}), client) end

    assert ExUnit.CaptureIO.capture_io(fn -> assert call(relay(client), 0, shout) == 5 end) ==
             "hello"
  end

  @tag :devices
  test "each replica's callback is told its device" do
    client = stopped_on_exit(private_client(device_count: 2))

    replicated =
      compile([], fn -> HLO.callback("näme \"", [], [u8({})]) end,
        client: client,
        num_replicas: 2
      )

    outputs =
      Executable.run(replicated, [[], []], callbacks: %{"näme \"" => fn [], id -> byte(id) end})

    assert Enum.map(outputs, &only([&1])) == [0, 1]
  end

  test "concurrent runs see only their own callbacks", %{client: client} do
    relay = relay(client)
    run = fn n -> call(relay, n, fn [x] -> [byte(only([[x]]) + n)] end) end
    results = Task.async_stream(1..100, run, max_concurrency: 100, timeout: :infinity)
    assert Enum.to_list(results) == for(n <- 1..100, do: {:ok, 2 * n})
  end

  @tag :nesting
  test "a callback can compute on the same device", %{client: client} do
    large = compile([u8({})], &(&1 |> HLO.broadcast({1, 5001}) |> HLO.sum()), client: client)
    assert call(relay(client), 1, &hd(Executable.run(large, [&1]))) == rem(5001, 256)
  end

  @tag :nesting
  test "callbacks nest until the lanes run out, which is an error", %{client: client} do
    relay = relay(client)
    assert nest(relay, 4, & &1.()) == 4

    in_task =
      &Task.await(Task.async(fn -> try do: &1.(), rescue: (error -> error) end), :infinity)

    for via <- [& &1.(), &with(%RuntimeError{} = error <- in_task.(&1), do: raise(error))] do
      assert_raise RuntimeError, ~r/RESOURCE_EXHAUSTED: callbacks are nested 4 deep/, fn ->
        nest(relay, 5, via)
      end
    end
  end

  test "a callback and its tasks have their callers once each, and its depth ends with it", %{
    client: client
  } do
    {test, depth} = {self(), &Executable.CallbackDepth.current/0}

    call(relay(client), 0, fn operands ->
      in_task = Task.await(Task.async(depth))
      send(test, {self(), Process.get(:"$callers"), depth.(), in_task})
      operands
    end)

    assert_received {server, [^test], 1, 1}
    assert Task.await(Task.async(fn -> Process.put(:"$callers", [server]) && depth.() end)) == 0
  end

  @tag :nesting
  test "more nesting callers than lanes all get their turn", %{client: client} do
    relay = relay(client)

    results =
      Task.async_stream(1..30, fn _ -> nest(relay, 2, & &1.()) end,
        max_concurrency: 30,
        timeout: 60_000
      )

    assert Enum.uniq(results) == [ok: 2]
  end

  defp nest(_relay, 0, _via), do: 0

  defp nest(relay, depth, via),
    do: call(relay, 0, fn _ -> byte(via.(fn -> nest(relay, depth - 1, via) end) + 1) end)

  test "every way that a callback can fail raises in the caller, and the device works", %{
    client: client
  } do
    relay = relay(client)

    for {message, fun} <- [
          {"(ArgumentError) boom", fn _ -> raise ArgumentError, "boom" end},
          {"(throw) :ball", fn _ -> throw(:ball) end},
          {"(exit) :left", fn _ -> exit(:left) end},
          {"was killed", fn _ -> Process.exit(self(), :kill) end},
          {"was killed",
           fn _ -> spawn_link(fn -> exit(:linked) end) && Process.sleep(:infinity) end},
          {"expects (u8), but was given (f32)", fn _ -> buffer([1.0], f32({})) end},
          {"expects (u8), but was given ()", fn _ -> [] end},
          {"takes 1 bytes, but the data has 2",
           fn _ -> BinaryBuffer.from_binary("ab", u8({})) end},
          {"to return buffers, got: :ok", fn _ -> :ok end}
        ] do
      assert assert_raise(RuntimeError, fn -> call(relay, 1, fun) end).message =~ message
      assert call(relay, 1, &increment/1) == 2
    end

    for callbacks <- [[], [other: & &1]] do
      assert_raise RuntimeError, ~r/no callback named "call"/, fn ->
        Executable.run(relay, [[byte(1)]], callbacks: callbacks)
      end
    end

    assert_raise ArgumentError, ~r/expected :callbacks/, fn -> call(relay, 1, :atom) end
    refute_received _
  end

  test "a callback that is stuck ends with its run", %{client: client} do
    {test, relay} = {self(), relay(client)}

    start = fn ->
      Executable.run_async(relay, [[byte(1)]], callbacks: [call: &stuck(&1, test)])
    end

    for finish <- [&send(&1, :cancel), &kill/1] do
      owner =
        spawn(fn ->
          then(
            start.(),
            &receive(do: (:cancel -> Executable.cancel(&1) && Process.sleep(:infinity)))
          )
        end)

      assert_receive {:stuck, server}
      monitor = Process.monitor(server)
      finish.(owner)
      assert_receive {:DOWN, ^monitor, _, _, :killed}
      kill(owner)
    end
  end

  defp stuck(_operands, test), do: send(test, {:stuck, self()}) && Process.sleep(:infinity)

  test "a reduction's function cannot have one" do
    assert_raise ArgumentError, ~r/cannot have feeds or callbacks/, fn ->
      compile(
        [u8({2})],
        &HLO.reduce(&1, HLO.constant(0, {:u, 8}), [0], fn a, _ ->
          HLO.callback(:a, [a], [u8({})])
        end)
      )
    end
  end

  @tag :devices
  test "a program with collectives cannot have one" do
    text = """
    func.func @main(%x: tensor<f32>) -> tensor<2xf32> {
      %y = stablehlo.custom_call @exla_host_callback(%x) {api_version = 4 : i32, backend_config = {name = "a"}}
        : (tensor<f32>) -> tensor<1xf32>
      %all = "stablehlo.all_gather"(%y) {all_gather_dim = 0, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>}
        : (tensor<1xf32>) -> tensor<2xf32>
      return %all : tensor<2xf32>
    }
    """

    client = stopped_on_exit(private_client(device_count: 2))

    assert_raise ArgumentError, ~r/collectives/, fn ->
      Executable.compile(client, text, num_replicas: 2)
    end
  end
end
