defmodule EXLA.Passes.Layout.LongChains do
  @moduledoc false
  # XLA computes cheap elementwise work again for each operation that reads it. In `x = x - mean(x)`,
  # repeated, each mean then starts from the first `x`, and 200 of them take 16 s to compile. It
  # drops barriers before it fuses, so every so often a kernel copies such a value.

  @behaviour EXLA.Pass

  alias EXLA.Fusion.Loop
  alias EXLA.Fusion.Loop.Step
  alias EXLA.{Graph, Operations, Pass, Target}
  alias EXLA.StableHLO.Value

  @longest 8
  @heavy Operations.with_trait(:costly) ++ Operations.with_trait(:unfused)
  @inexact Operations.with_trait(:inexact)

  # The most heavy operations that lead up to a value one after another, and how many of those a
  # chain of cheap ones runs past on its way there.
  @typep depths :: %{
           Value.id() => {level :: non_neg_integer(), passed :: non_neg_integer() | nil}
         }

  @impl true
  def run(graph, target) do
    cuts = cuts(graph.body, graph, Target.least(target, @longest, 2))
    names = for id <- cuts, uniq: true, do: graph.producers[id].name

    Pass.rewrite_each(graph, names, __MODULE__, fn %{results: [result | _]} = operation, _graph ->
      result.id in cuts and Loop.copy(hd(Pass.again(operation)))
    end)
  end

  defp cuts(%{operations: operations}, graph, longest) do
    {cuts, _depths} = Enum.flat_map_reduce(operations, %{}, &note(&1, &2, graph, longest))

    inner =
      for %{regions: regions} <- operations, x <- regions, id <- cuts(x, graph, longest), do: id

    MapSet.new(cuts ++ inner)
  end

  @spec note(Graph.Operation.t(), depths(), Graph.t(), pos_integer()) :: {[Value.id()], depths()}
  defp note(%{name: name, operands: operands, results: results}, depths, graph, longest) do
    before = Enum.map(operands, &Map.get(depths, &1.id, {0, nil}))
    level = Enum.max([0 | Enum.map(before, &elem(&1, 0))])
    passed = Enum.max([0 | for({at, n} <- before, n, do: if(at < level, do: n + 1, else: n))])

    {cuts, depth} =
      cond do
        name in @heavy -> {[], {level + 1, nil}}
        name in @inexact -> {[], {level, nil}}
        passed >= longest and shared?(results, graph) -> {[hd(results).id], {level, nil}}
        true -> {[], {level, passed}}
      end

    {cuts, Enum.into(results, depths, &{&1.id, depth})}
  end

  defp shared?([value], graph),
    do:
      match?([_, _ | _], Graph.users(graph, value)) and Step.holds?(value) and
        Value.size(value) > 0

  defp shared?(_several, _graph), do: false
end
