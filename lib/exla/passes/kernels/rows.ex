defmodule EXLA.Passes.Kernels.Rows do
  @moduledoc false
  # Calls one kernel for the sums and maxima of rows and the elementwise work around them, as in a
  # layer norm, an RMS norm, a log softmax or a variance. XLA makes a pass over memory for each reduction.

  @behaviour EXLA.Pass

  alias EXLA.{Fusion, Target}
  alias EXLA.Fusion.{Formula, Group}
  alias EXLA.StableHLO.Value

  # Shorter rows fill too few vectors, and longer ones do not stay in the cache.
  @least_columns 32
  @most_columns 16_384
  @least 512

  @impl true
  def run(graph, target), do: Fusion.run(graph, :reduce, __MODULE__, &plan(&1, &2, target))

  defp plan(%{operands: [x | _], results: [result]} = reduce, %{graph: graph} = scope, target) do
    with true <- Value.size(x) >= Target.least(target, @least),
         {rows, columns} = {Value.size(result), div(Value.size(x), Value.size(result))},
         matrix = {rows, columns, :whole_rows},
         true <- columns in Target.least(target, @least_columns, 2)..@most_columns,
         true <- Group.admits?(matrix, reduce, graph),
         groups = Group.grow(reduce, matrix, scope),
         %Group{} = group <- Enum.find(groups, &(Group.storable?(&1) or Group.sums_up?(&1))),
         group = Group.absorb(group, scope),
         %Formula{operands: [_ | _]} = formula <- Group.formula(group, [], graph) do
      call(group, formula, [rows, columns])
    else
      _other -> nil
    end
  end

  defp call(group, formula, [rows, _columns] = sizes) do
    fields = [target: "exla_rows", config: [sizes: sizes], factors: []]
    %{result: {view, _sizes}} = call = Fusion.call(group, formula, sizes, fields)

    if Group.storable?(group),
      do: call,
      else: %{call | config: call.config ++ [per_row: true], result: {view, [rows, 1]}}
  end
end
