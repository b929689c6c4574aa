defmodule EXLA.Passes.Layout.CommonValues do
  @moduledoc false
  # Computes once what a region computes several times, as each layer of a model does with its mask
  # and its positions. XLA would too, but not behind the barriers that the repairs put up.

  @behaviour EXLA.Pass

  import EXLA.Pass, only: [replace: 2]

  alias EXLA.Graph
  alias EXLA.Graph.Operation

  @impl true
  def run(graph, _target) do
    case merge(graph.body, %{}) do
      {_body, replaced} when replaced == %{} -> graph
      {body, _replaced} -> Graph.new(body, graph.next_id)
    end
  end

  defp merge(region, replaced) do
    {operations, {replaced, _seen}} =
      Enum.flat_map_reduce(region.operations, {replaced, %{}}, &visit/2)

    {%{region | operations: operations, results: replace(region.results, replaced)}, replaced}
  end

  defp visit(operation, {replaced, seen}) do
    {regions, replaced} = Enum.map_reduce(operation.regions, replaced, &merge/2)
    operation = %{operation | operands: replace(operation.operands, replaced), regions: regions}

    case {meaning(operation), operation.results} do
      {meaning, [result]} when is_map_key(seen, meaning) ->
        {[], {Map.put(replaced, result.id, seen[meaning]), seen}}

      {meaning, [result]} when meaning != nil ->
        {[operation], {replaced, Map.put(seen, meaning, result)}}

      _unique ->
        {[operation], {replaced, seen}}
    end
  end

  # The attributes are compared as bytes, since before OTP 27 the two zeros are one key.
  defp meaning(%{regions: [], results: [result]} = operation) do
    unless Operation.effects?(operation) do
      {operation.name, Enum.map(operation.operands, & &1.id), result.typespec,
       :erlang.term_to_binary(operation.attributes)}
    end
  end

  defp meaning(_other), do: nil
end
