defmodule EXLA.Pass.Common do
  @moduledoc false
  # Finds the operations of a region that compute the same as an earlier one.

  import EXLA.Pass, only: [replace: 2]

  alias EXLA.Graph
  alias EXLA.Graph.Region
  alias EXLA.StableHLO.Value

  @typep replaced :: %{Value.id() => Value.t()}

  @doc "The graph without them."
  @spec merge(Graph.t()) :: Graph.t()
  def merge(graph) do
    case merge(graph.body, %{}) do
      {_body, replaced} when replaced == %{} -> graph
      {body, _replaced} -> Graph.new(body, graph.next_id)
    end
  end

  @doc "The region without them, and what stands for their results. `replaced` is known already."
  @spec merge(Region.t(), replaced()) :: {Region.t(), replaced()}
  def merge(region, replaced) do
    {operations, {replaced, _seen}} =
      Enum.flat_map_reduce(region.operations, {replaced, %{}}, &visit/2)

    {%{region | operations: operations, results: replace(region.results, replaced)}, replaced}
  end

  defp visit(operation, {replaced, seen}) do
    {regions, replaced} = Enum.map_reduce(operation.regions, replaced, &merge/2)
    operation = %{operation | operands: replace(operation.operands, replaced), regions: regions}

    case {Graph.meaning(operation), operation.results} do
      {nil, _unique} ->
        {[operation], {replaced, seen}}

      {meaning, [result]} ->
        key = {meaning, Enum.map(operation.operands, & &1.id)}

        case seen do
          %{^key => earlier} -> {[], {Map.put(replaced, result.id, earlier), seen}}
          %{} -> {[operation], {replaced, Map.put(seen, key, result)}}
        end
    end
  end
end
