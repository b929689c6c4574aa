defmodule EXLA.Passes.Kernels.Products do
  @moduledoc false
  # Chooses the kernel of each product: the fused one for a product with weights and the elementwise
  # work that follows it, and the plain one for any other that is large, but for many rows times a tiny matrix.

  @behaviour EXLA.Pass

  alias EXLA.{Fusion, Pass}
  alias EXLA.Pass.Weights
  alias EXLA.Passes.Kernels.Products.{Fused, Plain, Thin}

  @impl true
  def run(graph, target) do
    weights = Weights.new(graph, target)

    graph
    |> each_product(&(Thin.as_sum(&1, &2, weights) || Fused.weights_to_right(&1, &2, weights)))
    |> Fusion.run(
      :dot_general,
      __MODULE__,
      &(not Thin.tiny?(&1, &2.graph, weights) and Fused.plan(&1, &2, weights))
    )
    |> each_product(&(not Thin.tiny?(&1, &2, weights) and Plain.call(&1, target)))
  end

  defp each_product(graph, rewrite),
    do: Pass.rewrite_each(graph, [:dot_general], __MODULE__, rewrite)
end
