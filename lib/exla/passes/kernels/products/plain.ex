defmodule EXLA.Passes.Kernels.Products.Plain do
  @moduledoc false
  # The call for products of f32 and f64 matrices, and for those of f32 vectors that are long or large.

  alias EXLA.Graph.{Factor, Operation}
  alias EXLA.StableHLO.{Kernels, Shaping, Value}
  alias EXLA.{Sums, Target}

  # Below this many multiplications, XLA fuses the product with its neighbours.
  @least 32 * 32 * 32
  # From here on, a product with a vector gains from a second thread.
  @least_with_vector 512 * 512
  # The kernel reads shorter rows one element at a time.
  @least_run 32

  @spec call(Operation.t(), Target.t()) :: [Value.t()] | nil
  def call(%{operands: operands, results: [result]} = product, target) do
    {left, right} = Factor.pair(product)
    type = Value.type(result)
    depth = Factor.size(left, :contract)
    matrices? = Enum.min([depth, Factor.size(left, :free), Factor.size(right, :free)]) > 1

    if type in [f: 32, f: 64] and Enum.all?(operands, &(Value.type(&1) == type)) and
         depth * Value.size(result) >= Target.least(target, @least) and
         (matrices? or (type == {:f, 32} and (Sums.long?(depth) or large?(left, right, target)))) do
      left = strided(left)
      right = strided(right)

      Kernels.call("exla_matmul", [left.value, right.value], [result.typespec],
        lhs_batch: left.batch,
        lhs_contract: left.contract,
        rhs_batch: right.batch,
        rhs_contract: right.contract
      )
    end
  end

  defp large?(left, right, target) do
    %{value: matrix, batch: batch} = Enum.max_by([left, right], &Value.size(&1.value))

    batch == [] and Value.size(matrix) >= Target.least(target, @least_with_vector) and
      List.last(Value.dims(matrix), 0) >= Target.least(target, @least_run)
  end

  # The kernel needs the contracted axes side by side, and likewise the free ones.
  defp strided(%Factor{value: value, batch: batch, free: free, contract: contract} = factor) do
    if adjacent?(contract) and adjacent?(free) do
      factor
    else
      moved = Shaping.transpose(value, batch ++ free ++ contract)
      {batch, rest} = Enum.split(Value.axes(moved), length(batch))
      {free, contract} = Enum.split(rest, length(free))
      %Factor{value: moved, batch: batch, free: free, contract: contract}
    end
  end

  defp adjacent?([]), do: true
  defp adjacent?([first | _] = axes), do: axes == Enum.to_list(first..(first + length(axes) - 1))
end
