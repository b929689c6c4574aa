defmodule EXLA.Passes.Kernels.Matvec do
  @moduledoc false
  # Calls the kernel for the product of a large f32 matrix and a vector.

  use EXLA.Pass, operations: [:dot_general], target: true

  alias EXLA.StableHLO.{Kernels, Value}
  alias EXLA.Target

  # From here on, the product gains from a second thread.
  @least 512 * 512
  @least_columns 16

  @impl true
  def rewrite(%{operands: [x, y], results: [result], attributes: attributes}, _graph, target) do
    numbers = attributes[:dot_dimension_numbers]

    numbers[:lhs_batching_dimensions] == [] and
      Enum.all?([x, y, result], &(Value.type(&1) == {:f, 32})) and
      (call(x, numbers[:lhs_contracting_dimensions], y, result, target) ||
         call(y, numbers[:rhs_contracting_dimensions], x, result, target))
  end

  defp call(
         %{typespec: %{shape: {rows, columns} = shape}} = matrix,
         [axis],
         vector,
         result,
         target
       ) do
    rows * columns >= Target.least(target, @least) and
      columns >= Target.least(target, @least_columns) and Value.size(vector) == elem(shape, axis) and
      Kernels.call("exla_matvec", [matrix, vector], [result.typespec], axis: axis)
  end

  defp call(_tensor, _axes, _other, _result, _target), do: nil
end
