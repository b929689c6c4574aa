defmodule EXLA.Passes.Simplify.Powers do
  @moduledoc false
  # A small constant power is a product or two, which costs a tenth of the general function.

  use EXLA.Pass, operations: [:power, :composite]

  alias EXLA.Graph
  alias EXLA.StableHLO.{Elementwise, Value}

  @impl true
  def rewrite(%{operands: [base, exponent]} = operation, graph)
      when operation.name == :power or operation.attributes == [kind: :power] do
    n = Value.shape(base) == Value.shape(hd(operation.results)) && Graph.splat(graph, exponent)

    cond do
      n == 1 -> base
      n == 2 -> square(base)
      n == 3 -> Elementwise.multiply(square(base), base)
      n == 4 -> square(square(base))
      n == -1 and elem(Value.type(base), 0) in [:f, :bf] -> Elementwise.divide(1, base)
      true -> nil
    end
  end

  def rewrite(_other, _graph), do: nil

  defp square(x), do: Elementwise.multiply(x, x)
end
