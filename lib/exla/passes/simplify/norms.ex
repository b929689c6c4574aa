defmodule EXLA.Passes.Simplify.Norms do
  @moduledoc false
  # Nx divides by the largest element before it takes a Euclidean norm, so that no square overflows or
  # underflows. The plain sum of squares shows whether any has, so only then are those passes made.

  use EXLA.Pass, operations: [:multiply], target: true

  alias EXLA.Fusion.View
  alias EXLA.{Graph, Target}
  alias EXLA.Pass.Monoid
  alias EXLA.StableHLO.{Constants, Control, Elementwise, Reduction, Shaping, Value}

  # Fewer elements stay in the cache, and are better fused with what follows.
  @least 256 * 1024

  # If the sum has this much for each term, the squares that were flushed to zero change no digit.
  @safe %{{:f, 32} => 1.0e-29, {:f, 64} => 1.0e-288}

  @impl true
  def rewrite(%{operands: [root, scale], results: [norm]}, graph, target) do
    with true <- is_map_key(@safe, Value.type(norm)),
         %{operands: [total, half]} <- sole(graph, root, :power),
         true <- Graph.splat(graph, half) == 0.5,
         %{operands: [squares, _zero], results: [sums]} = sum <- sole(graph, total, :reduce),
         true <- Monoid.of(graph, sum) == :sum and Value.size(sums) == Value.size(norm),
         true <- Value.size(squares) >= Target.least(target, @least),
         %{operands: [scaled, scaled]} <- sole(graph, squares, :multiply),
         %{operands: [sizes, divisor]} <- sole(graph, scaled, :divide),
         axes = sum.attributes[:dimensions],
         true <- spread?(divisor, scale, axes, graph) and largest?(scale, sizes, axes, graph),
         %{name: :abs, operands: [x]} <- Graph.producer(graph, sizes) do
      branch(x, axes, Value.shape(norm))
    else
      _other -> nil
    end
  end

  # The operation of this name that makes a value, through reshapes, if one operation alone needs that.
  defp sole(graph, value, name) do
    case {Graph.producer(graph, value), Enum.uniq(Graph.users(graph, value))} do
      {%{name: :reshape, operands: [x]}, [_only]} -> sole(graph, x, name)
      {%{name: ^name} = operation, [_only]} -> operation
      _other -> nil
    end
  end

  defp spread?(divisor, scale, axes, graph) do
    spread = %View{source: scale, factors: View.spread(Value.dims(divisor), axes)}
    spread in View.all(View.new(divisor), graph)
  end

  # Whether it is the largest size, or 1 in place of a zero.
  defp largest?(scale, sizes, axes, graph) do
    with %{name: :select, operands: [positive, most, one]} <- Graph.producer(graph, scale),
         %{operands: [^most, zero], attributes: [comparison_direction: :gt]} <-
           Graph.producer(graph, positive),
         %{name: :reduce, operands: [^sizes, _lowest], attributes: [dimensions: ^axes]} = maximum <-
           Graph.producer(graph, Graph.unreshaped(graph, most)) do
      Monoid.of(graph, maximum) == :max and Graph.splat(graph, zero) == 0 and
        Graph.splat(graph, one) == 1
    else
      _other -> false
    end
  end

  defp branch(x, axes, shape) do
    sizes = if elem(Value.type(x), 0) == :c, do: Elementwise.abs(x), else: x
    total = sum_of_squares(sizes, axes)
    least = @safe[Value.type(total)] * div(Value.size(x), Value.size(total))

    safe =
      Elementwise.bitwise_and(Elementwise.compare(total, :ge, least), Elementwise.finite?(total))

    all =
      Reduction.reduce(
        safe,
        Constants.constant(true, {:pred, 8}),
        Value.axes(safe),
        &Elementwise.bitwise_and/2
      )

    all
    |> Control.branch(fn -> [Elementwise.sqrt(total)] end, fn ->
      [scaled(Elementwise.abs(x), axes)]
    end)
    |> hd()
    |> Shaping.reshape(shape)
  end

  defp scaled(sizes, axes) do
    lowest = Constants.constant(:neg_infinity, Value.type(sizes))
    most = Reduction.reduce(sizes, lowest, axes, &Elementwise.maximum/2)
    scale = Elementwise.select(Elementwise.compare(most, :gt, 0), most, 1)

    sizes
    |> Elementwise.divide(Shaping.broadcast(scale, Value.shape(sizes), Value.axes(sizes) -- axes))
    |> sum_of_squares(axes)
    |> Elementwise.sqrt()
    |> Elementwise.multiply(scale)
  end

  defp sum_of_squares(x, axes), do: Reduction.sum(Elementwise.multiply(x, x), axes)
end
