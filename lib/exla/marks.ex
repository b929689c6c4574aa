defmodule EXLA.Marks do
  @moduledoc false
  # Puts calls into a program that note the time, for a profile. The CPU plugin has no profiler.
  #
  # A mark waits for some values, and is charged with the time since the mark before. They stand
  # only where XLA writes a value to memory anyway, so the program stays nearly as it was.
  #
  # XLA starts whatever is ready, and its time would go to whichever mark came next. So work also waits
  # for the mark before it: our own calls take its token, and any other large work passes a gate.

  alias EXLA.{Graph, Operations, Typespec}
  alias EXLA.Graph.{Operation, Region, Source, Work}
  alias EXLA.StableHLO.{Builder, Constants, Elementwise, Kernels, Value}

  @typedoc "What a mark has waited for, and the kernel of ours that computed it, if any did."
  @type label :: {Source.t() | nil, kernel :: String.t() | nil}

  @unfused Operations.with_trait(:unfused)
  @costly Operations.with_trait(:costly)
  # Waiting for one of these would make XLA compute what it otherwise only looks through.
  @views [:constant, :iota, :optimization_barrier | Operations.with_trait(:moves)]

  # A mark would take longer than a step of a loop whose operations are all smaller.
  @least_work 2000
  # Less takes a few microseconds, and may share a row.
  @least_alone 30_000

  @doc "The marked program, and the label of each mark. Mark 0 is the start, and has none."
  @spec insert(Graph.t()) :: {Graph.t(), %{pos_integer() => label()}}
  def insert(graph) do
    {{body, labels}, next_id} = Builder.extend(graph, fn -> region(graph.body, %{}, graph) end)
    {Graph.new(body, next_id), labels}
  end

  # Operations are `pending` until something needs them, and are then placed before their mark.
  defp region(region, labels, graph) do
    token = Builder.op(:after_all, [], Typespec.token())
    [token, passed] = if region == graph.body, do: call(0, [token]), else: [token, nil]

    start = %{
      done: Enum.reverse(Builder.take_operations()),
      token: token,
      passed: passed,
      labels: labels,
      pending: %{},
      graph: graph
    }

    state = region.operations |> Enum.reduce(start, &visit/2) |> settle(region.results, true)
    {%{region | operations: Enum.reverse(state.done)}, state.labels}
  end

  defp visit(%{name: name} = operation, %{graph: graph} = state) when name in @unfused do
    state = settle(state, Operation.inputs(operation), name in [:custom_call, :scatter, :sort])

    {regions, labels} =
      Enum.map_reduce(operation.regions, state.labels, fn inner, labels ->
        if name in [:while, :if] and not small?(inner, graph),
          do: region(inner, labels, graph),
          else: {inner, labels}
      end)

    kernel = Operation.kernel(operation)
    label = {Source.of(operation), kernel}
    operation = %{operation | regions: regions}

    operation =
      cond do
        name == :custom_call and not Operation.foreign?(operation) ->
          %{operation | operands: operation.operands ++ [state.token]}

        name in [:while, :if, :custom_call] or not large?([operation], graph) ->
          operation

        true ->
          gate(operation, state)
      end

    mark(add(%{state | labels: labels}, operation), operation.results, label)
  end

  defp visit(operation, state) do
    state = %{state | pending: Enum.into(operation.results, state.pending, &{&1.id, operation})}

    if Operation.effects?(operation) or
         (operation.name in @costly and large?([operation], state.graph)),
       do: settle(state, Enum.take(operation.results, 1), false),
       else: state
  end

  defp small?(region, graph),
    do: Region.all?(region, &(&1.name in [:while, :if] or Work.of(&1, graph) < @least_work))

  defp large?(operations, graph), do: Enum.any?(operations, &(Work.of(&1, graph) >= @least_alone))

  # Places and marks the fused work that leads to `values`. If they are `stored?`, to move one is work too.
  defp settle(state, values, stored?) do
    {groups, pending} =
      Enum.map_reduce(values, state.pending, fn value, pending ->
        {operations, pending} = claim(value, {[], pending})
        work = Enum.reject(operations, &(&1.name in @views)) ++ copy(operations, stored?)
        {%{values: [value], operations: Enum.reverse(operations), work: work}, pending}
      end)

    groups
    |> Enum.chunk_by(&(large?(&1.work, state.graph) && &1.values))
    |> Enum.reduce(%{state | pending: pending}, &place/2)
  end

  defp copy([%{name: :reshape} | earlier], true), do: copy(earlier, true)

  defp copy([%{name: name} = last | _], true) when name in [:transpose, :broadcast_in_dim],
    do: [last]

  defp copy(_operations, _stored?), do: []

  defp claim(%Value{id: id}, {found, pending}) do
    case pending do
      %{^id => operation} ->
        pending = Map.drop(pending, Enum.map(operation.results, & &1.id))
        {found, pending} = Enum.reduce(Operation.inputs(operation), {found, pending}, &claim/2)
        {[operation | found], pending}

      %{} ->
        {found, pending}
    end
  end

  defp place(groups, %{graph: graph} = state) do
    work = Enum.flat_map(groups, & &1.work)

    # A gate before small work would keep XLA from folding constants, which can change last bits.
    large = MapSet.new(for operation <- work, large?([operation], graph), do: operation.results)

    {state, _behind} =
      for group <- groups, operation <- group.operations, reduce: {state, MapSet.new()} do
        {state, behind} ->
          behind? = Enum.any?(operation.operands, &(&1 in behind))
          gate? = operation.results in large and not behind?
          state = add(state, if(gate?, do: gate(operation, state), else: operation))
          {state, if(behind? or gate?, do: Enum.into(operation.results, behind), else: behind)}
      end

    computed = for %{work: [_ | _], values: [value]} <- groups, do: value
    if work == [], do: state, else: mark(state, computed, {Source.heaviest(work, graph), nil})
  end

  # A mark's result is always true. XLA fuses a `select` on it, and so has to wait for it.
  defp gate(operation, %{passed: nil}), do: operation

  defp gate(%{operands: operands} = operation, %{passed: passed, graph: graph}) do
    gates =
      for {%{typespec: %{type: {_, bits}}}, _index} = gate <- Enum.with_index(operands),
          bits >= 8,
          do: gate

    cheapest = fn {x, _index} -> {Graph.constant?(graph, x), Value.size(x)} end

    case Enum.min_by(gates, cheapest, fn -> nil end) do
      nil ->
        operation

      {x, index} ->
        %{
          operation
          | operands:
              List.replace_at(operands, index, Elementwise.select(passed, x, unlike(x, graph)))
        }
    end
  end

  # A choice between equals would be dropped.
  defp unlike(x, graph) do
    case {Value.type(x), Graph.splat(graph, x)} do
      {{:pred, _bits} = type, truth} -> Constants.constant(truth == false, type)
      {type, number} -> Constants.constant(if(number == 0, do: 1, else: 0), type)
    end
  end

  defp add(state, operation),
    do: %{state | done: [operation | Enum.reverse(Builder.take_operations(), state.done)]}

  defp mark(state, values, label) do
    number = map_size(state.labels) + 1
    [token, passed] = call(number, values ++ [state.token])
    done = Enum.reverse(Builder.take_operations(), state.done)

    %{
      state
      | done: done,
        token: token,
        passed: passed,
        labels: Map.put(state.labels, number, label)
    }
  end

  defp call(number, operands) do
    results = [Typespec.token(), Typespec.tensor({:pred, 8}, {})]
    Kernels.runtime("exla_mark", operands, results, config: [mark: number], side_effect: true)
  end
end
