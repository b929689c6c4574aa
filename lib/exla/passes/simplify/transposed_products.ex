defmodule EXLA.Passes.Simplify.TransposedProducts do
  @moduledoc false
  # The transpose of a matrix product is the product the other way round, with nothing to copy.
  # Nx writes the gradient of every dense layer's weights that way.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass}
  alias EXLA.Graph.Factor
  alias EXLA.Pass.Weights
  alias EXLA.StableHLO.{Linear, Value}

  @impl true
  def run(graph, target) do
    weights = Weights.new(graph, target)
    Pass.rewrite_each(graph, [:transpose], __MODULE__, &swap(&1, &2, weights))
  end

  defp swap(%{operands: [value], attributes: [permutation: [1, 0]]}, graph, weights) do
    with %{name: :dot_general} = product <- Graph.producer(graph, value),
         [_only] <- Graph.users(graph, value),
         {%Factor{batch: [], free: [_]} = left, right} <- Factor.pair(product),
         # Only the factor on the right is narrowed, so a swap would change which that is.
         false <- Enum.any?([left, right], &Weights.narrowed(weights, &1, graph)) do
      Linear.dot(right.value, left.value,
        contract: {right.contract, left.contract},
        precision: product.attributes[:precision_config],
        type: Value.type(value)
      )
    else
      _other -> nil
    end
  end

  defp swap(_other, _graph, _weights), do: nil
end
