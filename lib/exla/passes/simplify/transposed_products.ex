defmodule EXLA.Passes.Simplify.TransposedProducts do
  @moduledoc false
  # The transpose of a matrix product is the product the other way round, with nothing to copy.
  # Nx writes the gradient of every dense layer's weights that way.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass}
  alias EXLA.StableHLO.{Linear, Value}

  # It is the factor on the right that is narrowed.
  @impl true
  def run(graph, %{weights: :exact}),
    do: Pass.rewrite_each(graph, [:transpose], __MODULE__, &rewrite/2)

  def run(graph, _target), do: graph

  @impl true
  def rewrite(%{operands: [product], attributes: [permutation: [1, 0]]}, graph) do
    with %{name: :dot_general, operands: [x, y], attributes: attributes} <-
           Graph.producer(graph, product),
         [_only] <- Graph.users(graph, product),
         numbers = attributes[:dot_dimension_numbers],
         [] <- numbers[:lhs_batching_dimensions],
         [_one_free_axis] <- Value.axes(x) -- numbers[:lhs_contracting_dimensions] do
      Linear.dot(y, x,
        contract: {numbers[:rhs_contracting_dimensions], numbers[:lhs_contracting_dimensions]},
        precision: attributes[:precision_config],
        type: Value.type(product)
      )
    else
      _other -> nil
    end
  end

  def rewrite(_other, _graph), do: nil
end
