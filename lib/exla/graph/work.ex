defmodule EXLA.Graph.Work do
  @moduledoc false
  # A rough upper bound on what code computes, in operations on single elements.

  alias EXLA.Graph
  alias EXLA.Graph.{Factor, Loop, Operation, Region}
  alias EXLA.StableHLO.Value

  @type t :: non_neg_integer() | :infinity

  # They touch only the part that they read or write.
  @partial %{dynamic_update_slice: 1, scatter: 2}
  @reads EXLA.Operations.with_trait(:reads_part)
  @superlinear EXLA.Operations.with_trait(:superlinear)

  @doc "So much work is over in a few tens of milliseconds at the most."
  @spec short() :: pos_integer()
  def short, do: 4_000_000

  @doc "It is `:infinity` if there is a loop whose steps cannot be counted."
  @spec of(Operation.t() | Region.t(), Graph.t()) :: t()
  def of(%Region{operations: operations}, graph), do: sum(Enum.map(operations, &of(&1, graph)))

  def of(%{name: :while, regions: regions} = loop, graph) do
    with steps when is_integer(steps) <- Loop.steps(loop, graph) || :infinity,
         each when is_integer(each) <- sum(Enum.map(regions, &of(&1, graph))),
         do: (steps + 1) * each
  end

  def of(%{name: :if, regions: regions}, graph), do: sum(Enum.map(regions, &of(&1, graph)))

  def of(%{name: :dot_general, results: [result]} = product, _graph),
    do: Value.size(result) * Factor.size(elem(Factor.pair(product), 0), :contract)

  def of(%{name: name, operands: operands}, _graph) when is_map_key(@partial, name),
    do: elements(Enum.drop(operands, @partial[name]))

  def of(%{name: name, results: results}, _graph) when name in @reads, do: elements(results)

  def of(%{name: name, operands: operands, results: results}, _graph) when name in @superlinear,
    do: round(elements(operands ++ results) ** 1.5)

  def of(operation, _graph), do: elements(operation.operands ++ operation.results)

  defp elements(values), do: Enum.sum(Enum.map(values, &Value.size/1))
  defp sum(parts), do: if(:infinity in parts, do: :infinity, else: Enum.sum(parts))
end
