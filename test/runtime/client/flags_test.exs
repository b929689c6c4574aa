defmodule EXLA.FlagsTest do
  # A plugin reads XLA_FLAGS once, so each of these needs new VMs. They share one disk cache.
  use EXLA.Case, async: true

  @moduletag :host
  @moduletag :tmp_dir

  @fast_math "--xla_cpu_enable_fast_math=true --xla_cpu_fast_math_honor_nans=false"

  # Says whether NaN is NaN, which fast math denies, and how often the disk cache has hit.
  defp is_nan(dir, flags, meanwhile \\ "") do
    code = """
    import EXLA.Case
    Application.put_env(:exla, :disk_cache, #{inspect(Path.join(dir, "cache"))})
    target()
    #{meanwhile}

    for client <- [target(), private_client()] do
      program = compile([f32({})], &EXLA.StableHLO.compare(&1, :ne, &1), client: client)
      IO.write(inspect(only(EXLA.Executable.run(program, [[buffer([:nan], f32({}))]]))) <> " ")
    end

    IO.write(EXLA.Telemetry.cache_statistics().disk.hits)
    """

    assert {output, 0} = in_new_vm(code, env: [{"XLA_FLAGS", flags}])
    output
  end

  test "the key holds the flags that were applied, not those of the moment", %{tmp_dir: dir} do
    assert is_nan(dir, @fast_math, ~s[System.delete_env("XLA_FLAGS")]) == "0 0 1"
    assert is_nan(dir, nil, ~s[System.put_env("XLA_FLAGS", "#{@fast_math}")]) == "1 1 1"
  end

  test "the key holds what a file of flags held, not its name", %{tmp_dir: dir} do
    file = Path.join(dir, "flags")
    File.write!(file, @fast_math <> "\n")
    assert is_nan(dir, file, ~s[File.write!(#{inspect(file)}, "")]) == "0 0 1"
    assert is_nan(dir, file) == "1 1 1"
  end
end
