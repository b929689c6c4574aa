defmodule EXLA.Passes.Loops.InvariantReductions do
  @moduledoc false
  # Computes before a loop the reductions that are the same in each of its steps, such as the norms of
  # the points in k-means. Their results are small, so they hold little memory meanwhile.

  use EXLA.Pass, operations: [:while], target: true

  alias EXLA.{Graph, Operations, Pass, Target}
  alias EXLA.Graph.{Loop, Operation}
  alias EXLA.StableHLO.Value

  @least 4096
  @movable [:constant, :iota, :reduce, :slice] ++
             Operations.with_trait(:elementwise) ++ Operations.with_trait(:moves)

  @impl true
  def rewrite(%{regions: [condition, body]} = loop, graph, target) do
    changing =
      Enum.reduce(body.operations, MapSet.new(body.parameters, & &1.id), &note_changing/2)

    steady =
      for %{name: :reduce, operands: [x, _initial], results: [result]} <- body.operations,
          result.id not in changing and Value.size(x) >= Target.least(target, @least),
          Target.least(target, 8) * Value.size(result) <= Value.size(x),
          do: result

    if steady != [] and Loop.steps(loop, graph) not in 0..1 do
      # A part keeps all effects, and those have to stay in the loop.
      pure = %{body | operations: Enum.reject(body.operations, &Operation.effects?/1)}
      before = Pass.inline(Graph.part(pure, [], steady), [])
      replaced = Map.new(Enum.zip_with(steady, before, &{&1.id, &2}))
      Pass.again(loop, regions: [condition, Pass.replace_in(body, replaced)])
    end
  end

  defp note_changing(operation, changing) do
    if operation.name in @movable and
         not Enum.any?(Operation.inputs(operation), &(&1.id in changing)),
       do: changing,
       else: Enum.into(operation.results, changing, & &1.id)
  end
end
