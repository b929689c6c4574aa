defmodule EXLA.Passes.Kernels.Products do
  @moduledoc false
  # Calls the kernel for a product with weights, and has it do the elementwise work that follows.
  # Weights are a matrix that is an argument, since only of those can a packed copy be kept.

  @behaviour EXLA.Pass

  alias EXLA.{Fusion, Graph, Pass, Target}
  alias EXLA.Fusion.{Call, View}
  alias EXLA.Graph.Factor
  alias EXLA.StableHLO.{Linear, Shaping, Value}

  # XLA fuses a product with fewer weights with its neighbours, and fewer columns fill no vector.
  @least_weights 64 * 64
  @least_columns 16
  # Smaller matrices stay in the cache, so they would only lose by being narrow.
  @least_narrowed 256 * 256

  @impl true
  def run(graph, target) do
    arguments = MapSet.new(graph.body.parameters, & &1.id)

    graph
    |> Pass.rewrite_each([:dot_general], __MODULE__, &weights_to_right(&1, &2, arguments, target))
    |> Fusion.run(:dot_general, __MODULE__, &plan(&1, &2, arguments, target))
  end

  # For a vector, where the transpose of the result is free. A matrix on the left may
  # as well be data, so it stays there if it would be narrowed on the right.
  defp weights_to_right(%{results: [result]} = product, graph, arguments, target) do
    {left, right} = Factor.pair(product)

    if product?(product) && weights(left, graph, arguments, target) &&
         !weights(right, graph, arguments, target) &&
         Factor.size(right, :free) == 1 && !narrowed?(left, target) do
      swapped =
        Linear.dot(right.value, left.value,
          contract: {right.contract, left.contract},
          type: Value.type(result)
        )

      {second, first} = Enum.split(Value.axes(swapped), length(right.free))
      Shaping.transpose(swapped, first ++ second)
    end
  end

  defp plan(product, %{graph: graph} = scope, arguments, target) do
    {left, right} = Factor.pair(product)

    if weights = product?(product) && weights(right, graph, arguments, target) do
      {rows, columns} = {Factor.size(left, :free), Factor.size(right, :free)}
      narrow = if narrowed?(right, target), do: [weights: to_string(target.weights)], else: []

      (narrow != [] or rows == 1 or pays?(left, weights, graph)) &&
        Fusion.with_epilogue(product, [rows, columns], scope,
          target: "exla_product",
          config: [sizes: [rows, Factor.size(left, :contract), columns]] ++ narrow,
          factors: [{Factor.left(left), :rows}, {Factor.right(right), :either}]
        )
    end
  end

  # XLA is slower at moving the left factor than the other kernel is at reading it in place.
  # That kernel is also the quicker for weights that the program trains, and so uses only once.
  defp pays?(left, weights, graph) do
    updates? = &match?(%{name: name} when name in [:add, :subtract], &1)
    trained? = Enum.any?(Graph.users(graph, weights), updates?)

    Call.view({Factor.left(left), :rows}, 1, graph) != nil and
      not (trained? and Value.type(weights) == {:f, 32})
  end

  defp product?(%{operands: operands, results: [result]} = product) do
    {left, _right} = Factor.pair(product)

    left.batch == [] and Factor.size(left, :contract) > 1 and Value.size(result) > 0 and
      Value.type(result) == {:f, 32} and Enum.all?(operands, &View.readable?/1)
  end

  # The argument that a factor is read from, if it is large enough to count as weights.
  defp weights(factor, graph, arguments, target) do
    with true <- Value.size(factor.value) >= Target.least(target, @least_weights),
         true <- Factor.size(factor, :free) >= Target.least(target, @least_columns, 2),
         %View{source: source} <- Call.view({Factor.right(factor), :either}, 1, graph),
         true <- source.id in arguments,
         do: source,
         else: (_other -> nil)
  end

  defp narrowed?(factor, target),
    do:
      target.weights != :exact and
        Value.size(factor.value) >= Target.least(target, @least_narrowed)
end
