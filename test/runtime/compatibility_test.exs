defmodule EXLA.CompatibilityTest do
  # The fixtures were written by version 0.13.1, whose machine code scrambles the gather.
  use EXLA.Case, async: true

  import ExUnit.CaptureLog

  alias EXLA.Executable.CacheFile

  @right [31, 11, 21, 61, 41, 51]

  defp load(name) do
    dump = :erlang.binary_to_term(File.read!("test/fixtures/#{name}.v1.dump"))
    Executable.load(target(), dump)
  end

  defp result(executable, inputs \\ [], opts \\ []) do
    [[output]] = Executable.run(executable, [inputs], opts)
    values(output)
  end

  test "a dump is compiled again from its source, with the repairs" do
    assert result(load("constant_gather")) == @right
  end

  @tag :host_io
  test "a dump keeps its options and its callbacks" do
    executable = load("callback")
    assert executable.xla_options == [{"xla_disable_hlo_passes", "algsimp"}]
    input = buffer([1, 2, 3, 4], f32({2, 2}))
    assert result(executable, [input], callbacks: [call: & &1]) == [2.0, 4.0, 6.0, 8.0]
  end

  @tag :tmp_dir
  test "a cache file gets repaired machine code, once and without a warning", %{tmp_dir: dir} do
    {path, old} = {Path.join(dir, "cache"), File.read!("test/fixtures/constant_gather.v1.cache")}
    source = File.read!("test/fixtures/constant_gather.mlir")
    open = fn -> assert result(CacheFile.compile(path, target(), source, [], false)) == @right end
    File.write!(path, old)

    refute capture_log(open) =~ path
    assert File.read!(path) != old
    stamp = CacheFile.stamp(path)
    open.()
    assert CacheFile.stamp(path) == stamp
  end
end
