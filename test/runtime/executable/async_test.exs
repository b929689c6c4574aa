defmodule EXLA.AsyncTest do
  use EXLA.Case, async: true

  @count s32({})

  defp client(options \\ []), do: stopped_on_exit(private_client([async: true] ++ options))

  # Adds 1 to each of 5,000 bytes, after as many steps of a loop as it is told.
  defp increment(client, opts \\ []) do
    fun = fn x, steps ->
      [idle] = repeat(steps, [HLO.constant(1, {:f, 32})], &[HLO.cosine(hd(&1))])
      HLO.add(x, HLO.convert(HLO.compare(idle, :gt, 0), {:u, 8}))
    end

    executable =
      compile([u8({5000}), @count], fun, [client: client, platform: client.platform] ++ opts)

    &hd(hd(Executable.run(executable, [[&1, buffer([&2], @count)]])))
  end

  # About a second's worth. A GPU takes each step apart.
  defp long, do: if(target().plugin.cpu?, do: 40_000_000, else: 50_000)

  defp bytes(byte), do: :binary.copy(<<byte>>, 5000)
  defp allocated(client), do: Client.get_memory_statistics(client).allocated

  test "a run returns before it is over, and so do those that take its results" do
    client = client()
    increment = increment(client)
    first = increment.(place_bytes(bytes(0), client), long())
    last = Enum.reduce(1..9, first, fn _n, x -> increment.(x, 1) end)
    other = place_bytes(bytes(7), client)

    assert DeviceBuffer.read(other) == bytes(7)
    refute DeviceBuffer.ready?(first) or DeviceBuffer.ready?(last)
    assert_raise RuntimeError, ~r/not ready within 5 ms/, fn -> DeviceBuffer.await(last, 5) end
    assert DeviceBuffer.await(last, 200_000) == last
    assert DeviceBuffer.ready?(first) and DeviceBuffer.read(last) == bytes(10)
    refute_received _
  end

  test "by default a run returns when it is over" do
    client = private_client()
    assert DeviceBuffer.ready?(increment(client).(place_bytes(bytes(0), client), div(long(), 10)))
  end

  test "all that needs the contents waits for them" do
    client = client()
    {increment, zeros} = {increment(client), place_bytes(bytes(0), client)}
    negate = compile([u8({5000})], &HLO.negate(HLO.negate(&1)), client: client)

    for use <- [
          & &1,
          &DeviceBuffer.copy_to_device(&1, target(), 0),
          &DeviceBuffer.copy_to_memory_space(&1, "pinned_host"),
          &EXLA.Pointer.to_buffer(
            EXLA.Pointer.from_buffer(EXLA.Test.Cluster.kept(&1)),
            &1.typespec,
            client,
            0
          ),
          &hd(hd(Executable.await(Executable.run_async(negate, [[&1]]))))
        ],
        do: assert(DeviceBuffer.read(use.(increment.(zeros, div(long(), 20)))) == bytes(1))
  end

  @tag :host
  test "so does an operation that is not compiled" do
    client = client()
    one = increment(client).(place_bytes(bytes(0), client), div(long(), 10))

    assert DeviceBuffer.read(EXLA.Direct.run(:add, one.typespec, [one, one], {client, 0})) ==
             bytes(2)
  end

  @tag :host_io
  test "a run with callbacks is waited for, and they get finished arguments" do
    {client, test} = {client(), self()}
    hook = compile([u8({5000})], &(HLO.callback(:got, [&1], []) ++ [&1]), client: client)
    one = increment(client).(place_bytes(bytes(0), client), div(long(), 10))
    Executable.run(hook, [[one]], callbacks: [got: &send(test, hd(&1).data)])
    assert_received data
    assert data == bytes(1)
  end

  @tag :host_io
  test "a callback that waits for a buffer gets it, or is told why not" do
    client = client()
    {increment, zeros} = {increment(client), place_bytes(bytes(0), client)}
    call = fn _operands -> [buffer([hd(values(increment.(zeros, long())))], u8({}))] end

    run = fn ->
      only(Executable.run(relay(client), [[buffer([0], u8({}))]], callbacks: [call: call]))
    end

    if client.platform == :pjrt_plugin,
      do: assert_raise(RuntimeError, ~r/one program at a time/, run),
      else: assert(run.() == 1)
  end

  test "an argument may be freed or donated while runs still need it" do
    client = client()
    {increment, in_place} = {increment(client), increment(client, donate: [{0, 0}])}
    one = increment.(place_bytes(bytes(0), client), div(long(), 4))
    two = increment.(one, 1)
    three = increment.(two, div(long(), 4))
    chain = Enum.reduce(1..20, in_place.(two, 1), fn _n, x -> in_place.(x, 1) end)

    assert DeviceBuffer.deallocate(one) == :ok and DeviceBuffer.deleted?(two)
    assert {DeviceBuffer.read(chain), DeviceBuffer.read(three)} == {bytes(23), bytes(3)}
  end

  test "results count from the start, and the limit refuses them at once" do
    client = client(memory_limit: 12_000)
    {increment, zeros} = {increment(client), place_bytes(bytes(0), client)}
    one = increment.(zeros, div(long(), 4))
    assert allocated(client) == 10_000
    assert_raise RuntimeError, ~r/memory_limit/, fn -> increment.(one, 1) end
    two = increment(client, donate: [{0, 0}]).(one, 1)
    assert {DeviceBuffer.read(two), allocated(client)} == {bytes(2), 10_000}
    assert DeviceBuffer.read(zeros) == bytes(0)
  end

  test "a caller is never more than :max_inflight runs ahead" do
    client = client(max_inflight: 2)
    increment = increment(client)
    first = increment.(place_bytes(bytes(0), client), div(long(), 4))
    last = first |> increment.(1) |> increment.(1) |> increment.(1)
    assert DeviceBuffer.ready?(first) and DeviceBuffer.read(last) == bytes(4)
  end

  test "results outlive the process that ran the program" do
    client = client()
    task = Task.async(fn -> increment(client).(place_bytes(bytes(0), client), div(long(), 4)) end)
    assert DeviceBuffer.read(Task.await(task, :infinity)) == bytes(1)
  end

  @tag :host
  test "a run whose results are all gone is cancelled, and their waiters are told" do
    client = client(max_inflight: 1)

    forever =
      &hd(HLO.while([&1], fn [x] -> HLO.compare(x, :gt, -2) end, fn [x] -> [HLO.cosine(x)] end))

    endless = compile([f32({})], forever, client: client, platform: :host)
    start = fn -> hd(hd(Executable.run(endless, [[buffer([1], f32({}))]]))) end

    Task.await(Task.async(fn -> start.() && :dropped end))
    result = start.()

    waiter =
      Task.async(fn ->
        assert_raise RuntimeError, ~r/deleted/, fn -> DeviceBuffer.read(result) end
      end)

    await_blocked(waiter.pid, EXLA.Pending)
    DeviceBuffer.deallocate(result)
    Task.await(waiter)

    result = start.()
    Client.stop(client)
    assert_raise RuntimeError, ~r/stopped/, fn -> DeviceBuffer.await(result) end
  end

  @tag :devices
  test "a program on several devices takes and gives unfinished buffers" do
    client = client(device_count: 2)
    sum = compile([u8({5000})], &HLO.all_reduce(&1, 2), client: client, num_replicas: 2)
    one = increment(client).(place_bytes(bytes(0), client), div(long(), 10))
    inputs = [[one], [DeviceBuffer.place_on_device(bytes(2), one.typespec, client, 1)]]
    outputs = Enum.reduce(1..3, inputs, fn _n, inputs -> Executable.run(sum, inputs) end)

    assert for([x] <- outputs, do: {x.device_id, DeviceBuffer.read(x)}) == [
             {0, bytes(12)},
             {1, bytes(12)}
           ]
  end

  describe "a failure" do
    defp assert_surfaces(client, fun, reason) do
      {increment, doomed} = {increment(client), compile([u8({5000})], fun, client: client)}
      one = increment.(place_bytes(bytes(0), client), div(long(), 10))
      [[failed]] = Executable.run(%{doomed | name: "the doomed one"}, [[one]])
      later = failed |> increment.(1) |> increment.(1)

      for use <- [
            &DeviceBuffer.read/1,
            &DeviceBuffer.await/1,
            &DeviceBuffer.copy_to_device(&1, client, 0)
          ],
          buffer <- [later, failed] do
        error = assert_raise RuntimeError, fn -> use.(buffer) end
        assert error.message =~ "run 2 of #{inspect(self())}, which was of the doomed one, failed"
        assert error.message =~ reason
      end

      assert DeviceBuffer.ready?(later)
      assert DeviceBuffer.read(increment.(one, 1)) == bytes(2)
    end

    defp wasteful(x, rows) do
      [wide] = HLO.optimization_barrier([HLO.broadcast(x, {rows, 5000})])
      HLO.sum(HLO.sort(wide, 0, &HLO.compare(&1, :lt, &2)), [0])
    end

    test "before the launch surfaces at each use, and names its run" do
      client = client(memory_limit: 100_000)
      assert_surfaces(client, &wasteful(&1, 100), "memory_limit")
    end

    @tag :cpu
    @tag :host_plugin
    test "in the plugin does too" do
      # A host client registers the kernels. This one lacks its attribute.
      Client.fetch!(:host)
      assert_surfaces(client(), &HLO.custom_call("exla_sort", [&1], [&1.typespec]), "exla_sort")
    end
  end

  test "many processes that share unfinished buffers all get the right sums" do
    client = client()
    {increment, in_place} = {increment(client), increment(client, donate: [{0, 0}])}
    shared = increment.(place_bytes(bytes(0), client), div(long(), 10))

    chain = fn seed ->
      :rand.seed(:exsss, seed)
      step = fn _n, x -> Enum.random([increment, in_place]).(x, Enum.random([0, 1, 300])) end
      DeviceBuffer.read(Enum.reduce(1..200, increment.(shared, 0), step))
    end

    assert Enum.uniq(Task.async_stream(1..8, chain, timeout: :infinity, max_concurrency: 8)) == [
             ok: bytes(202)
           ]
  end
end
