defmodule EXLA.CompilerProcessTest do
  use EXLA.Case, async: true

  @moduletag :host
  @moduletag :tmp_dir

  # For a new VM: its compilers' process ids, and a program that takes them minutes.
  @prelude ~S"""
  import EXLA.Case
  import ExUnit.Assertions
  alias EXLA.StableHLO, as: HLO
  Application.put_env(:exla, :disk_cache, false)

  workers = fn ->
    for path <- Path.wildcard("/proc/[0-9]*/stat"),
        {:ok, stat} <- [File.read(path)],
        [pid, "(exla_compiler)", state, parent | _] <- [String.split(stat)],
        parent == System.pid() and state != "Z",
        do: pid
  end

  quick = fn -> assert only(EXLA.Executable.run(compile([], fn -> HLO.iota(u8({2}), 0) end), [[]])) == 0 end
  text = HLO.program([f32({9, 9})], fn [x] -> Enum.reduce(1..20_000, x, &HLO.tanh(HLO.dot(HLO.add(&2, &1), &2))) end)
  slow = fn -> EXLA.Executable.compile(target(), text) end
  ticks = &(File.read!("/proc/#{&1}/stat") |> String.split() |> Enum.at(13) |> String.to_integer())
  quick.()
  [worker] = workers.()

  # Earlier compilations must not count: a worker killed before it has the program is just replaced.
  occupy = fn compile ->
    idle = ticks.(worker)
    task = Task.async(compile)
    eventually(fn -> assert ticks.(worker) > idle + 10 end)
    task
  end

  signal = &({"", 0} = System.shell("kill -#{&1} #{&2}"))
  """

  defp outcome(fun) do
    fun.() && :ok
  rescue
    error in [ArgumentError, RuntimeError] -> error.message
  end

  test "a typo in XLA_FLAGS is an error, and can be mended in the same VM" do
    code = """
    try do EXLA.Client.fetch!(:host) rescue error -> IO.puts(error.message) end
    System.put_env("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    IO.inspect(EXLA.Client.fetch!(:host))
    """

    for flags <- [
          "--xla_cpu_enable_fast_maht=true",
          "--xla_cpu_enable_fast_math=perhaps",
          "nofile"
        ] do
      assert {output, 0} = in_new_vm(code, env: [{"XLA_FLAGS", flags}])
      assert output =~ ~s(XLA_FLAGS="#{flags}" would crash XLA)
      assert output =~ "#EXLA.Client<host, 2 host devices>"
    end
  end

  test "a library that crashes as a plugin is an error", %{tmp_dir: dir} do
    source = Path.join(dir, "liar.rs")
    File.write!(source, "#[unsafe(no_mangle)] extern \"C\" fn GetPjrtApi() -> usize { 8 }")
    cut = Path.join(dir, "cut.so")
    plugin = Application.app_dir(:exla, "priv/host_plugin.so")
    File.write!(cut, File.open!(plugin, [:read, :binary], &IO.binread(&1, 100_000)))

    for path <- [rust_library(source, dir), cut],
        do: assert(outcome(fn -> private_client(plugin_path: path) end) =~ "would crash XLA")
  end

  test "bytecode with an overflowing tensor is an error" do
    bytecode = File.read!("test/fixtures/overflow.mlirbc")
    assert outcome(fn -> Executable.compile(target(), bytecode) end) =~ "would crash XLA"
  end

  test "damaged bytecode and wild options give a result or an error" do
    :rand.seed(:exsss, 1)
    whole = File.read!("test/fixtures/double.mlirbc")

    damaged =
      for _ <- 1..12 do
        at = 3 + :rand.uniform(byte_size(whole) - 4)
        <<head::binary-size(^at), _byte, tail::binary>> = whole

        outcome(fn ->
          Executable.compile(target(), <<head::binary, :rand.uniform(255), tail::binary>>)
        end)
      end

    wild =
      for option <- [
            xla_cpu_parallel_codegen_split_count: -1,
            xla_cpu_prefer_vector_width: 2 ** 62,
            xla_backend_optimization_level: 99,
            xla_cpu_enable_fast_math: 3,
            xla_cpu_max_isa: 7
          ],
          do: outcome(fn -> compile([f32({9})], &HLO.add(&1, &1), xla_options: [option]) end)

    assert Enum.any?(damaged, &is_binary/1) and Enum.any?(wild, &is_binary/1)
    assert only(Executable.run(compile([u8({})], & &1), [[buffer([1], u8({}))]])) == 1
  end

  test "a text that starts as ours does and calls itself is an error" do
    text =
      HLO.program([u8({})], & &1)
      |> String.replace(
        ~s|"func.return"(%0)|,
        ~s|%9 = call @main(%0) : (tensor<ui8>) -> tensor<ui8>\n"func.return"(%9)|
      )

    assert text =~ "call @main"
    assert outcome(fn -> Executable.compile(target(), text) end) =~ "would crash XLA"
  end

  test "one process compiles program after program, and another takes its place if it is killed" do
    code = """
    for _ <- 1..3, do: quick.()
    assert workers.() == [worker]

    task = occupy.(fn -> assert_raise RuntimeError, ~r/may have been killed/, slow end)
    signal.("KILL", worker)
    Task.await(task, 60_000)
    quick.()

    [idle] = workers.()
    signal.("KILL", idle)
    eventually(fn -> assert workers.() == [] end)
    quick.()
    """

    assert in_new_vm(@prelude <> code) == {"", 0}
  end

  for {event, code} <- [
        "passes :compile_timeout": """
        Application.put_env(:exla, :compile_timeout, 200)
        assert_raise RuntimeError, ~r/DEADLINE_EXCEEDED.*:compile_timeout of 200 ms/, slow
        Application.delete_env(:exla, :compile_timeout)
        """,
        "has lost its caller": """
        Task.shutdown(occupy.(slow), :brutal_kill)
        """,
        "has lost its client": """
        task = occupy.(fn -> assert_raise RuntimeError, ~r/has been stopped/, slow end)
        EXLA.Client.stop(:host)
        Task.await(task)
        """
      ] do
    test "a compilation that #{event} is stopped" do
      ending = "eventually(fn -> assert workers.() == [] end)\nquick.()"
      assert in_new_vm(@prelude <> unquote(code) <> ending) == {"", 0}
    end
  end

  test "no compiler outlives a VM that is killed" do
    code = """
    occupy.(slow)
    quick.()
    IO.puts(Enum.join(workers.(), " "))
    Process.sleep(100)
    signal.("KILL", System.pid())
    """

    assert {output, 137} = in_new_vm(@prelude <> code)
    assert [_busy, _idle] = pids = String.split(output)

    for pid <- pids do
      eventually(fn ->
        with {:ok, stat} <- File.read("/proc/#{pid}/stat"), do: assert(stat =~ ") Z ")
      end)
    end
  end

  test "the compiler keeps none of the VM's sockets open" do
    code = """
    {:ok, listener} = :gen_tcp.listen(0, ip: :loopback)
    {:ok, port} = :inet.port(listener)
    EXLA.Case.compile([EXLA.Case.u8({})], & &1, disk_cache: false)
    :ok = :gen_tcp.close(listener)
    {:ok, _again} = :gen_tcp.listen(port, ip: :loopback)
    """

    assert in_new_vm(code) == {"", 0}
  end

  test "a compiler that runs out of memory is an error" do
    code = """
    task = occupy.(fn -> assert_raise RuntimeError, ~r/memory/, slow end)
    {"", 0} = System.cmd("prlimit", ["--pid", worker, "--data=1"])
    Task.await(task, 120_000)
    quick.()
    """

    assert in_new_vm(@prelude <> code) == {"", 0}
  end
end
