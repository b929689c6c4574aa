defmodule EXLA.Passes.Layout.FoldedRows do
  @moduledoc false
  # A product computes equal rows once, but would copy them all over its result, only for the next
  # kernel to compare them again. So kernels that work row by row hand on a table of the equal rows,
  # and a matrix that nothing else reads stays folded. See native/compute/equal_rows.rs.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Target, Typespec}
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  # Fewer rows are copied and compared in the cache.
  @least_rows 16
  # With fewer weights, looking for equal rows would take over 2% of a product's time.
  @least_weights 100_000

  @impl true
  def run(graph, target) do
    {body, next_id} = fold(graph.body, graph.next_id, {graph, target})
    if body == graph.body, do: graph, else: Graph.new(body, next_id)
  end

  defp fold(region, next_id, {graph, target} = context) do
    {operations, next_id} =
      Enum.map_reduce(region.operations, next_id, fn operation, id ->
        {regions, id} = Enum.map_reduce(operation.regions, id, &fold(&1, &2, context))
        {%{operation | regions: regions}, id}
      end)

    {links, next_id} = Enum.reduce(operations, {%{}, next_id}, &link(&1, &2, target))
    reads = Enum.frequencies(for {_id, link} <- links, {x, _position} <- link.folded, do: x.id)
    read = MapSet.new(for {_id, link} <- links, do: link.known)

    {%{region | operations: Enum.map(operations, &linked(&1, links, {reads, read}, graph))},
     next_id}
  end

  # A call's link has the table that it is given, the operands that this is of, and its result's table.
  defp link(operation, {links, next_id} = state, target) do
    with {rows, columns, weights, operands} <- rowwise(operation),
         true <- rows >= Target.least(target, @least_rows, 3),
         # The kernels copy rows whole.
         true <- Enum.all?(operands, fn {_x, [_down, across], _columns} -> across in 0..1 end),
         {known, folded, others} = sort_out(operands, rows, links),
         true <-
           (known != nil and others == []) or weights >= Target.least(target, @least_weights) do
      new = %{hd(operation.results) | id: next_id, typespec: Typespec.tensor({:u, 32}, {rows})}
      table = (others == [] && known) || new
      link = %{known: known, folded: folded, table: table, sizes: {rows, columns}}
      {Map.put(links, hd(operation.results).id, link), next_id + 1}
    else
      _other -> state
    end
  end

  # Of the operands whose rows differ, those with the first one's table can be folded.
  defp sort_out(operands, rows, links) do
    tables =
      for {{x, [down, across], columns}, position} <- Enum.with_index(operands), down != 0 do
        link = links[x.id]
        whole? = link != nil and {link.sizes, down, across} == {{rows, columns}, columns, 1}
        {{x, position}, if(whole?, do: link.table)}
      end

    known = Enum.find_value(tables, &elem(&1, 1))
    {folded, others} = Enum.split_with(tables, &(known != nil and elem(&1, 1) == known))
    {known, Enum.map(folded, &elem(&1, 0)), others}
  end

  # The rows and columns of the result, the number of weights, and each other operand with its
  # strides and columns.
  defp rowwise(%{results: [result], operands: operands} = operation) do
    kernel = Operation.kernel(operation)

    case {kernel, kernel && Map.new(operation.attributes[:backend_config])} do
      {product, %{sizes: [rows, depth, columns], batch: [], strides: strides}}
      when product in ~w(product quantized_product) ->
        {strides, [written]} = strides |> Enum.chunk_every(2) |> Enum.split(-1)
        widths = [depth | List.duplicate(columns, length(operands) - 1)]
        described = List.delete_at(Enum.zip([operands, strides, widths]), 1)
        written == [columns, 1] and {rows, columns, depth * columns, described}

      {"formula", %{sizes: [rows, columns], reduced: [1], strides: strides}} ->
        described = Enum.zip_with(operands, Enum.chunk_every(strides, 2), &{&1, &2, columns})
        Value.size(result) == rows * columns and {rows, columns, 0, described}

      _other ->
        nil
    end
  end

  defp rowwise(_operation), do: nil

  defp linked(%{results: [result]} = operation, links, {reads, read}, graph)
       when is_map_key(links, result.id) do
    %{known: known, folded: folded, table: table} = links[result.id]
    found = if table != known and table in read, do: table
    stays? = reads[result.id] == length(Graph.users(graph, result))

    folding =
      Enum.map([known, found, stays?], &if(&1, do: 1, else: 0)) ++ Enum.map(folded, &elem(&1, 1))

    if known || found do
      %{
        operation
        | operands: operation.operands ++ List.wrap(known),
          results: [result | List.wrap(found)]
      }
      |> update_in([Access.key!(:attributes), :backend_config], &(&1 ++ [folding: folding]))
    else
      operation
    end
  end

  defp linked(operation, _links, _reads, _graph), do: operation
end
