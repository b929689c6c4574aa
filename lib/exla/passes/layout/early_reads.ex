defmodule EXLA.Passes.Layout.EarlyReads do
  @moduledoc false
  # In a loop, XLA copies a tensor before each update if something else may still read the old one,
  # as in a swap of two elements. And it fuses a read into whatever uses it, however late that is.
  # So such a read is kept from being fused, and the update is made to depend on it.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass}
  alias EXLA.Graph.{InPlace, Operation}
  alias EXLA.StableHLO.{Constants, Control, Elementwise, Indexing, Reduction, Shaping, Value}

  @updates [:dynamic_update_slice, :scatter, :if, :while]
  @least_share 8

  @typedoc "The reads that each update waits for, by its first result."
  @type waits :: %{Value.t() => [Value.t()]}

  @impl true
  def run(graph, target) do
    with true <- :while in graph.names,
         {body, waits} when waits != %{} <- plan(graph.body, %{}, false, graph, target) do
      reads = waits |> Map.values() |> Enum.concat() |> MapSet.new()
      names = Enum.uniq(@updates ++ Enum.map(reads, &Graph.producer(graph, &1).name))

      body
      |> Graph.new(graph.next_id)
      |> Pass.rewrite_each(names, __MODULE__, fn operation, _ ->
        order(operation, waits, reads, target)
      end)
    else
      _nothing -> graph
    end
  end

  defp plan(region, waits, looped?, graph, target) do
    {operations, waits} =
      Enum.map_reduce(region.operations, waits, fn operation, waits ->
        looped? = looped? or operation.name == :while

        {regions, waits} =
          Enum.map_reduce(operation.regions, waits, &plan(&1, &2, looped?, graph, target))

        {%{operation | regions: regions}, waits}
      end)

    for %{name: name} = update when looped? and name in @updates <- operations,
        x <- InPlace.updated(update, target),
        match?([_, _ | _], Graph.users(graph, x)) and handle(update, target) != nil,
        reduce: {%{region | operations: operations}, waits} do
      {region, waits} -> postpone(region, update, x, waits, target)
    end
  end

  # Moves the update of `x` behind all that does not depend on it, if some of that has to read first.
  defp postpone(region, %{results: [key | _]} = update, x, waits, target) do
    inputs = &(Operation.inputs(&1) ++ Map.get(waits, List.first(&1.results), []))
    {early, [^update | late]} = split(region.operations, update, inputs)
    needed = needed(early, region.results ++ Enum.flat_map(late, inputs), inputs)

    reads =
      for operation <- early,
          x in Operation.inputs(operation),
          read = Enum.filter(operation.results, &(&1 in needed and part?(&1, x, target))),
          do: read

    case {Enum.concat(reads), Enum.any?(late, &(x in Operation.inputs(&1)))} do
      {[_ | _] = reads, false} ->
        {%{region | operations: early ++ [update | late]},
         Map.update(waits, key, reads, &(&1 ++ reads))}

      _none_or_too_late ->
        {region, waits}
    end
  end

  defp split(operations, update, inputs) do
    {tagged, _dependent} =
      Enum.map_reduce(operations, MapSet.new(), fn operation, dependent ->
        if operation == update or Enum.any?(inputs.(operation), &(&1 in dependent)),
          do: {{:late, operation}, Enum.into(operation.results, dependent)},
          else: {{:early, operation}, dependent}
      end)

    {Keyword.get_values(tagged, :early), Keyword.get_values(tagged, :late)}
  end

  defp needed(operations, wanted, inputs) do
    List.foldr(operations, MapSet.new(wanted), fn operation, needed ->
      if Enum.any?(operation.results, &(&1 in needed)),
        do: Enum.into(inputs.(operation), needed),
        else: needed
    end)
  end

  # To hold a read back costs a pass over it.
  defp part?(read, x, target) do
    whole_bytes?(read) and
      (not InPlace.large?(read, target) or @least_share * Value.size(read) <= Value.size(x))
  end

  defp small?(x, target), do: whole_bytes?(x) and not InPlace.large?(x, target)

  defp whole_bytes?(%{typespec: %{type: {_kind, bits}}} = x), do: bits >= 8 and Value.size(x) > 0
  defp whole_bytes?(_token), do: false

  # The place of an operand by which an update can be held back: an index, a predicate or a counter.
  defp handle(%{name: :dynamic_update_slice}, _target), do: 2

  defp handle(update, target),
    do:
      Enum.find_index(
        update.operands,
        &(small?(&1, target) and elem(Value.type(&1), 0) in [:s, :u, :pred])
      )

  defp order(%{results: results, operands: operands} = operation, waits, reads, target) do
    awaited = waits[List.first(results)]

    if awaited || Enum.any?(results, &(&1 in reads)) do
      hold = fn operand -> Enum.reduce(awaited, operand, &depend(&2, &1)) end

      operands =
        if awaited, do: List.update_at(operands, handle(operation, target), hold), else: operands

      operation
      |> Pass.again(operands: operands)
      |> Enum.zip_with(results, &if(&2 in reads, do: computed_once(&1), else: &1))
    end
  end

  # XLA counts a window as too costly to repeat, even one of a single element. LLVM drops it.
  # Floats pass as integers, or XLA would widen narrow ones and lose their subnormal numbers.
  defp computed_once(%{typespec: %{type: {kind, bits} = type}} = x)
       when kind in [:f, :bf, :f8_e4m3fn],
       do: x |> Elementwise.bitcast({:u, bits}) |> computed_once() |> Elementwise.bitcast(type)

  defp computed_once(%{typespec: %{shape: {}}} = x),
    do: x |> Shaping.reshape({1}) |> computed_once() |> Shaping.reshape({})

  defp computed_once(x) do
    window = for _axis <- Value.axes(x), do: 1

    Reduction.reduce_window(x, Constants.constant(0, Value.type(x)), window, [], fn _zero, x ->
      x
    end)
  end

  # The barrier keeps XLA from seeing that both choices are one.
  defp depend(x, read) do
    first = read |> Indexing.slice(for _axis <- Value.axes(read), do: 0..0) |> Shaping.reshape({})

    Elementwise.select(
      Elementwise.compare(first, :eq, 0),
      x,
      hd(Control.optimization_barrier([x]))
    )
  end
end
