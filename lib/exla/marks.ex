defmodule EXLA.Marks do
  @moduledoc false
  # Puts calls into a program that note the time, for a profile. The CPU plugin has no profiler.
  #
  # A mark waits for some values, and is charged with the time since the mark before. They stand
  # only around the operations that XLA fuses with no other, so the program stays nearly as it was.

  alias EXLA.{Graph, Typespec}
  alias EXLA.Graph.{Operation, Region, Work}
  alias EXLA.StableHLO.{Builder, Kernels, Value}

  @typedoc "What a mark has waited for, and the kernel of ours that computed it, if any did."
  @type label :: {Operation.source() | nil, kernel :: String.t() | nil}

  @unfused EXLA.Operations.with_trait(:unfused)
  # Waiting for one of these would make XLA compute what it otherwise only looks through.
  @views [:constant, :optimization_barrier | EXLA.Operations.with_trait(:moves)]

  # A mark would take longer than a step of a loop whose operations are all smaller.
  @least_work 2000

  @doc "The marked program, and the label of each mark. Mark 0 is the start, and has none."
  @spec insert(Graph.t()) :: {Graph.t(), %{pos_integer() => label()}}
  def insert(graph) do
    {{body, labels}, next_id} = Builder.extend(graph, fn -> region(graph.body, %{}, graph) end)
    {Graph.new(body, next_id), labels}
  end

  defp region(region, labels, graph) do
    token = Builder.op(:after_all, [], Typespec.token())
    token = if region == graph.body, do: call(0, [token]), else: token

    start = %{
      done: Enum.reverse(Builder.take_operations()),
      token: token,
      labels: labels,
      pending: %{}
    }

    state =
      region.operations
      |> Enum.reduce(start, &visit(&1, &2, graph))
      |> settle(region.results, graph)

    {%{region | operations: Enum.reverse(state.done)}, state.labels}
  end

  defp visit(%{name: name} = operation, state, graph) when name in @unfused do
    state = settle(state, Operation.inputs(operation), graph)

    {regions, labels} =
      Enum.map_reduce(operation.regions, state.labels, fn inner, labels ->
        if name in [:while, :if] and not small?(inner, graph),
          do: region(inner, labels, graph),
          else: {inner, labels}
      end)

    # Our kernels ignore a token, which has them take turns.
    kernel = Operation.kernel(operation)
    operands = if kernel, do: operation.operands ++ [state.token], else: operation.operands
    done = [%{operation | operands: operands, regions: regions} | state.done]
    mark(%{state | done: done, labels: labels}, operation.results, {operation.source, kernel})
  end

  defp visit(operation, state, _graph) do
    pending = Enum.into(operation.results, state.pending, &{&1.id, operation})
    %{state | done: [operation | state.done], pending: pending}
  end

  defp small?(region, graph),
    do: Region.all?(region, &(&1.name in [:while, :if] or Work.of(&1, graph) < @least_work))

  # Marks the fused work that leads to `values`, under the name of its largest operation.
  defp settle(state, values, graph) do
    {found, pending} = Enum.map_reduce(values, state.pending, &claim([&1], &2, []))
    computed = for {value, [_ | _]} <- Enum.zip(values, found), do: value
    state = %{state | pending: pending}

    case Enum.concat(found) do
      [] ->
        state

      operations ->
        mark(state, computed, {Enum.max_by(operations, &Work.of(&1, graph)).source, nil})
    end
  end

  defp claim([], pending, found), do: {found, pending}

  defp claim([%Value{id: id} | rest], pending, found) do
    case Map.pop(pending, id) do
      {nil, pending} ->
        claim(rest, pending, found)

      {%{name: name} = view, pending} when name in @views ->
        claim(view.operands ++ rest, pending, found)

      {operation, pending} ->
        claim(operation.operands ++ rest, pending, [operation | found])
    end
  end

  defp mark(state, values, label) do
    number = map_size(state.labels) + 1
    token = call(number, values ++ [state.token])
    done = Enum.reverse(Builder.take_operations(), state.done)
    %{state | done: done, token: token, labels: Map.put(state.labels, number, label)}
  end

  defp call(number, operands) do
    opts = [config: [mark: number], side_effect: true]
    hd(Kernels.runtime("exla_mark", operands, [Typespec.token()], opts))
  end
end
