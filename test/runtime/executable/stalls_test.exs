defmodule EXLA.StallsTest do
  # Each test holds up a process for good, so a call that waited for it would never return.
  use EXLA.Case, async: true

  @moduletag :tmp_dir

  @tag :host
  test "compilations that wait for their compilers leave the VM its file I/O", %{tmp_dir: dir} do
    code = """
    import EXLA.Case
    require ExUnit.Assertions
    compilers = fn -> String.split(elem(System.cmd("pgrep", ["-P", System.pid(), "-x", "exla_compiler"]), 0)) end
    compile([], fn -> EXLA.StableHLO.iota(u8({3}), 0) end, disk_cache: false)
    [compiler] = compilers.()
    {"", 0} = System.shell("kill -STOP " <> compiler)

    task = Task.async(fn -> compile([], fn -> EXLA.StableHLO.iota(u8({4}), 0) end, disk_cache: false) end)
    await_blocked(task.pid, EXLA.NIF)
    File.write!(#{inspect(Path.join(dir, "file"))}, "written")
    IO.write(File.read!(#{inspect(Path.join(dir, "file"))}))

    {"", 0} = System.shell("kill -CONT " <> compiler)
    %EXLA.Executable{} = Task.await(task, :infinity)
    """

    assert in_new_vm(code, erl: "+SDio 1") == {"written", 0}
  end

  test "more compilations than go on at once all get their turn" do
    constant =
      &only(
        Executable.run(compile([], fn -> HLO.constant(&1, {:s, 32}) end, disk_cache: false), [[]])
      )

    results = Task.async_stream(1..24, constant, max_concurrency: 24, timeout: :infinity)
    assert Enum.map(results, &elem(&1, 1)) == Enum.to_list(1..24)
  end

  test "memory is found, or refused, while another process is stuck in a read", %{tmp_dir: dir} do
    pipe = Path.join(dir, "pipe")
    {"", 0} = System.cmd("mkfifo", [pipe])
    reader = spawn(fn -> :file.open(pipe, [:read, :raw]) end)
    on_exit(fn -> System.cmd("timeout", ["5", "cp", "/dev/null", pipe]) end)

    eventually(fn ->
      assert {_key, {:prim_file, :open_nif, 2}} = Process.info(reader, :current_function)
    end)

    client = private_client(memory_limit: 100_000)
    fill = fn -> place_bytes(<<0::size(60_000 * 8)>>, client) end
    for _ <- 1..20, do: fill.() && :dropped

    test = self()

    idle =
      :erlang.spawn_opt(fn -> send(test, fill.().typespec) && Process.sleep(:infinity) end,
        min_heap_size: 100_000
      )

    assert_receive %Typespec{}
    held = fill.()
    assert_raise RuntimeError, ~r/^out of memory/, fill
    assert DeviceBuffer.deallocate(held) == :ok
    assert Process.info(self(), :messages) == {:messages, []}
    kill(idle)
  end
end
