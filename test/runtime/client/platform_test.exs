defmodule EXLA.PlatformTest do
  use EXLA.Case, async: true

  alias Mix.Exla.Accelerator

  @moduletag :host
  @moduletag :checkout
  @moduletag :tmp_dir

  defp failure(options) do
    name = configure_client(options)
    assert_raise(RuntimeError, fn -> Client.fetch!(name) end).message
  end

  defp later_client(dir) do
    mappings = tap(Path.join(dir, "mappings"), &File.mkdir!/1)

    env = [
      {"REAL_PLUGIN", Application.app_dir(:exla, "priv/host_plugin.so")},
      {"MAPPINGS", mappings}
    ]

    plugin = rust_library("test/fixtures/later_plugin.rs", dir, env)
    private_client(platform: :pjrt_plugin, plugin_path: plugin, device_type: "abacus")
  end

  test "a missing plugin names the XLA_TARGET that installs it" do
    for {platform, target} <- [cuda: "cuda12 or cuda13", rocm: "rocm", tpu: "tpu"],
        do: assert(failure(platform: platform) =~ "set XLA_TARGET to #{target} and")
  end

  test "a later plugin computes, and says what it cannot do", %{tmp_dir: dir} do
    client = later_client(dir)
    input = place([4], u8({}), client)

    assert only(Executable.run(compile([u8({})], &HLO.add(&1, &1), client: client), [[input]])) ==
             8

    assert_raise ArgumentError, ~r/callbacks work only on the CPU and on CUDA/, fn ->
      relay(client)
    end

    assert_raise ArgumentError, ~r/:ipc pointers work only on the CPU and on CUDA/, fn ->
      EXLA.Pointer.from_buffer(input, mode: :ipc)
    end

    assert_raise RuntimeError, ~r/cannot take a buffer in chunks/, fn ->
      DeviceBuffer.from_chunks(["a"], u8({}), client, 0)
    end

    assert DeviceBuffer.read(DeviceBuffer.from_file("mix.exs", u8({4}), client, 0)) == "Code"
  end

  test "a binary is mapped for DMA until it is unmapped or collected", %{tmp_dir: dir} do
    {client, data} = {later_client(dir), :binary.copy("data", 1000)}
    mapped = fn -> Enum.map(Path.wildcard("#{dir}/mappings/*"), &File.read!/1) end
    mapping = Client.dma_map(client, data)
    assert mapped.() == [data]
    assert {Client.dma_unmap(mapping), Client.dma_unmap(mapping), mapped.()} == {:ok, :ok, []}

    Task.await(Task.async(fn -> Client.dma_map(client, data) && :dropped end))
    eventually(fn -> assert File.ls!("#{dir}/mappings") == [] end)
  end

  test "beside a run that waits for the host, XLA does not tune, and the result is not kept" do
    plugin = Application.app_dir(:exla, "priv/host_plugin.so")
    client = private_client(platform: :pjrt_plugin, plugin_path: plugin, device_type: "cpu")

    untuned? = fn ->
      EXLA.NIF.executable_untuned?(compile([u8({41})], &HLO.add(&1, 77), client: client).ref)
    end

    call = fn operands -> assert(untuned?.() and untuned?.()) && operands end

    assert only(Executable.run(relay(client), [[buffer([1], u8({}))]], callbacks: [call: call])) ==
             1

    refute untuned?.()
  end

  test "a plugin that runs one program at a time refuses one from a callback" do
    plugin = Application.app_dir(:exla, "priv/host_plugin.so")
    client = private_client(platform: :pjrt_plugin, plugin_path: plugin, device_type: "cpu")
    run = &Executable.run(relay(client), [[buffer([1], u8({}))]], callbacks: [call: &1])
    assert only(run.(& &1)) == 1
    assert_raise RuntimeError, ~r/one program at a time/, fn -> run.(fn _ -> run.(& &1) end) end
  end

  test "a client of any plugin lets XLA wait for the programs that it starts" do
    code = """
    ignored? = fn ->
      [_, mask] = Regex.run(~r/SigIgn:\\s*(\\w+)/, File.read!("/proc/self/status"))
      Bitwise.band(String.to_integer(mask, 16), Bitwise.bsl(1, 16)) != 0
    end

    before = ignored?.()
    path = Application.app_dir(:exla, "priv/host_plugin.so")
    Application.put_env(:exla, :clients, own: [platform: :pjrt_plugin, plugin_path: path, device_type: "cpu"])
    EXLA.Client.fetch!(:own)
    IO.inspect({before, ignored?.(), System.cmd("true", [])})
    """

    assert in_new_vm(code) == {~s({true, false, {"", 0}}\n), 0}
  end

  test "an unknown XLA_TARGET is refused", %{tmp_dir: dir} do
    assert_raise Mix.Error, ~r/must be cpu, cuda12, cuda13, rocm, tpu/, fn ->
      Accelerator.sync(dir, %{"XLA_TARGET" => "cuda"}, &File.cp!/2)
    end
  end

  test "where NVIDIA's compiler is, the build says how to turn CUDA on", %{tmp_dir: dir} do
    File.write!(Path.join(dir, "nvcc"), "")
    File.chmod!(Path.join(dir, "nvcc"), 0o700)
    assert Accelerator.advice(dir, %{"PATH" => dir}) =~ "XLA_TARGET=cuda13 mix deps.compile exla"
    refute Accelerator.advice(dir, %{"PATH" => dir, "XLA_TARGET" => "cpu"})
    assert is_binary(Accelerator.advice(dir, %{"PATH" => ""})) == File.exists?("/dev/nvidiactl")
    File.mkdir!(Path.join(dir, "accelerator"))
    refute Accelerator.advice(dir, %{"PATH" => dir})
  end

  describe "the real CUDA plugin, on a machine with no driver" do
    @describetag :no_gpu

    # The application's own directory is left alone: a copy of it gets the plugin.
    setup %{tmp_dir: dir} do
      on_exit(fn -> File.rm_rf!(dir) end)
      priv = Path.join(dir, "exla/priv")
      File.mkdir_p!(priv)
      File.ln_s!(Application.app_dir(:exla, "ebin"), Path.join(dir, "exla/ebin"))

      for file <- ~w(libexla.so host_plugin.so exla_compiler exla_install),
          do: File.ln_s!(Application.app_dir(:exla, "priv/#{file}"), Path.join(priv, file))

      env = %{"XLA_TARGET" => "cuda13", "EXLA_CUDA_LIBRARIES" => "compiler"}

      sync =
        &Accelerator.sync(priv, Map.merge(System.get_env(), &1), fn a, b -> File.ln_s!(a, b) end)

      assert {sync.(env), sync.(env), sync.(%{"XLA_TARGET" => ""})} == {true, false, false}

      %{
        sync: sync,
        priv: priv,
        prelude: "true = :code.replace_path(:exla, ~c\"#{dir}/exla/ebin\")"
      }
    end

    test "installs, takes our options, and names all that is missing", context do
      code = """
      Application.put_env(:exla, :clients, cuda: [memory_fraction: 0.5, preallocate: false])
      IO.inspect({EXLA.Client.default_name(), EXLA.Client.get_supported_platforms()})
      Logger.flush()
      """

      assert {output, 0} = in_new_vm(context.prelude <> "\n" <> code)
      assert output =~ "{:host, %{host: 1}}"
      assert output =~ "EXLA passes over the client :cuda: PJRT_Client_Create failed"
      assert output =~ "No visible GPU devices"
      assert output =~ "libcuda.so.1, is missing: install it"
      assert output =~ ~r/libcudnn.so.9 cannot be loaded: compile with XLA_TARGET=cuda13/

      assert context.sync.(%{"XLA_TARGET" => "cpu"})
      refute File.exists?(Path.join(context.priv, "accelerator"))
    end

    test "follows the pins after an upgrade, with no XLA_TARGET", %{sync: sync, priv: priv} do
      path = Path.join(priv, "accelerator/SOURCE")
      current = File.read!(path)
      File.write!(path, "cuda13-0123456789abcdef")
      assert sync.(%{"XLA_TARGET" => ""})
      assert File.read!(path) == current
    end

    test "finds libraries beside it or in CUDA_HOME", %{tmp_dir: dir} = context do
      File.write!(Path.join(dir, "empty.rs"), "")
      library = rust_library(Path.join(dir, "empty.rs"), dir)

      for path <- [
            "exla/priv/accelerator/nvidia/cudnn/lib/libcudnn.so.9",
            "lib64/libcublas.so.13"
          ] do
        File.mkdir_p!(Path.dirname(Path.join(dir, path)))
        File.cp!(library, Path.join(dir, path))
      end

      code = context.prelude <> "\nEXLA.Client.fetch!(:cuda)"
      assert {output, 1} = in_new_vm(code, env: [{"CUDA_HOME", dir}])
      assert output =~ "CUDA's libcudart.so.13, libcublasLt.so.13 cannot be loaded"
    end
  end
end
