defmodule EXLA.Passes.Loops.ReplayedLoops.Twins do
  @moduledoc false
  # The loop that keeps the residuals takes the same steps as the program's own, which computes the
  # loss. The two become one, whose common state is computed once.

  alias EXLA.{Graph, Pass}
  alias EXLA.Graph.{Loop, Operation, Region}
  alias EXLA.Pass.Common
  alias EXLA.StableHLO.Value

  @doc "Merges the loops whose ids start at `first_new` into earlier ones."
  @spec merge(Graph.t(), Value.id()) :: Graph.t()
  def merge(graph, first_new) do
    {body, replaced} = within(graph.body, %{}, {graph, first_new})
    Graph.new(Pass.replace_in(body, replaced), graph.next_id)
  end

  defp within(region, replaced, context) do
    {done, replaced} = Enum.reduce(region.operations, {[], replaced}, &visit(&1, &2, context))
    {%{region | operations: Enum.reverse(done)}, replaced}
  end

  # `done` has the latest operation first.
  defp visit(operation, {done, replaced}, {graph, first_new} = context) do
    {regions, replaced} = Enum.map_reduce(operation.regions, replaced, &within(&1, &2, context))
    operation = %{operation | regions: regions}

    with %{name: :while, results: [%{id: id} | _]} when id >= first_new <- operation,
         steps when steps != nil <- Loop.steps(operation, graph),
         twins = Enum.filter(done, &own?(&1, steps, context)),
         {done, merged} <- Enum.find_value(twins, &join(&1, operation, done, graph)) do
      {done, Map.merge(replaced, merged)}
    else
      _alone -> {[operation | done], replaced}
    end
  end

  defp own?(operation, steps, {graph, first_new}) do
    operation.name == :while and hd(operation.results).id < first_new and
      Loop.steps(operation, graph) == steps and not Operation.effects?(operation)
  end

  # The later loop moves up, and so must what it needs.
  defp join(first, second, done, graph) do
    {between, [_first | earlier]} = Enum.split_while(done, &(&1 != first))
    {needed, read} = needed(between, second)

    with false <-
           Enum.any?(first.results, &(&1 in read)) or Enum.any?(needed, &Operation.effects?/1),
         both = concatenate(first, second),
         classes = settle(both, by_initial(both.operands, graph)),
         true <- Enum.any?(classes, &shared?(&1, first)) do
      {loop, merged} = without_copies(both, classes)
      {(between -- needed) ++ [loop | needed] ++ earlier, merged}
    else
      _apart -> nil
    end
  end

  defp needed(between, loop) do
    Enum.flat_map_reduce(between, MapSet.new(Operation.inputs(loop)), fn operation, read ->
      if Enum.any?(operation.results, &(&1 in read)),
        do: {[operation], Enum.into(Operation.inputs(operation), read)},
        else: {[], read}
    end)
  end

  defp concatenate(%{regions: [condition, body]} = first, %{regions: [other, more]} = second) do
    regions = [
      %{condition | parameters: condition.parameters ++ other.parameters},
      %Region{
        parameters: body.parameters ++ more.parameters,
        operations: body.operations ++ more.operations,
        results: body.results ++ more.results
      }
    ]

    operands = first.operands ++ second.operands
    %{first | operands: operands, results: first.results ++ second.results, regions: regions}
  end

  # A class is the places in the state that may always be equal.
  defp by_initial(initial, graph),
    do: split([Enum.to_list(0..(length(initial) - 1))], &first_like(initial, &1, graph))

  defp first_like(values, place, graph),
    do: Enum.find_index(values, &Graph.same?(graph, &1, Enum.at(values, place)))

  # Once equal states lead to equal states, they are equal after every step.
  defp settle(%{regions: [_condition, body]} = loop, classes) do
    next = assuming(body, classes).results
    finer = split(classes, &Enum.at(next, &1))
    if length(finer) == length(classes), do: classes, else: settle(loop, finer)
  end

  defp split(classes, key), do: Enum.flat_map(classes, &Map.values(Enum.group_by(&1, key)))

  defp assuming(region, classes),
    do: region |> Common.merge(copies(region.parameters, classes)) |> elem(0)

  defp copies(values, classes) do
    for [first | others] <- classes,
        other <- others,
        into: %{},
        do: {Enum.at(values, other).id, Enum.at(values, first)}
  end

  # Any two loops have their counters in common.
  defp shared?([place | _] = class, %{results: results}) do
    place < length(results) and List.last(class) >= length(results) and
      elem(Value.type(Enum.at(results, place)), 0) not in [:s, :u]
  end

  defp without_copies(%{regions: regions} = loop, classes) do
    places = Enum.sort(Enum.map(classes, &hd/1))
    only = &Enum.map(places, fn place -> Enum.at(&1, place) end)
    merged = %{loop | regions: Enum.map(regions, &assuming(&1, classes))}
    {Loop.narrow(merged, only), copies(loop.results, classes)}
  end
end
