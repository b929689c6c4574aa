defmodule EXLA.MockGpuTest do
  # Each test has a VM of its own, in which test/fixtures/mock_gpu.rs is the CUDA plugin, NVIDIA's
  # driver and its libraries. It behaves as XLA's GPU client of the API version `:api` does.
  use EXLA.Case, async: true

  @moduletag :host
  @moduletag :checkout

  @old "81"
  @pinned "122"

  setup_all do
    dir = Path.join(System.tmp_dir!(), "exla-mock-#{EXLA.Files.unique_name()}")
    File.mkdir_p!(Path.join(dir, "lib"))
    on_exit(fn -> File.rm_rf!(dir) end)
    real = Application.app_dir(:exla, "priv/host_plugin.so")
    mock = rust_library("test/fixtures/mock_gpu.rs", dir, [{"REAL_PLUGIN", real}])

    for name <- ~w(cuda.so.1 cudart.so.13 cublasLt.so.13 cublas.so.13 cudnn.so.9),
        do: File.ln_s!(mock, Path.join(dir, "lib/lib#{name}"))

    %{dir: dir, mock: mock}
  end

  defp on_mock(%{dir: dir, mock: mock}, settings, code) do
    settings =
      Keyword.merge([api: @pinned, cublas: "131100", cudnn: "92900", generation: "9"], settings)

    env =
      [
        {"EXLA_TARGET", "cuda"},
        {"EXLA_TARGET_PLUGIN", mock},
        {"CUDA_HOME", dir},
        {"LD_LIBRARY_PATH", "#{dir}/lib"}
      ] ++
        for {key, value} <- settings, do: {"MOCK_#{String.upcase("#{key}")}", value}

    prelude = """
    Application.put_env(:exla, :clients, EXLA.Test.Target.clients())
    import EXLA.Case, warn: false
    alias EXLA.{DeviceBuffer, Executable}, warn: false
    alias EXLA.StableHLO, as: HLO, warn: false
    """

    in_new_vm(prelude <> code, env: env)
  end

  defp failure_tests(context, api, excluded) do
    on_mock(context, [api: api], """
    ExUnit.start(autorun: false, exclude: #{inspect(excluded)})
    Code.require_file("test/runtime/executable/failure_test.exs")
    ExUnit.run()
    """)
  end

  test "the kit's tests of failures pass with the pinned plugin's behaviour", context do
    assert {output, 0} = failure_tests(context, @pinned, [])
    assert output =~ "6 tests, 0 failures", output
  end

  test "and with an old one's, in which a failed GPU never ends its run", context do
    assert {output, 0} = failure_tests(context, @old, [:host_io])
    assert output =~ ~r/0 failures.*2 excluded/, output
  end

  test "a plugin that would leak the memory of each run whose callback fails gets no callbacks",
       context do
    assert {output, 1} = on_mock(context, [api: @old], "relay(target())")
    assert output =~ "callbacks need a later plugin than this one, of the API 0.81"
  end

  @tag :tmp_dir
  test "what a failed run may have overwritten is neither handed back nor used again", context do
    for api <- [@old, @pinned] do
      log = tap(Path.join(context.tmp_dir, "calls"), &File.write!(&1, ""))
      library = rust_library("test/fixtures/exhausted.rs", context.tmp_dir, [{"LOG", log}])

      code = """
      EXLA.FFI.register("exhausted", #{inspect(library)}, "exhausted", client: :target)
      consume = &HLO.add(&1, hd(HLO.custom_call("exhausted", [&1], [u8({4})])))
      argument = place([1, 2, 3, 4], u8({4}))

      try do
        Executable.run(compile([u8({4})], consume, donate: [{0, 0}], disk_cache: false), [[argument]])
      rescue
        error -> IO.inspect({error.message =~ "out of memory", DeviceBuffer.deleted?(argument)})
      end
      """

      assert on_mock(context, [api: api], code) == {"{true, true}\n", 0}
      assert File.read!(log) == "\n"
    end
  end

  test "machine code is kept apart for each model of GPU, and each version of the libraries",
       context do
    code = """
    for id <- [0, 1, 0, 1], do: compile([], fn -> HLO.iota(u8({#{System.unique_integer([:positive])}}), 0) end, device_id: id)
    IO.write(EXLA.Telemetry.cache_statistics().disk.misses)
    """

    settings = [[], [], [cublas: "131200"], [cudnn: "93000"]]

    assert Enum.map(settings, &on_mock(context, &1, code)) == [
             {"2", 0},
             {"0", 0},
             {"2", 0},
             {"2", 0}
           ]
  end

  test "a cuBLAS that corrupts data on Blackwell is refused there, and only there", context do
    assert {output, 1} = on_mock(context, [cublas: "120901", generation: "10"], "target()")
    assert output =~ "cuBLAS 12.9 can corrupt data on this GPU, which needs 13.2 or later"

    for settings <- [[cublas: "120901", generation: "9"], [cublas: "130200", generation: "10"]],
        do: assert(on_mock(context, settings, "target()") == {"", 0})
  end

  test "the pinned cuBLAS of CUDA 13 is not such a one" do
    pins = File.read!("native/build/pins/cuda13-libraries.txt")
    [_line, minor] = Regex.run(~r/^nvidia-cublas==13\.(\d+)/m, pins)
    assert String.to_integer(minor) >= 2
  end
end
