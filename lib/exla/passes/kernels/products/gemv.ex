defmodule EXLA.Passes.Kernels.Products.GEMV do
  @moduledoc false
  # The call for the product of a large f32 matrix and a vector.

  alias EXLA.Graph.{Factor, Operation}
  alias EXLA.StableHLO.{Kernels, Value}
  alias EXLA.Target

  # From here on, the product gains from a second thread.
  @least 512 * 512
  @least_columns 16

  @spec call(Operation.t(), Target.t()) :: [Value.t()] | nil
  def call(%{operands: operands, results: [result]} = product, target) do
    {left, right} = Factor.pair(product)

    if left.batch == [] and Enum.all?([result | operands], &(Value.type(&1) == {:f, 32})),
      do:
        multiply(left, right.value, result, target) || multiply(right, left.value, result, target)
  end

  defp multiply(%Factor{value: matrix, contract: [axis], free: [_]}, vector, result, target) do
    {_rows, columns} = shape = Value.shape(matrix)

    if Value.size(matrix) >= Target.least(target, @least) and
         columns >= Target.least(target, @least_columns) and
         Value.size(vector) == elem(shape, axis),
       do: Kernels.call("exla_matvec", [matrix, vector], [result.typespec], axis: axis)
  end

  defp multiply(_no_matrix, _other, _result, _target), do: nil
end
