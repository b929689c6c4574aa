defmodule EXLA.Passes.Kernels.NarrowProducts do
  @moduledoc false
  # Accelerators multiply 16-bit floats faster than wider ones, and still add up in f32. So
  # factors that were widened for a product that is only narrowed again are taken as they are.

  use EXLA.Pass, operations: [:convert]

  alias EXLA.{Graph, Pass}
  alias EXLA.StableHLO.Value

  @impl true
  def rewrite(%{operands: [wide], results: [%{typespec: %{type: type}} = result]}, graph) do
    with true <- type in [f: 16, bf: 16] and Value.type(wide) == {:f, 32},
         %{name: name} = product when name in [:dot_general, :convolution] <-
           Graph.producer(graph, wide),
         [_only] <- Graph.users(graph, wide),
         [_, _] = factors <- Enum.flat_map(product.operands, &before_widening(graph, &1, type)) do
      Pass.again(product, operands: factors, typespecs: [result.typespec])
    else
      _other -> nil
    end
  end

  defp before_widening(graph, factor, type) do
    case Graph.producer(graph, factor) do
      %{name: :convert, operands: [%{typespec: %{type: ^type}} = narrow]} -> [narrow]
      _other -> []
    end
  end
end
