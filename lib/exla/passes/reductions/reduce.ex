defmodule EXLA.Passes.Reductions.Reduce do
  @moduledoc false
  # Calls a loop for a sum, a product, a maximum, a minimum or its position, with the elementwise work
  # that leads up to it. XLA first writes all terms to memory, and compares floats without vectors.

  @behaviour EXLA.Pass

  alias EXLA.Fusion.Loop
  alias EXLA.Fusion.Loop.{Cone, Step}
  alias EXLA.{Graph, Operations, Pass, Target, Typespec}
  alias EXLA.Pass.{Common, Monoid}
  alias EXLA.StableHLO.Value

  # XLA fuses the terms into a reduction whose axes are no longer, and unrolls it if they are simple.
  @longest_fused 32
  @longest_unrolled 16
  # It compares floats without vectors, which is quicker only for so few.
  @longest_compared 2

  @inexact Operations.with_trait(:inexact)

  @impl true
  def run(graph, target) do
    if :reduce in graph.names or :composite in graph.names do
      # A cone has to see all that needs its values.
      merged = Common.merge(graph)
      scope = Cone.scope(merged, target)
      fuse = fn operation, _graph -> fuse(operation, scope) end

      with ^merged <- Pass.rewrite_each(merged, [:reduce, :composite], __MODULE__, fuse),
           do: graph
    else
      graph
    end
  end

  defp fuse(%{operands: [x | _], results: [result]} = operation, %{graph: graph} = scope) do
    with {monoid, axes, how} <- reduction(operation, graph),
         true <- Step.holds?(x) and Value.size(result) in 1..(Value.size(x) - 1)//1,
         true <- Monoid.large?(monoid, x, scope.target),
         {cone, written} = cone(x, result, scope),
         most = Target.least(scope.target, unrolled(cone, monoid, how, graph), 0),
         true <- Enum.product(Value.sizes!(x, axes)) > most,
         true <- worth_writing?(written, x, monoid, axes, graph) do
      Loop.emit(cone, result, {axes, [operation: Atom.to_string(monoid)] ++ how}, graph)
    end
  end

  defp fuse(_other, _scope), do: nil

  defp reduction(%{name: :reduce} = reduce, graph) do
    if monoid = Monoid.of(graph, reduce), do: {monoid, reduce.attributes[:dimensions], []}
  end

  defp reduction(%{attributes: [{:kind, :position} | opts], results: [result]}, _graph) do
    if Value.type(result) == {:s, 32},
      do: {opts[:of], [opts[:axis]], position: true, last: opts[:last]}
  end

  defp reduction(_other, _graph), do: nil

  # Slow steps are worth taking if what they lead to would otherwise outweigh all that they read.
  defp cone(x, result, %{graph: graph} = scope) do
    quick = Cone.of(x, result, scope)
    written = Cone.written_for_it(quick, graph)
    patient = written != [] and Cone.of(x, result, %{scope | patient?: true})

    if patient && 4 * Cone.bytes(patient, graph) < Cone.bytes(quick, graph),
      do: {patient, Cone.written_for_it(patient, graph)},
      else: {quick, written}
  end

  # How many terms of each result XLA takes more quickly, with its vectors across the results.
  defp unrolled(%{root: x, steps: steps, leaves: leaves}, monoid, how, graph) do
    operations = for {operation, name} <- steps, name != :same, do: operation

    cond do
      Enum.any?(operations, &(&1.name in @inexact or Step.slow_in_xla?(&1))) -> 0
      Enum.any?(leaves, &function?(&1, graph)) -> 0
      how[:position] -> @longest_unrolled
      Monoid.compares_floats?(monoid, x) -> @longest_compared
      length(operations) > 2 -> @longest_unrolled
      true -> @longest_fused
    end
  end

  # XLA writes the terms of a long reduction itself, and would compute a function twice for a short one.
  defp worth_writing?(sources, x, monoid, axes, graph) do
    long? = Enum.max(Value.sizes!(x, axes)) > @longest_fused or Monoid.compares_floats?(monoid, x)

    Enum.sum(Enum.map(sources, &Typespec.bytes(&1.typespec))) <= Typespec.bytes(x.typespec) and
      Enum.all?(sources, &(Monoid.affordable?(graph, &1) and (long? or function?(&1, graph))))
  end

  defp function?(value, graph),
    do: match?(%{name: name} when name in @inexact, Graph.producer(graph, value))
end
