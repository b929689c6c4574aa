defmodule EXLA.Passes.Loops.Invariants do
  @moduledoc false
  # Computes before a loop what is costly and the same in each of its steps: reductions, such as the norms
  # of the points in k-means, and tables of slow functions, such as a language model's sines and cosines.
  # Their results are small, so they hold little memory meanwhile.

  use EXLA.Pass, operations: [:while], target: true

  alias EXLA.Fusion.Loop.Step
  alias EXLA.{Graph, Operations, Pass, Target}
  alias EXLA.Graph.{Loop, Operation}
  alias EXLA.StableHLO.Value

  @least 4096
  @largest_table 4 * 1024 * 1024
  @movable [:concatenate, :constant, :iota, :reduce, :slice] ++
             Operations.with_trait(:elementwise) ++ Operations.with_trait(:moves)

  @impl true
  def rewrite(%{regions: [condition, body]} = loop, graph, target) do
    changing =
      Enum.reduce(body.operations, MapSet.new(body.parameters, & &1.id), &note_changing/2)

    steady =
      for %{results: [result]} = operation <- body.operations,
          result.id not in changing and pays?(operation, target),
          do: result

    if steady != [] and Loop.steps(loop, graph) not in 0..1 do
      # A part keeps all effects, and those have to stay in the loop.
      pure = %{body | operations: Enum.reject(body.operations, &Operation.effects?/1)}
      before = Pass.inline(Graph.part(pure, [], steady), [])
      replaced = Map.new(Enum.zip_with(steady, before, &{&1.id, &2}))
      Pass.again(loop, regions: [condition, Pass.replace_in(body, replaced)])
    end
  end

  defp pays?(%{name: :reduce, operands: [x, _initial], results: [result]}, target) do
    Value.size(x) >= Target.least(target, @least) and
      Target.least(target, 8) * Value.size(result) <= Value.size(x)
  end

  defp pays?(%{results: [result]} = operation, target),
    do:
      Step.slow_in_xla?(operation) and
        Value.size(result) in Target.least(target, @least)..@largest_table

  defp note_changing(operation, changing) do
    if operation.name in @movable and
         not Enum.any?(Operation.inputs(operation), &(&1.id in changing)),
       do: changing,
       else: Enum.into(operation.results, changing, & &1.id)
  end
end
