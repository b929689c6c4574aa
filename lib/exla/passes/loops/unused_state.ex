defmodule EXLA.Passes.Loops.UnusedState do
  @moduledoc false
  # Takes out of a loop the state that nothing needs but itself. Nx's gradient of a loop has one for
  # all that the loop reads, such as its input, whether or not that is asked for.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass}
  alias EXLA.Graph.{Loop, Region}
  alias EXLA.StableHLO.Value

  # What one loop no longer reads, the loop before it need not make.
  @impl true
  def run(graph, _target), do: Pass.rewrite_all(graph, [:while], __MODULE__, &rewrite/2)

  @impl true
  def rewrite(%{results: results, regions: [condition, body]} = loop, graph) do
    used? = &(Graph.users(graph, &1) != [] or Value.type(&1) == :token)
    wanted = Enum.zip_with(results, condition.parameters, &(used?.(&1) or used?.(&2)))
    needed = needed(body, wanted)

    unless Enum.all?(needed) do
      fewer = Loop.narrow(loop, &only(&1, needed))
      Map.new(Enum.zip(fewer.results, Pass.again(fewer)))
    end
  end

  defp needed(body, wanted) do
    with false <- Enum.all?(wanted),
         read = Region.inputs(Graph.part(body, body.parameters, only(body.results, wanted))),
         more when more != wanted <- Enum.zip_with(wanted, body.parameters, &(&1 or &2 in read)),
         do: needed(body, more),
         else: (_settled -> wanted)
  end

  defp only(values, flags), do: for({value, true} <- Enum.zip(values, flags), do: value)
end
