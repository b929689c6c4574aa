defmodule EXLA.MemoryTest do
  use EXLA.Case, async: true

  @size 4 * 1024 * 1024

  defp with_large_heap(fun) do
    {_pid, monitor} = :erlang.spawn_opt(fun, [:monitor, min_heap_size: 2_000_000])
    assert_receive {:DOWN, ^monitor, _, _, :normal}, 60_000
  end

  defp zeros(client, size), do: place_bytes(<<0::size(size * 8)>>, client)

  test "a process with a large heap keeps a few results, not a hundred" do
    client = private_client()
    increment = compile([u8({@size})], &HLO.add(&1, 1), client: client)

    with_large_heap(fn ->
      last =
        Enum.reduce(1..100, [[zeros(client, @size)]], fn _, x -> Executable.run(increment, x) end)

      <<100>> = DeviceBuffer.read(hd(hd(last)), 1)
    end)

    assert Client.get_memory_statistics(client).peak <= 6 * @size
  end

  @tag :host_io
  test "the state that a loop has let go of is gone while its next step runs" do
    {client, test} = {private_client(), self()}
    step = fn x -> HLO.callback(:look, [], []) ++ [HLO.add(x, 1)] end
    increment = compile([u8({@size})], step, client: client)

    look = fn [] ->
      eventually(fn -> assert Client.get_memory_statistics(client).allocated == @size end)
      send(test, :one_state)
    end

    loop = fn ->
      Process.put(:state, [[zeros(client, @size)]])

      Enum.each(1..3, fn _step ->
        Process.put(
          :state,
          Executable.run(increment, Process.get(:state), callbacks: [look: look])
        )
      end)
    end

    Task.await(Task.async(loop), 60_000)
    for _step <- 1..3, do: assert_received(:one_state)
  end

  @tag :host
  test "binaries that point into the buffers of another process count too" do
    client = private_client()

    with_large_heap(fn ->
      for _ <- 1..50 do
        buffer = Task.await(Task.async(fn -> zeros(client, @size) end))
        @size = byte_size(DeviceBuffer.read(buffer))
        DeviceBuffer.deallocate(buffer)
      end

      eventually(fn -> assert elem(EXLA.NIF.client_handle_counts(client.ref), 0) <= 4 end)
    end)
  end

  test "when memory runs out, the garbage of every process is collected and it is tried again" do
    {client, test} = {private_client(memory_limit: 100_000), self()}
    fill = compile([], fn -> HLO.iota(u8({60_000}), 0) end, client: client)

    for allocate <- [
          fn -> zeros(client, 60_000) end,
          fn -> hd(hd(Executable.run(fill, [[]]))) end
        ] do
      hoard = fn ->
        send(test, zeros(client, 60_000).typespec)
        Process.sleep(:infinity)
      end

      idle = :erlang.spawn_opt(hoard, min_heap_size: 100_000)
      assert_receive %Typespec{}
      assert Client.get_memory_statistics(client).allocated == 60_000
      assert DeviceBuffer.deallocate(allocate.()) == :ok
      kill(idle)
    end
  end

  test "out of memory gives the size asked for and what is in use" do
    client = private_client(memory_limit: 1000)
    held = zeros(client, 600)
    same = compile([u8({600})], &HLO.add(&1, 1), client: client)

    for allocate <- [
          fn -> zeros(client, 600) end,
          fn -> DeviceBuffer.copy_to_device(held, client, 0) end,
          fn -> Executable.run(same, [[held]]) end,
          fn -> Executable.await(Executable.run_async(same, [[held]])) end
        ],
        do:
          assert_raise(
            RuntimeError,
            ~r/^out of memory: 600 bytes were asked for, .* has 600 in use/,
            allocate
          )

    in_place = compile([u8({600})], &HLO.add(&1, 1), client: client, donate: [{0, 0}])
    assert only(Executable.run(in_place, [[held]])) == 1
  end

  @tag :cpu
  test "so does an allocation that the system refuses" do
    for fun <- [
          fn -> HLO.iota(f32({2 ** 45}), 0) end,
          fn -> HLO.constant(1, {:f, 32}, {2 ** 45}) end
        ] do
      assert_raise RuntimeError, ~r/^out of memory: #{2 ** 47} bytes were asked for/, fn ->
        Executable.run(compile([], fun), [[]])
      end
    end
  end

  @tag :host
  test "distinct programs beyond the cache's size leave no executables or mappings behind" do
    code = """
    import EXLA.Case
    require ExUnit.Assertions
    Application.put_env(:exla, :cache_size, 16)
    dump = EXLA.Executable.dump(compile([f32({9})], &EXLA.StableHLO.add(&1, &1)))

    for round <- 1..2 do
      for n <- 1..1500, do: EXLA.Cache.fetch({round, n}, fn -> EXLA.Executable.load(target(), dump) end) && nil
      :erlang.garbage_collect()
      eventually(fn -> ExUnit.Assertions.assert(elem(EXLA.NIF.client_handle_counts(target().ref), 1) <= 16) end)
      IO.puts(length(String.split(File.read!("/proc/self/maps"), "\\n")))
    end
    """

    assert {output, 0} = in_new_vm(code)
    [first, second] = output |> String.split() |> Enum.map(&String.to_integer/1)
    assert second < first + 200
  end
end
