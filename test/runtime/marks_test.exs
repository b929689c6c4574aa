defmodule EXLA.MarksTest do
  use EXLA.Case, async: true

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, Marks, Pipeline, Typespec}
  alias EXLA.StableHLO, as: HLO

  @moduletag :host
  @matrix Typespec.tensor({:s, 32}, {200, 200})

  defp changed(fun, change) do
    {graph, print} = Pipeline.run([@matrix], fun, platform: :host)
    Executable.compile(Client.fetch!(:host), print.(change.(graph)))
  end

  defp observe(executable) do
    data = for n <- 1..40_000, into: <<>>, do: <<rem(n * n, 200)::32-native>>
    run = Executable.run_async(executable, [[BinaryBuffer.from_binary(data, @matrix)]])
    [results] = Executable.await(run)
    {Enum.map(results, &DeviceBuffer.read/1), Executable.Run.timeline(run)}
  end

  test "each large piece of XLA's own work waits for one mark, has the next, and gives the same" do
    fun = fn [x] ->
      [
        HLO.pad(x, HLO.constant(0, {:s, 32}), [{1, 1, 0}, {1, 1, 0}]),
        HLO.concatenate([x, x], 0),
        HLO.multiply(HLO.add(x, x), HLO.popcnt(x))
      ]
    end

    marked = changed(fun, &elem(Marks.insert(&1), 0))
    {results, {_totals, passed}} = observe(marked)
    assert results == elem(observe(changed(fun, & &1)), 0)
    assert Enum.map(passed, &elem(&1, 0)) == [0, 1, 2, 3]

    [_functions, entry] = String.split(Executable.optimized_hlo(marked), "\nENTRY")
    assert [_, _ | _] = fusions = Regex.scan(~r/= s32\[\d+,\d+\]\S* fusion\((.*?)\)/, entry)
    for [_line, operands] <- fusions, do: assert(operands =~ ~r/get-tuple-element|select/)
  end
end
