defmodule EXLA.XLAOptionsTest do
  use EXLA.Case, async: true

  @moduletag :cpu

  # Takes the columns 2, 0 and 1 of a constant, and adds 1.
  @gather File.read!("test/fixtures/constant_gather.mlir")
  @right [31, 11, 21, 61, 41, 51]

  # The pass "fusion" makes one loop of this.
  @chain """
  func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    %0 = stablehlo.multiply %x, %x : tensor<4xf32>
    %1 = stablehlo.add %0, %x : tensor<4xf32>
    return %1 : tensor<4xf32>
  }
  """

  defp result(executable), do: values(hd(hd(Executable.run(executable, [[]]))))
  defp gather(opts, client \\ target()), do: Executable.compile(client, @gather, opts)

  defp fused?(opts),
    do:
      Executable.optimized_hlo(Executable.compile(target(), @chain, opts)) =~ "%fused_computation"

  test "the plugin still scrambles a gather from a constant, and no cache confuses the two" do
    for _compiled_then_cached <- 1..2, off <- [:xla_options, :repairs] do
      assert result(gather(disabled_passes: [off])) != @right
      assert result(gather([])) == @right
    end

    assert result(gather(disabled_passes: [:softmax])) == @right
  end

  @tag :host_plugin
  test "they apply to the CPU plugin under any platform" do
    path = Application.app_dir(:exla, "priv/host_plugin.so")
    client = private_client(platform: :pjrt_plugin, plugin_path: path, device_type: "cpu")
    assert result(gather([], stopped_on_exit(client))) == @right
  end

  @tag skip: not List.starts_with?(:erlang.system_info(:system_architecture), ~c"x86_64")
  test "a processor without F16C refuses f16 and says why, and computes in bf16" do
    square = fn type ->
      typespec = Typespec.tensor(type, {2})
      program = HLO.program([typespec], fn [x] -> HLO.multiply(x, x) end)
      executable = Executable.compile(target(), program, xla_options: [xla_cpu_max_isa: "SSE4_2"])
      values(hd(hd(Executable.run(executable, [[buffer([3.0, 0.5], typespec)]]))))
    end

    assert_raise RuntimeError, ~r/f16 only on a processor that has F16C/, fn ->
      square.({:f, 16})
    end

    assert square.({:bf, 16}) == [9.0, 0.25]
  end

  test "machine code without them is not taken for repaired code" do
    faulty = gather(disabled_passes: [:repairs])
    assert Executable.fingerprint(faulty) != Executable.fingerprint(gather([]))
    assert result(Executable.load(target(), Executable.dump(faulty))) == @right
  end

  test "the passes that a user disables add to ours, and the user's options stay theirs" do
    opts = [xla_options: [xla_disable_hlo_passes: "fusion"]]
    assert {fused?([]), fused?(opts)} == {true, false}

    executable = gather(opts)
    assert result(executable) == @right
    assert executable.xla_options == [{"xla_disable_hlo_passes", "fusion"}]
    assert Executable.dump(executable).xla_options == executable.xla_options
  end

  test "so do those in XLA_FLAGS" do
    code = """
    import EXLA.Case, only: [target: 0, values: 1]
    import EXLA.Executable
    [chain, gather] = for text <- #{inspect([@chain, @gather])}, do: compile(target(), text)
    IO.write(inspect({optimized_hlo(chain) =~ "%fused_computation", values(hd(hd(run(gather, [[]]))))}))
    """

    flags = ~s(--xla_disable_hlo_passes="cse,fusion")
    assert in_new_vm(code, env: [{"XLA_FLAGS", flags}]) == {inspect({false, @right}), 0}
  end

  test "a list of the only passes to run is left alone, as XLA dies of having both" do
    plugin = %{target().plugin | flags: "--xla_enable_hlo_passes_only=dce"}
    only = [{"xla_enable_hlo_passes_only", "dce"}]

    for {options, plugin} <- [{[], plugin}, {only, target().plugin}] do
      applied = Executable.Repairs.apply_to(options, plugin, [])
      refute List.keymember?(applied, "xla_disable_hlo_passes", 0)
    end
  end

  test ":disabled_passes must be a list of atoms" do
    assert_raise ArgumentError, ~r/:disabled_passes to be a list of atoms, got: :repairs/, fn ->
      gather(disabled_passes: :repairs)
    end
  end
end
