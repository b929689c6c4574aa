defmodule EXLA.Passes.Layout.FoldedRows do
  @moduledoc false
  # A product computes equal rows once, but would copy them all over its result, only for the next
  # kernel to compare them again. So kernels that work row by row hand on a table of the equal rows,
  # and a matrix that nothing else reads stays folded. See native/compute/equal_rows.rs.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Target, Typespec}
  alias EXLA.Graph.Operation
  alias EXLA.Pass.Products
  alias EXLA.StableHLO.Value

  # Fewer rows are copied and compared in the cache.
  @least_rows 16
  # A product with fewer weights does not look for equal rows: see native/compute/gemm/dense.rs.
  @least_weights 96 * 1024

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
    calls = for %{results: [first | _]} <- operations, link = links[first.id], do: link
    reads = Enum.frequencies(for link <- calls, {x, _position} <- link.folded, do: x.id)
    read = MapSet.new(calls, & &1.known)

    {%{region | operations: Enum.map(operations, &linked(&1, links, {reads, read}, graph))},
     next_id}
  end

  # A result's link has the table that its call is given, the operands that this is of, and its own table.
  defp link(operation, state, target) do
    if Operation.kernel(operation) == "attention",
      do: link_attention(operation, state),
      else: link_rowwise(operation, state, target)
  end

  # Attention reads a table whose rows are whole sequences, and hands on none.
  defp link_attention(%{results: [result]} = call, {links, next_id} = state) do
    config = Map.new(call.attributes[:backend_config])
    factors = Enum.take(call.operands, 3)
    tables = for x <- factors, uniq: true, do: links[x.id][:table]
    outermost = Enum.take_every(config.strides, length(config.batch) + 2)
    strides = Enum.take(outermost, 3) ++ [List.last(outermost)]

    with [sequences | _] when sequences > 1 <- config.batch,
         [%Value{} = table] <- tables,
         0 <- rem(Value.size(table), sequences),
         true <-
           Enum.map(strides, &(&1 * sequences)) == Enum.map(factors ++ [result], &Value.size/1) do
      link = %{known: table, folded: Enum.with_index(factors), table: nil, sizes: nil}
      {Map.put(links, result.id, link), next_id}
    else
      _other -> state
    end
  end

  defp link_rowwise(operation, {links, next_id} = state, target) do
    with {rows, widths, weights, operands} <- rowwise(operation),
         true <- rows >= Target.least(target, @least_rows, 3),
         # The kernels copy rows whole.
         true <- Enum.all?(operands, fn {_x, [_down, across], _columns} -> across in 0..1 end),
         {known, folded, others} = sort_out(operands, rows, links),
         true <-
           (known != nil and others == []) or weights >= Target.least(target, @least_weights) do
      new = %{hd(operation.results) | id: next_id, typespec: Typespec.tensor({:u, 32}, {rows})}
      table = (others == [] && known) || new
      link = &%{known: known, folded: folded, table: table, sizes: {rows, &1}}

      {Enum.into(Enum.zip_with(operation.results, widths, &{&1.id, link.(&2)}), links),
       next_id + 1}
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

  # The rows of the results, the columns of each, the number of weights, and each other operand with
  # its strides and columns.
  defp rowwise(operation) do
    case Products.of(operation) do
      %{rows: rows, depth: depth, left: {left, strides}, layers: layers} ->
        widths = Enum.map(layers, & &1.columns)

        others =
          for layer <- layers, {x, strides} <- layer.others, do: {x, strides, layer.columns}

        Enum.all?(layers, &(elem(&1.result, 1) == [&1.columns, 1])) and
          {rows, widths, depth * Enum.sum(widths), [{left, strides, depth} | others]}

      nil ->
        Operation.kernel(operation) == "formula" and
          of_formula(operation, Map.new(operation.attributes[:backend_config]))
    end
  end

  defp of_formula(%{results: [result]} = call, %{sizes: [rows, columns], reduced: [1]} = config) do
    described =
      Enum.zip_with(call.operands, Enum.chunk_every(config.strides, 2), &{&1, &2, columns})

    Value.size(result) == rows * columns and {rows, [columns], 0, described}
  end

  defp of_formula(_call, _config), do: nil

  defp linked(%{results: [first | _] = results} = operation, links, {reads, read}, graph)
       when is_map_key(links, first.id) do
    %{known: known, folded: folded, table: table} = links[first.id]
    found = if table != known and table in read, do: table
    bit = &if(&1, do: 1, else: 0)
    stays = for x <- results, do: bit.(Map.get(reads, x.id, 0) == length(Graph.users(graph, x)))
    stays = Integer.undigits(Enum.reverse(stays), 2)
    folding = [bit.(known), bit.(found), stays | Enum.map(folded, &elem(&1, 1))]

    if known || found do
      %{
        operation
        | operands: operation.operands ++ List.wrap(known),
          results: results ++ List.wrap(found)
      }
      |> update_in([Access.key!(:attributes), :backend_config], &(&1 ++ [folding: folding]))
    else
      operation
    end
  end

  defp linked(operation, _links, _reads, _graph), do: operation
end
