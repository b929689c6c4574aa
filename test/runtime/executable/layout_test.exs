defmodule EXLA.LayoutTest do
  # XLA lays out a loop's state as suits the loop, and would expect that of the call that makes it.
  use EXLA.Case, async: true

  @moduletag :host_io

  @typespec Typespec.tensor({:s, 32}, {3, 4})
  @numbers [5, 1, 9, 3, 0, 8, 2, 7, 11, 4, 10, 6]
  @sorted_rows [1, 3, 5, 9, 0, 2, 7, 8, 4, 6, 10, 11]

  # Twice it hands the transposed state to a callback, and takes that back as it is.
  defp loop(x) do
    repeat(2, [x], fn [x] ->
      turned = HLO.transpose(x)
      [HLO.transpose(hd(HLO.callback(:same, [turned], [turned.typespec])))]
    end)
  end

  defp through_loop(source, client \\ target()) do
    executable =
      compile([@typespec], &loop(source.(&1)), client: client, platform: client.platform)

    [[result]] =
      Executable.run(executable, [[buffer(@numbers, @typespec)]], callbacks: [same: & &1])

    values(result)
  end

  test "a callback's result keeps its order" do
    assert through_loop(&hd(HLO.callback(:same, [&1], [@typespec]))) == @numbers
  end

  test "so does an infeed's" do
    client = stopped_on_exit(private_client())
    Client.to_infeed(client, 0, [{Data.encode(@numbers, {:s, 32}), @typespec}])
    assert through_loop(fn _x -> hd(HLO.infeed([@typespec])) end, client) == @numbers
  end

  test "so does a kernel's" do
    assert through_loop(
             &EXLA.Ops.lower(:sort, @typespec, [&1, [axis: 1, direction: :asc, stable: true]], [])
           ) ==
             @sorted_rows
  end
end
