defmodule EXLA.Pass do
  @moduledoc false
  # A pass turns a graph into another that computes the same.
  #
  # Most only `use EXLA.Pass, operations: names`. Each operation of those names is then shown to
  # `rewrite/2`, in the graph as it was before the pass. The pass answers with values to take the
  # place of the results, which it builds as any program is built.

  alias EXLA.Graph
  alias EXLA.Graph.{Operation, Region, Source}
  alias EXLA.StableHLO.{Builder, Value}

  @typedoc """
  A map has the new value of each old one. It may also replace values of earlier operations, if
  nothing that stays has used them yet.
  """
  @type answer :: Value.t() | [Value.t()] | %{Value.t() => Value.t()} | nil | false

  @callback run(Graph.t(), EXLA.Target.t()) :: Graph.t()

  @doc "The new results, or `nil` or `false` to keep the operation. Its regions have had the pass."
  @callback rewrite(Operation.t(), Graph.t()) :: answer()

  @doc "In place of `rewrite/2`, with `use EXLA.Pass, operations: names, target: true`."
  @callback rewrite(Operation.t(), Graph.t(), EXLA.Target.t()) :: answer()

  @optional_callbacks rewrite: 2, rewrite: 3

  defmacro __using__(operations: names, target: true) do
    quote do
      @behaviour EXLA.Pass

      @impl true
      def run(graph, target),
        do: EXLA.Pass.rewrite_each(graph, unquote(names), __MODULE__, &rewrite(&1, &2, target))
    end
  end

  defmacro __using__(operations: names) do
    quote do
      @behaviour EXLA.Pass

      @impl true
      def run(graph, _target),
        do: EXLA.Pass.rewrite_each(graph, unquote(names), __MODULE__, &rewrite/2)
    end
  end

  @doc "Shows the operations with these names to `rewrite`, which belongs to `pass`."
  @spec rewrite_each(Graph.t(), [Operation.name()], module(), (Operation.t(), Graph.t() ->
                                                                 answer())) :: Graph.t()
  def rewrite_each(graph, names, pass, rewrite) do
    names = Enum.filter(names, &MapSet.member?(graph.names, &1))
    context = %{pass: pass, rewrite: rewrite, names: names, graph: graph}

    with [_ | _] <- names,
         {{body, replaced}, next_id} when replaced != %{} <-
           Builder.extend(graph, fn -> visit_region(graph.body, %{}, context) end) do
      Graph.new(body, next_id)
    else
      _untouched -> graph
    end
  end

  @doc "As `rewrite_each/4`, again and again until that changes nothing."
  @spec rewrite_all(Graph.t(), [Operation.name()], module(), (Operation.t(), Graph.t() ->
                                                                answer())) :: Graph.t()
  def rewrite_all(graph, names, pass, rewrite) do
    case rewrite_each(graph, names, pass, rewrite) do
      ^graph -> graph
      simpler -> rewrite_all(simpler, names, pass, rewrite)
    end
  end

  defp visit_region(region, replaced, context) do
    {operations, replaced} =
      Enum.reduce(region.operations, {[], replaced}, &visit(&1, &2, context))

    results = replace(region.results, replaced)
    {%{region | operations: Enum.reverse(operations), results: results}, replaced}
  end

  defp visit(operation, {done, replaced}, context) do
    {operation, replaced} = visit_regions(operation, replaced, context)

    if pairs = operation.name in context.names && ask(operation, context) do
      {old, new} = Enum.unzip(pairs)
      added = credit(Builder.take_operations(), operation, pairs, context.graph)
      added = Enum.map(added, &replace_within(&1, replaced))
      {Enum.reverse(added, done), bind(replaced, old, replace(new, replaced))}
    else
      {[replace_operands(operation, replaced) | done], replaced}
    end
  end

  # In a profile, a fused call has the name of its heaviest part, which is seldom its last.
  defp credit(added, %{source: nil}, _pairs, _graph), do: added

  defp credit(added, %{source: last}, pairs, graph) do
    {old, new} = Enum.unzip(pairs)
    inputs = new ++ Enum.flat_map(added, &Operation.inputs/1)
    source = old |> Source.replaced(inputs, graph) |> Source.heaviest(graph)
    for new <- added, do: if(new.source == last, do: %{new | source: source}, else: new)
  end

  defp visit_regions(%{regions: []} = operation, replaced, _context), do: {operation, replaced}

  defp visit_regions(operation, replaced, context) do
    {regions, replaced} =
      Enum.map_reduce(operation.regions, replaced, &visit_region(&1, &2, context))

    {%{operation | regions: regions}, replaced}
  end

  defp ask(operation, %{pass: pass, rewrite: rewrite, graph: graph}) do
    if answer = Builder.from(operation.source, fn -> rewrite.(operation, graph) end) do
      {old, new} =
        if is_map(answer) and not is_struct(answer),
          do: Enum.unzip(answer),
          else: {operation.results, List.wrap(answer)}

      Builder.expect!(new, Enum.map(old, & &1.typespec), "the results")
      Enum.zip(old, new)
    else
      Builder.take_operations()
      nil
    end
  rescue
    error ->
      reraise ArgumentError,
              "#{inspect(pass)} cannot take the operation #{Operation.describe(operation)}: " <>
                Exception.message(error),
              __STACKTRACE__
  end

  @doc "These values, with others for those whose ids are keys."
  @spec replace([Value.t()], %{integer() => Value.t()}) :: [Value.t()]
  def replace(values, replaced), do: Enum.map(values, &Map.get(replaced, &1.id, &1))

  defp replace_operands(operation, replaced) do
    if Enum.any?(operation.operands, &is_map_key(replaced, &1.id)),
      do: %{operation | operands: replace(operation.operands, replaced)},
      else: operation
  end

  @doc "Likewise for all that a region uses."
  @spec replace_in(Region.t(), %{integer() => Value.t()}) :: Region.t()
  def replace_in(region, replaced) do
    operations = Enum.map(region.operations, &replace_within(&1, replaced))
    %{region | operations: operations, results: replace(region.results, replaced)}
  end

  defp replace_within(operation, replaced) do
    regions = Enum.map(operation.regions, &replace_in(&1, replaced))
    replace_operands(%{operation | regions: regions}, replaced)
  end

  @doc "Adds an operation like this one, with the given fields changed, and returns its results."
  @spec again(Operation.t(), keyword()) :: [Value.t()]
  def again(operation, changes \\ []) do
    attributes =
      Enum.reduce(changes[:attributes] || [], operation.attributes, fn {name, _} = pair, all ->
        List.keystore(all, name, 0, pair)
      end)

    Builder.emit(
      operation.name,
      changes[:operands] || operation.operands,
      changes[:typespecs] || Enum.map(operation.results, & &1.typespec),
      attributes,
      changes[:regions] || operation.regions
    )
  end

  @doc """
  Adds a copy of a region's operations, applied to `arguments`, and returns its results.

  `:emit` is given each operation with the copies of its operands and regions, and the original,
  and adds what stands for it. `:retype` changes the typespecs of nested regions' parameters.
  """
  @spec inline(Region.t(), [Value.t()], keyword(function())) :: [Value.t()]
  def inline(region, arguments, opts \\ []) do
    emit = opts[:emit] || fn copy, _original -> again(copy) end
    copy(region, arguments, %{}, {emit, opts[:retype] || (& &1)})
  end

  defp copy(region, arguments, copies, how) do
    copies = bind(copies, region.parameters, arguments)
    replace(region.results, Enum.reduce(region.operations, copies, &copy_operation(&1, &2, how)))
  end

  defp copy_operation(operation, copies, {emit, retype} = how) do
    regions =
      for region <- operation.regions do
        typespecs = Enum.map(region.parameters, &retype.(&1.typespec))
        Builder.region(typespecs, &copy(region, &1, copies, how))
      end

    copy = %{operation | operands: replace(operation.operands, copies), regions: regions}

    bind(
      copies,
      operation.results,
      Builder.from(operation.source, fn -> emit.(copy, operation) end)
    )
  end

  defp bind(map, old, new), do: Enum.into(Enum.zip_with(old, new, &{&1.id, &2}), map)
end
