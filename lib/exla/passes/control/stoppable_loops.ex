defmodule EXLA.Passes.Control.StoppableLoops do
  @moduledoc false
  # Has each loop also end when its run is cancelled. The program gains a last parameter, which the
  # runtime supplies and changes from outside: see `native/runtime/scheduling/stop_flag.rs`.
  # A call in each step would do too, but then XLA makes no native code of a small loop.

  @behaviour EXLA.Pass

  import EXLA.StableHLO.Elementwise, only: [add: 2, bitwise_and: 2, compare: 3]

  alias EXLA.{Graph, Pass, Target, Typespec}
  alias EXLA.Graph.{Loop, Operation, Region, Work}
  alias EXLA.Passes.Control.StoppableLoops.{Checkpoints, Lockstep}
  alias EXLA.StableHLO.{Builder, Constants, Indexing, Shaping, Value}

  @flag_size 64
  @counter Typespec.tensor({:u, 32}, {})

  @doc "What tells the runtime that a parameter is the flag. It has to be the last attribute."
  @spec attributes() :: keyword(true)
  def attributes, do: ["exla.stop_flag": true]

  @impl true
  def run(%Graph{body: body} = graph, target) do
    together? = target.partitions > 1 or Lockstep.collectives(body) != []
    graph = with_flag(graph, target, together?)
    if together?, do: graph, else: Checkpoints.insert(graph, target)
  end

  defp with_flag(%Graph{body: body} = graph, target, together?) do
    with true <- :while in graph.names,
         [_ | _] = long <- long_loops(body, graph, target),
         foreign? = not Region.all?(body, &(not Operation.foreign?(&1))),
         true <- not together? or (Lockstep.possible?(body) and not foreign?) do
      typespec = Typespec.tensor({:u, 8}, {@flag_size * target.partitions})
      flag = %Value{id: graph.next_id, typespec: typespec, scope: 0}
      body = %{body | parameters: body.parameters ++ [flag]}
      graph = %{graph | body: body, next_id: flag.id + 1}
      long = MapSet.new(long)

      Pass.rewrite_each(graph, [:while], __MODULE__, fn loop, _graph ->
        loop.results in long and stopping(loop, flag, graph, target, foreign?)
      end)
    else
      _none -> graph
    end
  end

  defp stopping(loop, flag, graph, target, foreign?) do
    cond do
      target.partitions > 1 or Lockstep.collectives(loop) != [] ->
        Lockstep.heeding(loop, flag, graph)

      # The runtime discards what a stopped loop leads to. Another library's handler must not see it.
      foreign? ->
        loop |> heeding(flag, graph) |> Enum.map(&Checkpoints.unless_stopped/1)

      true ->
        heeding(loop, flag, graph)
    end
  end

  defp long_loops(region, graph, target) do
    for %{name: name} = operation when name in [:while, :if] <- region.operations,
        work = Work.of(operation, graph),
        work == :infinity or work > Target.least(target, Work.short()),
        own = if(name == :while, do: [operation.results], else: []),
        results <- own ++ Enum.flat_map(operation.regions, &long_loops(&1, graph, target)),
        do: results
  end

  # The byte to read is chosen by the loop's own counter, or else by a new one.
  defp heeding(%{regions: [condition, body]} = loop, flag, graph) do
    going? = fn step ->
      byte = Indexing.dynamic_slice(flag, [bitwise_and(step, @flag_size - 1)], [1])
      bitwise_and(hd(condition.results), compare(Shaping.reshape(byte, {}), :eq, 0))
    end

    case Loop.counters(loop, graph) do
      [index | _] ->
        step = Enum.at(condition.parameters, index)
        Pass.again(loop, regions: [extend(condition, [], fn [] -> going?.(step) end), body])

      [] ->
        operands = loop.operands ++ [Constants.constant(0, @counter.type)]

        regions = [
          extend(condition, [@counter], fn [step] -> going?.(step) end),
          extend(body, [@counter], fn [step] -> body.results ++ [add(step, 1)] end)
        ]

        typespecs = Enum.map(operands, & &1.typespec)

        loop
        |> Pass.again(operands: operands, typespecs: typespecs, regions: regions)
        |> Enum.drop(-1)
    end
  end

  # The region with more parameters, and the results that `finish` gives for those.
  defp extend(region, typespecs, finish) do
    more = Builder.region(typespecs, finish)

    %Region{
      parameters: region.parameters ++ more.parameters,
      operations: region.operations ++ more.operations,
      results: more.results
    }
  end
end
