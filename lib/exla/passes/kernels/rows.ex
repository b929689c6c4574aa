defmodule EXLA.Passes.Kernels.Rows do
  @moduledoc false
  # Calls one kernel for sums and maxima and the elementwise work around them, as in a layer norm, a
  # batch norm, a log softmax or a variance. XLA makes a pass over memory for each reduction.

  @behaviour EXLA.Pass

  alias EXLA.{Fusion, Target}
  alias EXLA.Fusion.{Formula, Group, Reduction}
  alias EXLA.StableHLO.Value

  # Fewer elements side by side fill too few vectors.
  @least_run 32
  # In the innermost two axes, and so also in all.
  @least 512

  @impl true
  def run(graph, target), do: Fusion.run(graph, :reduce, __MODULE__, &plan(&1, &2, target))

  defp plan(%{operands: [x | _], results: [result]} = reduce, %{graph: graph} = scope, target) do
    with true <- Value.size(x) > Value.size(result) and Value.size(x) > 0,
         matrix = Group.along(Value.dims(x), reduce.attributes[:dimensions]),
         true <- pays?(matrix, target) and Group.admits?(matrix, reduce, graph),
         %Group{} = group <- largest(reduce, matrix, scope),
         group = Group.absorb(group, scope),
         %Formula{operands: [_ | _]} = formula <- Group.formula(group, [], graph) do
      %Reduction{
        formula: formula,
        matrix: matrix,
        results: Group.results(group),
        replaces: group.operations,
        least_block: Target.least(target, @least)
      }
    else
      _other -> nil
    end
  end

  defp pays?({_rows, _columns, spread}, target) do
    sizes = Enum.map(spread, &elem(&1, 0))

    List.last(sizes) >= Target.least(target, @least_run) and
      Enum.product(Enum.take(sizes, -2)) >= Target.least(target, @least)
  end

  defp largest(reduce, matrix, scope) do
    Enum.find(Group.grow(reduce, matrix, scope), &(Group.storable?(&1) or Group.sums_up?(&1))) ||
      Enum.find(Group.grow_with_statistics(reduce, matrix, scope), &Group.storable?/1)
  end
end
