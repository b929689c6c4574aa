defmodule EXLA.CacheFileTest do
  use EXLA.Case, async: true

  import ExUnit.CaptureLog

  alias EXLA.Executable.CacheFile

  @moduletag :tmp_dir

  # Asserts that the program for `n` gives `n`, and returns the lines logged about `path`.
  defp use_cache(path, n) do
    log =
      capture_log(fn ->
        program = HLO.program([], fn [] -> HLO.constant(n, {:u, 8}) end)
        [[output]] = Executable.run(CacheFile.compile(path, target(), program, [], true), [[]])
        assert values(output) == [n]
      end)

    log |> String.split("\n") |> Enum.filter(&(&1 =~ path)) |> Enum.join("\n")
  end

  test "is written once, and serves only its own program", %{tmp_dir: dir} do
    path = Path.join(dir, "new/folder/cache")
    assert use_cache(path, 1) =~ "EXLA disk cache not found"
    stamp = CacheFile.stamp(path)
    refute use_cache(path, 1) =~ "[warning]"
    assert CacheFile.stamp(path) == stamp
    assert use_cache(path, 2) =~ "EXLA disk cache does not match configuration"
    assert File.ls!(Path.dirname(path)) == ["cache"]
    assert Bitwise.band(File.stat!(path).mode, 0o777) == 0o600
  end

  test "one that others could write to is closed to them when it is loaded", %{tmp_dir: dir} do
    path = Path.join(dir, "cache")
    use_cache(path, 1)
    File.chmod!(path, 0o666)
    refute use_cache(path, 1) =~ "[warning]"
    assert Bitwise.band(File.stat!(path).mode, 0o777) == 0o644
  end

  test "a damaged or foreign file is a warning, and is replaced", %{tmp_dir: dir} do
    path = Path.join(dir, "cache")
    use_cache(path, 1)
    whole = File.read!(path)
    cut = for size <- [0, 10, 20, byte_size(whole) - 1], do: binary_part(whole, 0, size)

    foreign = [
      "some text\n",
      :erlang.term_to_binary({1, %{}}),
      "EXLA executable 1\n" <> :erlang.term_to_binary([])
    ]

    for contents <-
          [String.replace(whole, "main", "mein"), String.replace(whole, "\n", "\r\n")] ++
            cut ++ foreign do
      File.write!(path, contents)
      assert use_cache(path, 1) =~ "EXLA disk cache does not match configuration"
      refute use_cache(path, 1) =~ "[warning]"
    end
  end

  test "a path that cannot be written is only a warning", %{tmp_dir: dir} do
    assert use_cache(dir, 1) =~ "could not write its disk cache"
    assert Path.wildcard(dir <> ".*") == []
  end
end
