defmodule EXLA.Passes.Control.StoppableLoops.Checkpoints do
  @moduledoc false
  # Ends a cancelled run between the costly operations of a long program, or of a loop's long step.
  # Our own kernels look for themselves, and a chain of elementwise operations is one operation to XLA.

  alias EXLA.{Graph, Pass, Target}
  alias EXLA.Graph.Work
  alias EXLA.StableHLO.{Kernels, Value}

  # XLA writes their results to memory in any case, so a call after them prevents no fusion.
  @costly EXLA.Operations.with_trait(:costly)

  # A program that is certain to end is looked at less often.
  @outside_loops 50

  @spec insert(Graph.t(), Target.t()) :: Graph.t()
  def insert(graph, target) do
    # After the last of them, there is nothing left to spare.
    last = Enum.find(Enum.reverse(graph.body.operations), &(&1.name in [:while, :if | @costly]))

    places =
      MapSet.delete(MapSet.new(places(graph.body, graph, false, target)), last && last.results)

    if Enum.empty?(places) do
      graph
    else
      Pass.rewrite_each(graph, @costly, __MODULE__, fn operation, _graph ->
        operation.results in places and
          List.update_at(Pass.again(operation), 0, &unless_stopped/1)
      end)
    end
  end

  defp places(region, graph, in_loop?, target) do
    {places, _work} =
      Enum.flat_map_reduce(region.operations, 0, fn
        %{name: name, regions: regions}, work when name in [:while, :if] ->
          {Enum.flat_map(regions, &places(&1, graph, in_loop? or name == :while, target)), work}

        %{name: name} = operation, work when name in @costly ->
          work = work + Work.of(operation, graph)
          most = if in_loop?, do: Work.short(), else: @outside_loops * Work.short()
          if work > Target.least(target, most), do: {[operation.results], 0}, else: {[], work}

        _other, work ->
          {[], work}
      end)

    places
  end

  @doc "The value itself. In a run that has been cancelled, the program fails here."
  @spec unless_stopped(Value.t()) :: Value.t()
  def unless_stopped(%{typespec: %{type: :token}} = token), do: token

  def unless_stopped(x),
    do: hd(Kernels.runtime("exla_unless_stopped", [x], [x.typespec], in_place: true))
end
