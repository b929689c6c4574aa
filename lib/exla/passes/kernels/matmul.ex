defmodule EXLA.Passes.Kernels.Matmul do
  @moduledoc false
  # Calls the kernel for products of f32 and f64 matrices, and for long ones of f32 vectors.

  use EXLA.Pass, operations: [:dot_general], target: true

  alias EXLA.Passes.Reductions.LongSums
  alias EXLA.StableHLO.{Kernels, Shaping, Value}
  alias EXLA.Target

  # Below this many multiplications, XLA fuses the product with its neighbours.
  @least 32 * 32 * 32

  @impl true
  def rewrite(%{operands: [x, y], results: [result], attributes: attributes}, _graph, target) do
    {numbers, type} = {attributes[:dot_dimension_numbers], Value.type(result)}
    lhs = {x, numbers[:lhs_batching_dimensions], numbers[:lhs_contracting_dimensions]}
    rhs = {y, numbers[:rhs_batching_dimensions], numbers[:rhs_contracting_dimensions]}
    inner = size(x, elem(lhs, 2))
    matrices? = Enum.min([inner, size(x, free(lhs)), size(y, free(rhs))]) > 1

    if type in [f: 32, f: 64] and Value.type(x) == type and Value.type(y) == type and
         inner * Value.size(result) >= Target.least(target, @least) and
         (matrices? or (type == {:f, 32} and LongSums.long?(inner))) do
      {{x, x_batch, x_contract}, {y, y_batch, y_contract}} = {strided(lhs), strided(rhs)}

      Kernels.call("exla_matmul", [x, y], [result.typespec],
        lhs_batch: x_batch,
        lhs_contract: x_contract,
        rhs_batch: y_batch,
        rhs_contract: y_contract
      )
    end
  end

  # The kernel needs the contracted axes side by side, and likewise the free ones.
  defp strided({value, batch, contract} = factor) do
    if adjacent?(contract) and adjacent?(free(factor)) do
      factor
    else
      axes = Value.axes(value)
      moved = Shaping.transpose(value, batch ++ free(factor) ++ contract)
      {moved, Enum.take(axes, length(batch)), Enum.take(axes, -length(contract))}
    end
  end

  defp size(value, axes), do: Enum.reduce(axes, 1, &(elem(Value.shape(value), &1) * &2))

  defp free({value, batch, contract}), do: Value.axes(value) -- (batch ++ contract)

  defp adjacent?([]), do: true
  defp adjacent?([first | _] = axes), do: axes == Enum.to_list(first..(first + length(axes) - 1))
end
