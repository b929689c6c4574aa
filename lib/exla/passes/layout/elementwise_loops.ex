defmodule EXLA.Passes.Layout.ElementwiseLoops do
  @moduledoc false
  # Calls a loop for elementwise work that has a function for which XLA uses no vectors. And for a few
  # cheap steps or a copy on their own: XLA takes 50 to 100 µs to hand those to its threads and back.
  # It also reads a transposed operand one element at a time.

  @behaviour EXLA.Pass

  alias EXLA.Fusion.Loop
  alias EXLA.Fusion.Loop.{Cone, Operand, Step}
  alias EXLA.{Graph, Operations, Pass, Target, Typespec}
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  # A program of no more elements may still run on its caller's scheduler.
  @least_for_slow 4097
  # XLA keeps fewer bytes to one thread.
  @least_bytes 96 * 1024
  # If more go through the steps after the first, XLA's machine code gains what its threads lose.
  @most_further_bytes 2 * 1024 * 1024
  # XLA has vectors for these too, but ours are quicker, which pays for so many other steps.
  @quicker ~w(exponential log logistic)a
  @steps_per_function 2
  @least_line 64
  # The loop transposes squares of this side, in blocks of so many rows of its result.
  @square 16
  @most_block 1024 * 1024
  @inexact Operations.with_trait(:inexact)
  @copies ~w(broadcast_in_dim iota reshape reverse slice transpose)a

  @impl true
  def run(graph, target) do
    scope = Cone.scope(graph, target)
    cones = Map.new(plan(graph.body, scope, true), &{&1.root.id, &1})
    names = for {id, _cone} <- cones, uniq: true, do: graph.producers[id].name

    Pass.rewrite_each(graph, names, __MODULE__, fn %{results: [result | _]}, _graph ->
      if cone = cones[result.id], do: Loop.emit(cone, result, nil, graph)
    end)
  end

  defp plan(%{operations: operations}, scope, outermost?) do
    slow = Enum.reduce(operations, MapSet.new(), &after_slow(&1, &2, scope))

    {cones, _taken} =
      for %{results: [result]} <- Enum.reverse(operations), reduce: {[], MapSet.new()} do
        {cones, taken} ->
          cone =
            result.id not in taken and
              ((result.id in slow and slow(result, scope)) ||
                 (outermost? and cheap(result, scope)))

          if cone, do: {[cone | cones], MapSet.union(taken, cone.own)}, else: {cones, taken}
      end

    cones ++
      for %{regions: regions} <- operations, x <- regions, y <- plan(x, scope, false), do: y
  end

  # The values that elementwise work leads to from a slow step.
  defp after_slow(%{results: [result], operands: operands} = operation, found, scope) do
    %{graph: graph, target: target} = scope

    if Value.size(result) >= Target.least(target, @least_for_slow, 2) and
         (slow?(operation, graph) or Enum.any?(operands, &(&1.id in found))) and
         Step.quick?(operation, target) and Step.name(operation),
       do: MapSet.put(found, result.id),
       else: found
  end

  defp after_slow(_other, found, _target), do: found

  defp slow(result, %{graph: graph} = scope) do
    cone = Cone.of(result, result, scope)
    own = for {%{results: [x]} = step, _name} <- cone.steps, x.id in cone.own, do: step
    Enum.any?(own, &slow?(&1, graph)) and Pass.Monoid.affordable?(graph, result) and cone
  end

  # XLA divides by a constant with a product. A function that a reduction's loop reads is written anyway.
  defp slow?(%{name: name, operands: operands, results: [result]} = step, graph) do
    cond do
      name in @inexact and Enum.any?(Graph.users(graph, result), &reduces?/1) -> true
      not Step.slow_in_xla?(step) -> false
      true -> elem(Value.type(result), 0) == :f or not Graph.constant?(graph, List.last(operands))
    end
  end

  defp reduces?(user), do: user != :return and Operation.kernel(user) == "reduce"

  defp cheap(result, %{graph: graph, target: target} = scope) do
    with true <- Value.size(result) > 1 and Step.holds?(result) and read_whole?(result, scope),
         cone = Cone.of(result, result, scope),
         values = [result | cone.leaves],
         bytes = Enum.max(Enum.map(values, &Typespec.bytes(&1.typespec))),
         true <- bytes >= Target.least(target, @least_bytes),
         true <- Enum.all?(values, &(Value.type(&1) not in [f: 16, bf: 16])),
         {turned, straight} = Enum.split_with(cone.leaves, &turned?(&1, graph)),
         true <- Enum.all?(straight, &long_lines?(&1, scope)),
         true <-
           turned != [] or (few_steps?(cone, bytes, graph) and not Enum.any?(values, &complex?/1)),
         do: Cone.written_for_it(cone, graph) == [] and cone
  end

  defp few_steps?(cone, bytes, graph) do
    case for {operation, name} <- cone.steps, name != :same, do: operation.name do
      [] ->
        Graph.producer(graph, cone.root).name in @copies and copy?(cone, graph)

      all ->
        {functions, others} = Enum.split_with(all, &(&1 in @quicker))

        others -- @inexact == others and
          ((length(all) - 1) * bytes <= @most_further_bytes or
             length(others) <= @steps_per_function * length(functions))
    end
  end

  # XLA would fuse it into any other user. A result that takes over an argument's memory is XLA's too.
  defp read_whole?(value, %{graph: graph, target: target}) do
    Enum.all?(Graph.users(graph, value), fn
      :return -> not target.donates?
      %{name: name} -> name == :dot_general
    end)
  end

  defp complex?(value), do: elem(Value.type(value), 0) == :c

  defp turned?(leaf, graph) do
    factors = hd(Operand.all(leaf, graph)).view.factors

    case Enum.drop_while(factors, &(elem(&1, 1) != 1)) do
      [{own, 1} | [_ | _] = inner] ->
        {length, stride} = List.last(inner)
        row = Enum.product(Enum.map(inner, &elem(&1, 0))) * div(elem(Value.type(leaf), 1), 8)
        min(own, length) >= 2 * @square and stride > 1 and @square * row <= @most_block

      _in_order ->
        false
    end
  end

  # XLA's machine code is the quicker over short rows, and across rows.
  defp long_lines?(leaf, %{graph: graph, target: target}) do
    {size, stride} = List.last(hd(Operand.all(leaf, graph)).view.factors)
    size >= Target.least(target, @least_line) and abs(stride) <= 1
  end

  # To reshape what a program has computed costs nothing.
  defp copy?(%{leaves: [leaf], root: root}, graph) do
    %{view: %{source: source, factors: factors}, generated: generated} =
      hd(Operand.all(leaf, graph))

    whole? = factors == [{Value.size(source), 1}]

    Graph.users(graph, root) == [:return] and
      (Graph.producer(graph, source) == nil or
         (not whole? and (source != leaf or generated != nil)))
  end
end
