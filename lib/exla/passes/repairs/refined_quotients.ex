defmodule EXLA.Passes.Repairs.RefinedQuotients do
  @moduledoc false
  # A GPU only approximates the quotients and square roots of f32, and XLA multiplies by the
  # reciprocal of any constant divisor. So `floor(82 / 41)` is 1. One step of Newton's method mends
  # that: its residual is exact, since the GPU fuses the product with the sum.

  use EXLA.Pass, operations: [:divide, :sqrt]

  import Kernel, except: [abs: 1]

  import EXLA.StableHLO.Elementwise,
    only: [abs: 1, add: 2, compare: 3, divide: 2, multiply: 2, negate: 1, select: 3, sqrt: 1]

  alias EXLA.Graph
  alias EXLA.StableHLO.Value

  @impl true
  def rewrite(%{name: :divide, operands: [x, y]}, graph) do
    if approximate?(graph, y) do
      quotient = divide(x, y)
      refine(quotient, divide(residual(x, quotient, y), y))
    end
  end

  def rewrite(%{name: :sqrt, operands: [x]}, _graph) do
    if Value.type(x) == {:f, 32} do
      root = sqrt(x)
      refine(root, divide(residual(x, root, root), add(root, root)))
    end
  end

  defp approximate?(graph, divisor) do
    not power_of_two?(Graph.splat(graph, divisor)) and
      (Value.type(divisor) == {:f, 32} or
         (Value.type(divisor) == {:f, 64} and constant?(graph, divisor)))
  end

  defp power_of_two?(n), do: is_number(n) and match?(<<_::12, 0::52>>, <<n::float>>)

  defp constant?(graph, value) do
    case Graph.producer(graph, value) do
      %{name: name, operands: [x]} when name in ~w(broadcast_in_dim reshape transpose convert)a ->
        constant?(graph, x)

      producer ->
        match?(%{name: :constant}, producer)
    end
  end

  # The negation keeps XLA from cancelling the product against the operation that made `a`.
  defp residual(x, a, b), do: add(multiply(negate(a), b), x)

  # Zeros, infinities and NaN fail the comparison, and stay as they are.
  defp refine(estimate, correction) do
    sound? = compare(abs(correction), :lt, abs(estimate))
    select(sound?, add(estimate, correction), estimate)
  end
end
