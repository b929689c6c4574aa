defmodule EXLA.Fusion do
  @moduledoc false
  # What the passes that put one kernel in place of several operations have in common.
  #
  # Such a pass matches what operations compute, and no library's spelling of it. From a seed, such
  # as a product, a `Group` grows over whatever a `Formula` can say, and a `Call` reads its operands
  # through `View`s.

  alias EXLA.Fusion.{Call, Group, View}
  alias EXLA.{Graph, Pass}
  alias EXLA.Graph.Operation

  @type plan :: (Operation.t(), Group.scope() -> Call.t() | nil | false)

  @doc "Shows `plan` each operation called `seed` that no earlier call has taken, and makes the calls."
  @spec run(Graph.t(), Operation.name(), module(), plan()) :: Graph.t()
  def run(graph, seed, pass, plan) do
    calls = if seed in graph.names, do: calls(graph.body, false, graph, seed, plan), else: []
    calls = Map.new(calls, &{Call.root(&1).id, &1})
    names = for {id, _call} <- calls, uniq: true, do: graph.producers[id].name

    # A view into another call's operations would keep them alive.
    outside = %{graph | producers: Map.drop(graph.producers, Map.keys(calls))}

    Pass.rewrite_each(graph, names, pass, fn %{results: [first | _]}, _graph ->
      if call = calls[first.id], do: Call.emit(call, outside)
    end)
  end

  defp calls(%{operations: operations}, looped?, graph, seed, plan) do
    seeds = for %{name: ^seed, results: [_]} = operation <- operations, do: operation
    free = if seeds == [], do: %{}, else: places(operations)
    scope = %{graph: graph, free: free, looped?: looped?}
    {calls, _scope} = Enum.flat_map_reduce(seeds, scope, &claim(&1, &2, plan))

    calls ++
      for %{name: name, regions: regions} <- operations,
          region <- regions,
          call <- calls(region, looped? or name == :while, graph, seed, plan),
          do: call
  end

  defp places(operations) do
    for {%{results: [result]}, place} <- Enum.with_index(operations),
        into: %{},
        do: {result.id, place}
  end

  defp claim(%{results: [result]} = seed, scope, plan) do
    if call = is_map_key(scope.free, result.id) && plan.(seed, scope) do
      taken = for %{results: [result]} <- call.replaces, do: result.id
      {[call], %{scope | free: Map.drop(scope.free, taken)}}
    else
      {[], scope}
    end
  end

  @doc """
  A call for a seed whose result is a matrix of these sizes, with the elementwise work that follows.
  `fields` are its `:target`, `:config` and `:factors`.
  """
  @spec with_epilogue(Operation.t(), Call.sizes(), Group.scope(), keyword()) :: Call.t()
  def with_epilogue(seed, [rows, columns] = sizes, scope, fields) do
    Enum.find_value(Group.grow(seed, {rows, columns, :parts}, scope), fn group ->
      with true <- Group.storable?(group),
           group = Group.with_outer(group, scope),
           %{} = formula <- Group.formula(group, seed.results, scope.graph),
           do: call(group, formula, sizes, fields)
    end)
  end

  defp call(group, formula, sizes, fields) do
    result = {View.new(Group.root(group)), sizes}

    struct!(
      Call,
      [replaces: group.operations, formula: formula, matrix: sizes, result: result] ++ fields
    )
  end
end
