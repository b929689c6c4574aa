defmodule EXLA.Passes.Kernels.Products.Thin do
  @moduledoc false
  # A product with a vector whose matrix has short rows, or few, becomes a sum of products, for `:reduce`.

  alias EXLA.Graph
  alias EXLA.Graph.{Factor, Operation}
  alias EXLA.Pass.{Monoid, Weights}
  alias EXLA.StableHLO.{Elementwise, Reduction, Shaping, Value}

  # The GEMV reads shorter rows one element at a time, and gives a single row to one thread.
  @least_run 32
  # With fewer terms in each sum, it waits for its results.
  @least_depth 9
  @tiny_side 8
  @many_rows 65_536

  @spec as_sum(Operation.t(), Graph.t(), Weights.t()) :: Value.t() | nil
  def as_sum(
        %{operands: operands, results: [result]} = product,
        graph,
        %{target: target} = weights
      ) do
    [vector, matrix] =
      product |> Factor.pair() |> Tuple.to_list() |> Enum.sort_by(&Factor.size(&1, :free))

    {kind, bits} = type = Value.type(result)
    paired = matrix.batch ++ matrix.contract

    if Factor.size(vector, :free) == 1 and Factor.size(vector, :contract) > 1 and
         kind in [:f, :s, :u] and bits >= 32 and Enum.all?(operands, &(Value.type(&1) == type)) and
         Monoid.large?(:sum, matrix.value, target) and thin?(matrix) and
         !Weights.narrowed(weights, matrix, graph) and !Weights.quantized(matrix, graph) and
         matrix.batch ++ matrix.free == Value.axes(matrix.value) -- matrix.contract do
      {order, axes} =
        (vector.batch ++ vector.contract) |> Enum.zip(paired) |> List.keysort(1) |> Enum.unzip()

      vector.value
      |> Shaping.transpose(order ++ vector.free)
      |> Shaping.reshape(List.to_tuple(Value.sizes!(vector.value, order)))
      |> Shaping.broadcast(Value.shape(matrix.value), axes)
      |> Elementwise.multiply(matrix.value)
      |> Reduction.sum(Enum.sort(matrix.contract))
      |> Shaping.reshape(Value.shape(result))
    end
  end

  @doc "Whether many rows of f32 meet a matrix that fills no vector. XLA's machine code runs across the rows."
  @spec tiny?(Operation.t(), Graph.t(), Weights.t()) :: boolean()
  def tiny?(%{results: [result]} = product, graph, weights) do
    {left, right} = Factor.pair(product)

    Value.type(result) == {:f, 32} and left.batch == [] and Factor.size(left, :free) >= @many_rows and
      Enum.all?([:contract, :free], &(Factor.size(right, &1) in 2..@tiny_side)) and
      !Weights.narrowed(weights, right, graph) and !Weights.quantized(right, graph)
  end

  defp thin?(matrix),
    do:
      List.last(Value.dims(matrix.value)) < @least_run or Factor.size(matrix, :free) == 1 or
        Factor.size(matrix, :contract) < @least_depth
end
