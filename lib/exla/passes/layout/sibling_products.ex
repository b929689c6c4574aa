defmodule EXLA.Passes.Layout.SiblingProducts do
  @moduledoc false
  # Products of one matrix with several weights become one call: the queries, keys and values of an
  # attention, or the two halves of a gated layer. The matrix is then rounded and compared once, and
  # the threads are called once, which takes as long as a small product.

  @behaviour EXLA.Pass

  alias EXLA.Graph
  alias EXLA.Pass.Products

  # Their results all exist at once. An LSTM has this many gates.
  @most 4

  @impl true
  def run(graph, _target) do
    body = if :custom_call in graph.names, do: join(graph.body), else: graph.body
    if body == graph.body, do: graph, else: Graph.new(body, graph.next_id)
  end

  # A call moves up to the place of its first sibling.
  defp join(region) do
    numbered = Enum.with_index(region.operations, &{join_within(&1), &2})
    made = for {%{results: all}, place} <- numbered, x <- all, into: %{}, do: {x.id, place}
    calls = for {operation, place} <- numbered, call = Products.of(operation), do: {call, place}
    {_latest, changes, _made} = Enum.reduce(calls, {%{}, %{}, made}, &visit/2)
    operations = Enum.flat_map(numbered, fn {same, place} -> Map.get(changes, place, [same]) end)
    %{region | operations: operations}
  end

  defp join_within(operation), do: %{operation | regions: Enum.map(operation.regions, &join/1)}

  # `latest` has the last call of each kind, with its place, and `made` the place of each value by now.
  defp visit({call, place}, {latest, changes, made}) do
    kind = Products.kind(call)

    with {first, earlier} <- latest[kind],
         %Products{} = both <- joined(earlier, call, &(Map.get(made, &1.id, -1) < first)) do
      changes = Map.merge(changes, %{first => [Products.to_operation(both)], place => []})
      made = Enum.into(call.operation.results, made, &{&1.id, first})
      {%{latest | kind => {first, both}}, changes, made}
    else
      _apart -> {Map.put(latest, kind, {place, call}), changes, made}
    end
  end

  defp joined(%{layers: layers} = earlier, %{layers: [layer]} = call, ready?)
       when length(layers) < @most do
    last = List.last(layers)

    previous =
      last.columns == layer.columns && Enum.find_index(layer.others, &(&1 == last.result))

    layer =
      if previous,
        do: %{layer | others: List.delete_at(layer.others, previous), previous: previous},
        else: layer

    if Enum.all?([layer.weights | layer.others], &ready?.(elem(&1, 0))) do
      source = source(earlier.operation.source, call.operation.source)
      %{earlier | operation: %{earlier.operation | source: source}, layers: layers ++ [layer]}
    end
  end

  defp joined(_earlier, _call, _ready?), do: nil

  # A profile shows all the weights and results, in the layer that holds them all.
  defp source(%{} = first, %{operands: [_left | weights], results: more, layer: layer}) do
    layer = first.layer && layer && common(first.layer, layer)
    %{first | operands: first.operands ++ weights, results: first.results ++ more, layer: layer}
  end

  defp source(first, _other), do: first

  defp common(layer, other) do
    pairs = Enum.zip(String.split(layer, "."), String.split(other, "."))
    shared = Enum.take_while(pairs, fn {a, b} -> a == b end)
    if shared == [], do: layer, else: Enum.map_join(shared, ".", &elem(&1, 0))
  end
end
