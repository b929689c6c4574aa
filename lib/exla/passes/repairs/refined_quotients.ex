defmodule EXLA.Passes.Repairs.RefinedQuotients do
  @moduledoc false
  # A GPU only approximates the quotients and square roots of f32, and XLA multiplies by the
  # reciprocal of any constant divisor. So `floor(82 / 41)` is 1. One step of Newton's method mends
  # that. XLA fuses no product with a sum there, so the residual is made exact by Dekker's method.

  use EXLA.Pass, operations: [:divide, :sqrt]

  import Kernel, except: [abs: 1]

  import EXLA.StableHLO.Elementwise,
    only: [abs: 1, add: 2, compare: 3, divide: 2, multiply: 2, select: 3, sqrt: 1, subtract: 2]

  alias EXLA.Graph
  alias EXLA.StableHLO.{Elementwise, Value}

  # The bits of the mantissa that `halves/1` gives to the lower half.
  @low_bits %{{:f, 32} => 12, {:f, 64} => 27}

  @impl true
  def rewrite(%{name: :divide, operands: [x, y]}, graph) do
    scalar = Graph.splat(graph, y)

    cond do
      power_of_two?(scalar) -> nil
      Value.type(y) == {:f, 32} -> quotient(x, y, scalar)
      not Graph.constant?(graph, y) -> nil
      Value.type(y) == {:f, 64} -> quotient(x, y, scalar)
      elem(Value.type(y), 0) in [:f, :bf, :f8_e4m3fn] -> in_f32(x, y)
      true -> nil
    end
  end

  def rewrite(%{name: :sqrt, operands: [x]}, _graph) do
    if Value.type(x) == {:f, 32} do
      root = sqrt(x)
      parts = halves(root)
      refine(root, divide(residual(x, parts, parts), add(root, root)))
    end
  end

  defp quotient(x, y, scalar) do
    estimate = divide(x, y)
    divisor = if is_number(scalar), do: halves(scalar, Value.type(y)), else: halves(y)
    refine(estimate, divide(residual(x, halves(estimate), divisor), y))
  end

  # There the error of the reciprocal is far below the last bit of the result.
  defp in_f32(x, y) do
    [wide_x, wide_y] = Enum.map([x, y], &Elementwise.convert(&1, {:f, 32}))
    Elementwise.convert(divide(wide_x, wide_y), Value.type(x))
  end

  defp power_of_two?(n), do: is_number(n) and match?(<<_::12, 0::52>>, <<n::float>>)

  # Two terms that add up to `x`, and are so short that their products do not round.
  defp halves(%{typespec: %{type: {:f, bits} = type}} = x) do
    high =
      x
      |> Elementwise.bitcast({:s, bits})
      |> Elementwise.bitwise_and(-(2 ** @low_bits[type]))
      |> Elementwise.bitcast(type)

    [high, subtract(x, high)]
  end

  defp halves(number, {:f, bits} = type) do
    low = @low_bits[type]

    with <<x::float-size(^bits)>> = whole <- <<number::float-size(bits)>> do
      <<kept::size(^bits - ^low), _::size(^low)>> = whole
      <<high::float-size(^bits)>> = <<kept::size(bits - low), 0::size(low)>>
      [high, x - high]
    else
      _infinite -> [number]
    end
  end

  defp residual(x, factor, other) do
    for a <- factor, b <- other, b != 0, reduce: x do
      left -> subtract(left, multiply(a, b))
    end
  end

  # Zeros, infinities and NaN fail the comparison, and stay as they are.
  defp refine(estimate, correction) do
    sound? = compare(abs(correction), :lt, abs(estimate))
    select(sound?, add(estimate, correction), estimate)
  end
end
