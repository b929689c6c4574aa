defmodule EXLA.Passes.Layout.NarrowLookups do
  @moduledoc false
  # The CPU plugin widens all of a bf16 table to look up a few of its rows. Integers it only moves.

  use EXLA.Pass, operations: [:gather], target: true

  alias EXLA.{Pass, Target}
  alias EXLA.StableHLO.{Control, Elementwise, Value}

  @least_table 65_536

  @impl true
  def rewrite(%{operands: [table, indices], results: [rows]} = gather, _graph, target) do
    if Value.type(table) == {:bf, 16} and Value.size(table) >= Target.least(target, @least_table) do
      # Or else XLA would move the cast out of a loop, and so copy the table after all.
      [table, indices] = Control.optimization_barrier([table, indices])
      operands = [Elementwise.bitcast(table, {:u, 16}), indices]

      [bits] =
        Pass.again(gather, operands: operands, typespecs: [%{rows.typespec | type: {:u, 16}}])

      Elementwise.bitcast(bits, {:bf, 16})
    end
  end
end
