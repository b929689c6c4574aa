defmodule EXLA.Passes.Kernels.Products.Fused do
  @moduledoc false
  # The call for a product with weights, which also does the elementwise work that follows.

  alias EXLA.{Fusion, Graph, Panels, Target}
  alias EXLA.Fusion.{Call, Group, View}
  alias EXLA.Graph.{Factor, Operation}
  alias EXLA.Pass.Weights
  alias EXLA.StableHLO.{Linear, Shaping, Value}

  @doc """
  Swaps weights and a vector, where the transpose of the result is free. A matrix on the left
  may as well be data, so it stays there if it would be narrowed on the right.
  """
  @spec weights_to_right(Operation.t(), Graph.t(), Weights.t()) :: Value.t() | nil
  def weights_to_right(%{results: [result]} = product, graph, weights) do
    {left, right} = Factor.pair(product)

    if fits?(product) && Factor.size(right, :free) == 1 && Weights.source(weights, left, graph) &&
         !Weights.narrowed(weights, left, graph) do
      swapped =
        Linear.dot(right.value, left.value,
          contract: {right.contract, left.contract},
          type: Value.type(result)
        )

      {second, first} = Enum.split(Value.axes(swapped), length(right.free))
      Shaping.transpose(swapped, first ++ second)
    end
  end

  @spec plan(Operation.t(), Group.scope(), Weights.t()) :: Call.t() | false
  def plan(product, scope, weights) do
    {left, right} = Factor.pair(product)
    rows = Factor.size(left, :free)
    columns = Factor.size(right, :free)
    exact? = product.attributes[:ours] == :exact
    weights = if exact?, do: put_in(weights.target.weights, :exact), else: weights

    with true <- fits?(product),
         {target, factor, config} <- kernel(left, right, scope, weights) do
      Fusion.with_epilogue(product, [rows, columns], scope,
        target: target,
        config:
          [sizes: [rows, Factor.size(left, :contract), columns]] ++
            config ++ Target.kernel_config(weights.target),
        factors: [{Factor.left(left), :rows}, factor]
      )
    end
  end

  # The target, its second operand, and how it is to multiply by that.
  defp kernel(left, right, %{graph: graph} = scope, weights) do
    plain = &{"exla_product", {Factor.right(right), :either}, &1}

    case {Weights.quantized(right, graph), Weights.narrowed(weights, right, graph)} do
      {{panels, layout}, _format} ->
        whole = {panels, Value.axes(panels), [1, Value.size(panels)]}
        {"exla_quantized_product", {whole, :any}, Panels.config(layout)}

      {nil, nil} ->
        pays?(left, right, scope, weights) && plain.([])

      {nil, format} ->
        plain.(weights: to_string(format), byte_words: true)
    end
  end

  # The plain GEMM reads the left factor in place, where XLA would be slow to move it. It is also the
  # quicker for weights that are used only once, unless they would have to be widened for it.
  defp pays?(left, right, %{graph: graph} = scope, weights) do
    matrix = Weights.matrix(weights, right, graph)
    argument? = matrix != nil and matrix.id in weights.arguments

    cond do
      argument? and Factor.size(left, :free) == 1 -> true
      !matrix or !Call.view({Factor.left(left), :rows}, 1, graph) -> false
      Value.type(matrix) in [bf: 16, f: 16] -> true
      true -> argument? and (scope.looped? or not trained?(matrix, graph))
    end
  end

  defp trained?(weights, graph) do
    Value.type(weights) == {:f, 32} and
      Enum.any?(
        Graph.users(graph, weights),
        &match?(%{name: name} when name in [:add, :subtract], &1)
      )
  end

  defp fits?(%{operands: operands, results: [result]} = product) do
    {left, _right} = Factor.pair(product)

    left.batch == [] and Factor.size(left, :contract) > 1 and Value.size(result) > 0 and
      Value.type(result) == {:f, 32} and Enum.all?(operands, &View.readable?/1)
  end
end
