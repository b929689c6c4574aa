defmodule EXLA.PreflightTest do
  use EXLA.Case, async: true

  @moduletag :host
  @moduletag :tmp_dir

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
end
