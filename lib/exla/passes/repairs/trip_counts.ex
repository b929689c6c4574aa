defmodule EXLA.Passes.Repairs.TripCounts do
  @moduledoc false
  # XLA miscounts a loop whose counter goes up by more than one, and then leaves out a step or adds
  # one. Behind a barrier, it does not see the condition, and has to ask that.

  use EXLA.Pass, operations: [:while]

  alias EXLA.{Graph, Pass}
  alias EXLA.Graph.Loop
  alias EXLA.StableHLO.{Builder, Control, Value}

  @impl true
  def rewrite(%{regions: [condition, body]} = loop, graph) do
    with %{name: :compare, operands: operands} <- Graph.producer(graph, hd(condition.results)),
         true <- elem(Value.type(hd(operands)), 0) in [:s, :u],
         counters = Enum.map(Loop.counters(loop, graph), &Enum.at(condition.parameters, &1)),
         false <- Enum.any?(operands, &(&1 in counters)) do
      typespecs = Enum.map(condition.parameters, & &1.typespec)

      hidden =
        Builder.region(typespecs, &Control.optimization_barrier(Pass.inline(condition, &1)))

      Pass.again(loop, regions: [hidden, body])
    else
      _right -> nil
    end
  end
end
