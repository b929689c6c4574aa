defmodule EXLA.Passes.Layout.NarrowUpdates do
  @moduledoc false
  # The CPU plugin widens all of a bf16 or f8 tensor to overwrite a part of it, as of a key-value
  # cache, and narrows all of it again. Our kernel writes only that part, in place.

  use EXLA.Pass, operations: [:dynamic_update_slice], target: true

  alias EXLA.Fusion.View
  alias EXLA.Graph.InPlace
  alias EXLA.StableHLO.{Elementwise, Kernels, Value}

  @widened [bf: 16, f: 8, f8_e4m3fn: 8]

  @impl true
  def rewrite(%{operands: [x, update | starts]}, graph, target) do
    if Value.type(x) in @widened and InPlace.large?(x, target) and
         Value.size(update) in 1..(Value.size(x) - 1) and Value.type(hd(starts)) != {:u, 64} do
      starts = Enum.map(starts, &Elementwise.convert(&1, {:s, 64}))
      {source, run} = Enum.find_value(View.all(View.new(update), graph), &runs(&1, update))
      Kernels.in_place("exla_update", [x, source | starts], block: Value.dims(update), run: run)
    end
  end

  # The kernel reads through reshapes, and repeats runs as grouped heads do with their keys. For
  # each of those XLA would compile a loop, which widens the block and narrows it again.
  defp runs(%View{source: source, factors: factors}, update) do
    case Value.type(source) == Value.type(update) and factors do
      [] -> {source, 1}
      [{run, 1}] -> {source, run}
      [{_times, 0}, {run, 1}] -> {source, run}
      [{_runs, run}, {_times, 0}, {run, 1}] -> {source, run}
      _other -> nil
    end
  end
end
