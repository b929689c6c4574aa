defmodule EXLA.DiskCacheTest do
  # Not async: the cache's settings and counts are the whole VM's.
  use EXLA.Case

  import ExUnit.CaptureLog

  alias EXLA.Telemetry

  doctest Telemetry

  @moduletag :tmp_dir

  setup %{tmp_dir: dir} do
    before = Application.get_env(:exla, :disk_cache)
    Application.put_env(:exla, :disk_cache, Path.join(dir, "cache"))

    on_exit(fn ->
      Application.put_env(:exla, :disk_cache, before)
      Application.delete_env(:exla, :disk_cache_size)
    end)

    %{cache: Path.join(dir, "cache")}
  end

  # Checks the program's result, and says where it came from.
  defp use_program(n, opts \\ []) do
    before = Telemetry.cache_statistics().disk
    assert only(Executable.run(compile([], fn -> HLO.constant(n, {:u, 8}) end, opts), [[]])) == n
    Enum.find([:hits, :misses], :off, &(Telemetry.cache_statistics().disk[&1] > before[&1]))
  end

  defp files(cache), do: Path.wildcard(Path.join(cache, "*"))

  test "serves only the same program with the same options, and is private", %{cache: cache} do
    assert Enum.map([1, 1, 2, 1], &use_program/1) == [:misses, :hits, :misses, :hits]
    assert use_program(1, xla_options: [xla_cpu_enable_fast_math: true]) == :misses

    assert Enum.map([cache | files(cache)], &rem(File.stat!(&1).mode, 0o1000)) == [
             0o700,
             0o600,
             0o600,
             0o600
           ]
  end

  test "can be turned off", %{cache: cache} do
    assert use_program(1, disk_cache: false) == :off
    Application.put_env(:exla, :disk_cache, false)
    assert use_program(1) == :off
    refute File.exists?(cache)
  end

  test "replaces a file that is damaged or holds another program", %{cache: cache} do
    use_program(2)
    [other] = files(cache)
    use_program(1)
    [path] = files(cache) -- [other]
    whole = File.read!(path)
    <<head::binary-1500, byte, tail::binary>> = whole

    for contents <- ["", head, <<head::binary, byte + 1, tail::binary>>, File.read!(other)] do
      File.write!(path, contents)
      assert {use_program(1), use_program(1)} == {:misses, :hits}
    end
  end

  test "keeps within its size by dropping what was used least recently", %{cache: cache} do
    Enum.each(1..4, &use_program/1)
    limit = Enum.sum(for path <- files(cache), do: File.stat!(path).size)
    Application.put_env(:exla, :disk_cache_size, limit)
    File.write!(Path.join(cache, "notes.txt"), "")
    for path <- files(cache), do: File.touch!(path, 0)

    assert Enum.map([1, 5, 6, 1], &use_program/1) == [:hits, :misses, :misses, :hits]
    assert Enum.sum(for path <- files(cache), do: File.stat!(path).size) <= limit
    assert File.exists?(Path.join(cache, "notes.txt"))
  end

  test "a program that is larger than the whole cache is left out, and the others stay", %{
    cache: cache
  } do
    Application.put_env(:exla, :disk_cache_size, 100_000)
    Enum.each(1..2, &use_program/1)
    before = files(cache)
    compile([], fn -> HLO.from_binary(:rand.bytes(200_000), u8({200_000})) end)
    assert files(cache) == before
    assert Enum.map(1..2, &use_program/1) == [:hits, :hits]
  end

  test "a directory that others can write to gets a private one inside it", %{cache: cache} do
    File.mkdir!(cache)
    File.chmod!(cache, 0o2775)
    assert {use_program(1), use_program(1)} == {:misses, :hits}
    assert [own] = files(cache)
    assert Bitwise.band(File.stat!(own).mode, 0o777) == 0o700

    # Another user may have swapped the folder since it was checked.
    Enum.each(files(own), &File.chmod!(&1, 0o666))
    assert {use_program(1), use_program(1)} == {:misses, :hits}
  end

  test "a directory that cannot be private, or cannot be made, is passed over", %{cache: cache} do
    own = Path.join(cache, "user-#{EXLA.NIF.user_id()}")
    File.mkdir_p!(own)
    Enum.each([cache, own], &File.chmod!(&1, 0o777))
    assert capture_log(fn -> assert use_program(1) == :off end) =~ "other users can write to it"
    assert capture_log(fn -> use_program(1) end) == ""

    Application.put_env(:exla, :disk_cache, "/proc/exla")
    assert capture_log(fn -> assert use_program(1) == :off end) =~ "cannot be created"
  end

  test "a file that cannot be written costs only the compilation", %{cache: cache} do
    use_program(1)
    [path] = files(cache)
    File.rm!(path)
    File.mkdir!(path)
    assert capture_log(fn -> assert use_program(1) == :misses end) =~ "cannot be written"
    assert files(cache) == [path]
  end

  test "VMs fill it at once, a later one compiles nothing, and other flags have their own" do
    code = """
    import EXLA.Case
    for n <- 1..8, do: ^n = only(EXLA.Executable.run(compile([], fn -> EXLA.StableHLO.constant(n, {:u, 8}) end), [[]]))
    IO.write(EXLA.Telemetry.cache_statistics().disk.misses)
    """

    for {:ok, outcome} <- Task.async_stream(1..2, fn _ -> in_new_vm(code) end, timeout: :infinity),
        do: assert({_misses, 0} = outcome)

    assert in_new_vm(code) == {"0", 0}
    assert in_new_vm(code, env: [{"XLA_FLAGS", "--xla_cpu_enable_fast_math=true"}]) == {"8", 0}
  end
end
