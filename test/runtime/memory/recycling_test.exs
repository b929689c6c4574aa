defmodule EXLA.RecyclingTest do
  # Not async: it watches the memory of the whole VM.
  use EXLA.Case

  @moduletag :host
  @moduletag skip: :os.type() != {:unix, :linux}

  # Far above what glibc keeps by itself.
  @size 128 * 1024 * 1024

  defp faults,
    do: "/proc/self/stat" |> File.read!() |> String.split() |> Enum.at(9) |> String.to_integer()

  defp resident do
    [kibibytes] =
      Regex.run(~r/VmRSS:\s*(\d+)/, File.read!("/proc/self/status"), capture: :all_but_first)

    1024 * String.to_integer(kibibytes)
  end

  test "a run takes the pages of an earlier one, and they go back to the system when runs stop" do
    fill = compile([], fn -> HLO.iota(u8({@size}), 0) end)

    run = fn ->
      before = faults()
      [[result]] = Executable.run(fill, [[]])
      assert DeviceBuffer.read(result, 3) == <<0, 1, 2>>
      {faults() - before, resident(), DeviceBuffer.deallocate(result)}
    end

    {first, _held, :ok} = run.()
    later = for _ <- 1..5, do: run.()

    # With huge pages, even the first run has few faults.
    assert Enum.min(for {count, _held, :ok} <- later, do: count) < max(first / 10, 200)
    {_count, held, :ok} = List.last(later)
    eventually(fn -> assert resident() < held - @size / 2 end)
  end
end
