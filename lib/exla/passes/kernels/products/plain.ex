defmodule EXLA.Passes.Kernels.Products.Plain do
  @moduledoc false
  # The call for products of matrices, and for those of f32 vectors that are long or large.

  alias EXLA.Graph.{Factor, Operation}
  alias EXLA.StableHLO.{Elementwise, Kernels, Shaping, Value}
  alias EXLA.{Sums, Target, Typespec}

  # Below this many multiplications, XLA fuses the product with its neighbours.
  @least 32 * 32 * 32
  # From here on, a product with a vector gains from a second thread.
  @least_with_vector 512 * 512
  # The kernel reads shorter rows one element at a time.
  @least_run 32

  @integers for kind <- [:s, :u], bits <- [8, 16, 32, 64], do: {kind, bits}
  @types [f: 32, f: 64, c: 64, c: 128] ++ @integers

  @spec call(Operation.t(), Target.t()) :: [Value.t()] | nil
  def call(%{operands: operands, results: [result]} = product, target) do
    {left, right} = Factor.pair(product)
    type = Value.type(result)
    depth = Factor.size(left, :contract)
    matrices? = Enum.min([depth, Factor.size(left, :free), Factor.size(right, :free)]) > 1

    if type in @types and Enum.all?(operands, &(Value.type(&1) == type)) and
         depth * Value.size(result) >= Target.least(target, @least) and
         (matrices? or (type == {:f, 32} and (Sums.long?(depth) or large?(left, right, target)))) do
      # Narrow integers wrap around to the same result in 32 bits.
      left = arranged(Map.update!(left, :value, &Kernels.widen/1), :contract)
      right = arranged(Map.update!(right, :value, &Kernels.widen/1), :free)
      wide = Typespec.to_type(result.typespec, Value.type(left.value))

      "exla_matmul"
      |> Kernels.call([left.value, right.value], [wide],
        lhs_batch: left.batch,
        lhs_contract: left.contract,
        rhs_batch: right.batch,
        rhs_contract: right.contract
      )
      |> Enum.map(&Elementwise.convert(&1, type))
    end
  end

  defp large?(left, right, target) do
    %{value: matrix, batch: batch} = Enum.max_by([left, right], &Value.size(&1.value))

    batch == [] and Value.size(matrix) >= Target.least(target, @least_with_vector) and
      List.last(Value.dims(matrix), 0) >= Target.least(target, @least_run)
  end

  # The kernel needs the contracted axes side by side, and likewise the free ones. Of integers, it needs
  # the `inner` kind last.
  defp arranged(%Factor{batch: batch, free: free, contract: contract} = factor, inner) do
    integers? = Value.type(factor.value) in @integers

    cond do
      integers? and inner == :free -> moved(factor, batch ++ contract ++ free)
      not integers? and adjacent?(contract) and adjacent?(free) -> factor
      true -> moved(factor, batch ++ free ++ contract)
    end
  end

  defp moved(factor, order) do
    places = &for(axis <- &1, do: Enum.find_index(order, fn old -> old == axis end))

    %Factor{
      value: Shaping.transpose(factor.value, order),
      batch: places.(factor.batch),
      free: places.(factor.free),
      contract: places.(factor.contract)
    }
  end

  defp adjacent?([]), do: true
  defp adjacent?([first | _] = axes), do: axes == Enum.to_list(first..(first + length(axes) - 1))
end
