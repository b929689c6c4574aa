defmodule EXLA.Passes.Repairs.FullPrecision do
  @moduledoc false
  # At XLA's default precision an accelerator multiplies only the first 11 bits of an f32, or 8.
  # That is left to those who ask for `precision: :high`, and to factors that have no more.

  use EXLA.Pass, operations: [:dot_general, :convolution]

  alias EXLA.{Graph, Pass}
  alias EXLA.StableHLO.Value

  @impl true
  def rewrite(product, graph) do
    product.attributes[:precision_config] == :default and
      Enum.any?(product.operands, &would_lose_bits?(graph, &1)) and
      Pass.again(product, attributes: [precision_config: :highest])
  end

  defp would_lose_bits?(graph, factor) do
    Value.type(factor) in [f: 32, c: 64] and
      not match?(
        %{name: :convert, operands: [%{typespec: %{type: {:bf, 16}}}]},
        Graph.producer(graph, factor)
      )
  end
end
