defmodule EXLA.Passes.Kernels.Rows do
  @moduledoc false
  # Calls one kernel for sums and maxima and the elementwise work around them, as in a norm, a log
  # softmax or their gradients, and for elementwise work with several results, as in a recurrent cell.
  # XLA makes a pass over memory for each reduction and for each result.

  @behaviour EXLA.Pass

  alias EXLA.Fusion.{Cluster, Formula, Group, Levels, Reduction}
  alias EXLA.{Graph, Pass, Target}
  alias EXLA.Graph.{Region, Source}
  alias EXLA.Pass.{Common, Monoid}
  alias EXLA.StableHLO.{Builder, Value}

  # Fewer elements side by side fill too few vectors.
  @least_run 32
  # In the innermost two axes, and so also in all.
  @least 512
  # Without a reduction, fewer elements do not repay the call.
  @least_elements 4096
  # XLA's own loops wait less for memory that no cache holds.
  @most_elements 4 * 1024 * 1024
  # The values of longer rows do not stay in the first-level cache.
  @widest 1024
  # XLA can compute a result in the place of an operand, where it would have to copy a call's.
  @least_in_place 65_536
  @few_rows 32
  @least_columns 32_768
  @most_results 31
  @functions ~w(erf exponential logistic tanh)a

  @impl true
  def run(graph, target) do
    # Nx computes the mean of a norm twice, and a gradient would need both.
    merged = Common.merge(graph)

    case Builder.extend(merged, fn -> fuse(merged.body, %{}, merged, target) end) do
      {{_body, replaced}, _next_id} when replaced == %{} ->
        graph

      {{body, replaced}, next_id} ->
        body |> Pass.replace_in(replaced) |> sort() |> Graph.new(next_id)
    end
  end

  defp fuse(region, replaced, graph, target) do
    {operations, replaced} =
      Enum.map_reduce(region.operations, replaced, fn operation, replaced ->
        # A loop's next state takes over the memory of the last.
        inner = %{target | donates?: operation.name == :while or target.donates?}

        {regions, replaced} =
          Enum.map_reduce(operation.regions, replaced, &fuse(&1, &2, graph, inner))

        {%{operation | regions: regions}, replaced}
      end)

    calls = plan(region, MapSet.new(), graph, target)

    # A view into a call's operations would keep them alive.
    written = for {_source, call} <- calls, %{id: id} <- call.results, do: id
    outside = %{graph | producers: Map.drop(graph.producers, written)}

    replaced =
      for {source, call} <- calls,
          {old, new} <- Builder.from(source, fn -> Reduction.emit(call, outside) end),
          into: replaced,
          do: {old.id, new}

    {%{region | operations: operations ++ Builder.take_operations()}, replaced}
  end

  defp sort(region) do
    inner = for x <- region.operations, do: %{x | regions: Enum.map(x.regions, &sort/1)}
    Region.sort(%{region | operations: inner})
  end

  # No value is computed both here and by XLA: a maximum's gradient looks for the very same bits.
  defp plan(region, left, graph, target) do
    members = Levels.of(region, graph, &(fits?(&1, target) and hd(&1.results).id not in left))
    clusters = Enum.map(Cluster.all(members, graph), &{&1, call(&1, graph, target)})

    case Enum.flat_map(clusters, &given_up(&1, members, graph)) do
      [] ->
        for {cluster, call} <- clusters, do: {Source.heaviest(cluster.operations, graph), call}

      more ->
        plan(region, Enum.into(more, left), graph, target)
    end
  end

  defp fits?(%{name: :reduce, operands: [x | _], results: [result]} = reduce, target) do
    with true <- Value.size(x) > Value.size(result) and Value.size(result) > 0,
         {_rows, _columns, spread} = Group.along(Value.dims(x), reduce.attributes[:dimensions]),
         sizes = Enum.map(spread, &elem(&1, 0)) do
      List.last(sizes) >= Target.least(target, @least_run) and
        Enum.product(Enum.take(sizes, -2)) >= Target.least(target, @least) and
        not few_rows?(x, result, spread)
    end
  end

  defp fits?(%{results: [result]}, _target),
    do: Value.type(result) != :token and Value.size(result) > 0

  defp fits?(_other, _target), do: false

  # Down these, XLA keeps its sums in registers, and the kernel has its own in f64 and in memory.
  defp few_rows?(x, result, spread) do
    match?({_size, 1}, List.last(spread)) and Value.size(result) >= @least_columns and
      Value.size(x) <= @few_rows * Value.size(result)
  end

  # What only leads up to a reduction may still find a cluster without it.
  defp given_up({%{operations: operations, key: key}, nil}, members, _graph),
    do:
      for(
        %{results: [%{id: id}]} <- operations,
        elem(key, 2) == nil or members[id].key == key,
        do: id
      )

  defp given_up({%{results: results}, _call}, members, graph) do
    for %{id: id} = result <- results,
        elem(members[id].key, 2) == nil and not Monoid.affordable?(graph, result),
        do: id
  end

  defp call(%{key: {_level, _size, matrix}, results: results} = cluster, graph, target) do
    with true <- length(results) <= @most_results and pays?(cluster, graph, target),
         %Formula{operands: [_ | _]} = formula <-
           Formula.new(results, cluster.expressions, [], graph) do
      %Reduction{
        formula: formula,
        matrix: matrix || in_rows(Value.dims(hd(results))),
        results: results,
        least_block: Target.least(target, @least)
      }
    else
      _other -> nil
    end
  end

  defp pays?(%{key: {_level, size, nil}} = cluster, graph, target) do
    returned? = Enum.any?(cluster.results, &(:return in Graph.users(graph, &1)))

    size in Target.least(target, @least_elements, 2)..@most_elements and
      not (target.donates? and returned? and size >= @least_in_place) and
      (Enum.count(cluster.results, &(not only_compared?(&1, graph))) > 1 or functions?(cluster))
  end

  defp pays?(%{key: {_level, size, _matrix}} = cluster, _graph, _target) do
    Enum.any?(cluster.results, &(Value.size(&1) == size)) or functions?(cluster) or
      Enum.count(cluster.operations, &(&1.name == :reduce)) > 1
  end

  # XLA would not write it to memory.
  defp only_compared?(value, graph),
    do: Enum.all?(Graph.users(graph, value), &match?(%{name: :compare}, &1))

  defp functions?(%{operations: operations}),
    do:
      length(operations) > 3 and
        Enum.any?(operations, &(&1.name in @functions))

  # Rows end where an axis does, or divide one, so that a broadcast has strides.
  defp in_rows(dims) do
    size = Enum.product(dims)
    ends = dims |> Enum.reverse() |> Enum.scan(&*/2)
    run = Enum.find(ends, size, &(&1 >= @least_run))
    inner = ends |> Enum.take_while(&(&1 < run)) |> List.last(1)
    divides? = &(rem(run, &1) == 0 and rem(&1, inner) == 0)
    columns = Enum.find(min(run, @widest)..@least_run//-1, run, divides?)
    Group.along([div(size, columns), columns], [1])
  end
end
