defmodule EXLA.Passes.Reductions.Reduce do
  @moduledoc false
  # Calls a loop for a sum, a product, a maximum, a minimum or its position, with the elementwise work
  # that leads up to it. XLA first writes all terms to memory, and compares floats without vectors.

  @behaviour EXLA.Pass

  alias EXLA.Fusion.Loop
  alias EXLA.Fusion.Loop.{Cone, Step}
  alias EXLA.{Pass, Target}
  alias EXLA.Pass.{Common, Monoid}
  alias EXLA.StableHLO.Value

  # XLA fuses the terms into a reduction whose axes are no longer.
  @longest_fused 32
  # It unrolls a shorter row, and then uses vectors across the rows.
  @least_rolled 17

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
         cone = cone(x, result, scope),
         true <- not better_unrolled?(cone, monoid, axes, how, scope.target),
         true <-
           Enum.all?(
             Cone.written_for_it(cone, graph),
             &worth_writing?(&1, x, monoid, axes, graph)
           ) do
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

    patient =
      Cone.written_for_it(quick, graph) != [] and Cone.of(x, result, %{scope | patient?: true})

    if patient && 4 * Cone.bytes(patient, graph) < Cone.bytes(quick, graph),
      do: patient,
      else: quick
  end

  defp better_unrolled?(%{root: x, steps: steps}, monoid, axes, how, target) do
    Enum.product(Value.sizes!(x, axes)) < Target.least(target, @least_rolled) and
      (how[:position] == true or
         (not Monoid.compares_floats?(monoid, x) and
            elem(Monoid.around(x, [Enum.max(axes)]), 1) == 1)) and
      not Enum.any?(steps, &Step.slow_in_xla?(elem(&1, 0)))
  end

  defp worth_writing?(source, x, monoid, axes, graph) do
    Monoid.affordable?(graph, source) and
      (Monoid.compares_floats?(monoid, x) or Enum.max(Value.sizes!(x, axes)) > @longest_fused)
  end
end
