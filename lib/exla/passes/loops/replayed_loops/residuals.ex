defmodule EXLA.Passes.Loops.ReplayedLoops.Residuals do
  @moduledoc false
  # What to keep of a step for its gradient: enough that only cheap operations are done again.

  alias EXLA.{Graph, Operations, Typespec}
  alias EXLA.Graph.{Operation, Region}
  alias EXLA.StableHLO.Value

  @costly Operations.with_trait(:costly) ++ Operations.with_trait(:unfused)

  @doc "The parameters of `backward` are the state before a step, and these `gradients`."
  @spec choose(Region.t(), [Value.t()]) :: [Value.t()]
  def choose(backward, gradients) do
    state = backward.parameters -- gradients
    forward = following(backward, state) -- following(backward, gradients)
    values = state ++ Enum.flat_map(forward, & &1.results)
    costly = for %{name: name, results: results} <- forward, name in @costly, do: results

    graph = Graph.new(backward, 0)

    kept =
      Enum.reduce(values, MapSet.new(state ++ Enum.concat(costly)), &move(&1, &2, forward, graph))

    kept = Enum.filter(values, &(&1 in kept))
    read = Region.inputs(Graph.part(backward, kept ++ gradients, backward.results))
    Enum.filter(kept, &(&1 in read))
  end

  # What is made of a value is kept in its place if it takes no more memory: a gate, and not its terms.
  defp move(value, kept, forward, graph) do
    users = Enum.uniq(Graph.users(graph, value))

    with true <- value in kept and users != [] and Enum.all?(users, &(&1 in forward)),
         made = Enum.flat_map(users, & &1.results),
         true <- bytes(made) <= bytes([value]),
         do: Enum.into(made, MapSet.delete(kept, value)),
         else: (false -> kept)
  end

  defp bytes(values), do: Enum.sum(Enum.map(values, &Typespec.bytes(&1.typespec)))

  # The operations that depend on any of these values.
  defp following(region, values) do
    {found, _reached} =
      Enum.flat_map_reduce(region.operations, MapSet.new(values), fn operation, reached ->
        if Enum.any?(Operation.inputs(operation), &(&1 in reached)),
          do: {[operation], Enum.into(operation.results, reached)},
          else: {[], reached}
      end)

    found
  end
end
