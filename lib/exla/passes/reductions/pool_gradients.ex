defmodule EXLA.Passes.Reductions.PoolGradients do
  @moduledoc false
  # Calls the kernel for the gradient of the maxima or minima of windows along one axis, or two
  # neighbours. Nx pads the operand, cuts the padding off the result and adds an initial value. The
  # kernel does the first two itself, and since it gives no zero with a sign, adding zero is idle.
  #
  # `Sums` has the gradient of sums and means, whose windows `:pool` would take if it came first.

  use EXLA.Pass, operations: [:select_and_scatter, :pad, :add, :reduce_window], target: true

  alias EXLA.{Graph, Target}
  alias EXLA.Pass.{Monoid, Pooling}
  alias EXLA.Passes.Reductions.PoolGradients.Sums
  alias EXLA.StableHLO.{Kernels, Shaping, Value}

  # From here on a call runs about as fast as XLA's loops, and takes a tenth of the time to compile.
  @least 64

  # The kernel counts the elements of a window's rows in 32 bits.
  @most 2 ** 31

  # Each of the three operations gets a call that does all up to it. Those that nothing reads go.
  @impl true
  def rewrite(%{name: :add, operands: [a, b]}, graph, target) do
    Enum.find_value([{a, b}, {b, a}], fn {x, zero} ->
      with %{name: name} = producer when name in [:select_and_scatter, :pad] <-
             Graph.producer(graph, x),
           true <- Graph.zeros?(graph, zero) do
        rewrite(producer, graph, target)
      else
        _other -> nil
      end
    end)
  end

  def rewrite(%{name: :pad, operands: [scattered, _filler]} = cut, graph, target) do
    with %{name: :select_and_scatter, operands: [padded | _]} = scatter <-
           Graph.producer(graph, scattered),
         %{name: :pad, operands: [x, filler]} = pad <- Graph.producer(graph, padded),
         [_ | _] = padding <- edges(pad),
         true <- edges(cut) == for({low, high} <- padding, do: {-low, -high}) do
      call(scatter, x, filler, padding, graph, target)
    else
      _other -> nil
    end
  end

  def rewrite(%{name: :select_and_scatter, operands: [x, _, zero]} = scatter, graph, target),
    do: call(scatter, x, zero, Enum.map(Value.axes(x), fn _axis -> {0, 0} end), graph, target)

  def rewrite(%{name: :reduce_window} = window, graph, _target), do: Sums.repeats(window, graph)

  defp edges(%{attributes: attributes}) do
    if Enum.all?(attributes[:interior_padding], &(&1 == 0)),
      do: Enum.zip(attributes[:edge_padding_low], attributes[:edge_padding_high])
  end

  defp call(%{operands: [padded, gradient, initial]} = scatter, x, filler, padding, graph, target) do
    with true <- Value.type(x) in [f: 32, f: 64] and Graph.zeros?(graph, initial),
         true <- Value.size(x) >= Target.least(target, @least) and Value.size(padded) < @most,
         true <- Enum.all?(scatter.attributes[:padding], &(&1 == {0, 0})),
         extreme when extreme != nil <- extreme(scatter),
         [_ | _] = moving <- Enum.reject(axes(scatter, x, padding), &Pooling.still?/1),
         true <- Enum.all?(moving, &Pooling.plain?/1),
         {outer, [down, across] = both, inner} <- around(x, moving) do
      x4 = Shaping.reshape(x, {outer, down.dim, across.dim, inner})
      gradient = Shaping.reshape(gradient, {outer, down.positions, across.positions, inner})

      config = [operation: extreme] ++ Pooling.config(both)
      [result] = Kernels.call("exla_pool_gradient", [x4, filler, gradient], [x4.typespec], config)
      Shaping.reshape(result, Value.shape(x))
    else
      _other -> nil
    end
  end

  # The choice stays unless the next element is at least as good.
  defp extreme(%{regions: [%{parameters: [chosen, next]} = keep?, sum]}) do
    with :add <- Graph.Region.only(sum),
         [%{name: :compare, operands: [^next, ^chosen]} = compare, %{name: :not} = negation] <-
           keep?.operations,
         true <- negation.operands == compare.results and keep?.results == negation.results,
         [comparison_direction: direction] <- compare.attributes do
      %{ge: "max", le: "min"}[direction]
    else
      _other -> nil
    end
  end

  defp axes(%{operands: [_x, gradient, _initial], attributes: attributes}, x, padding) do
    [Value.axes(x), attributes[:window_dimensions], attributes[:window_strides], padding]
    |> Enum.zip_with(fn [axis, size, stride, {low, high}] ->
      %{
        axis: axis,
        dim: elem(Value.shape(x), axis),
        positions: elem(Value.shape(gradient), axis),
        size: size,
        stride: stride,
        low: low,
        high: high,
        base_dilation: 1,
        window_dilation: 1
      }
    end)
  end

  # The kernel's threads share the rows, so the axes before a single one stand for those.
  defp around(x, [across]) do
    {outer, inner} = Monoid.around(x, [across.axis])
    {1, [Pooling.still(outer), across], inner}
  end

  defp around(x, [down, across]) when down.axis + 1 == across.axis do
    {outer, inner} = Monoid.around(x, [down.axis, across.axis])
    {outer, [down, across], inner}
  end

  defp around(_x, _others), do: nil
end
