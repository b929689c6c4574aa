defmodule EXLA.Passes.Kernels.Softmax do
  @moduledoc false
  # Has the kernel for rows compute a softmax along the last axis: `exp(x - max(x))`, divided by its
  # sum or multiplied by the sum's reciprocal. Unlike `Rows`, it takes rows of any length, and a
  # softmax whose steps have other users, as they have in a gradient.

  use EXLA.Pass, operations: [:divide, :multiply], target: true

  alias EXLA.{Graph, Target}
  alias EXLA.Fusion.{Formula, Group, Reduction}
  alias EXLA.Graph.Region
  alias EXLA.StableHLO.Value

  # Below this many elements, the steps are a few plain loops.
  @least 1024

  @impl true
  def rewrite(%{name: name, operands: [x, y], results: [result]}, graph, target) do
    with true <- Value.type(x) == {:f, 32} and Value.size(x) >= Target.least(target, @least),
         %Value{} = logits <- logits(graph, name, x, y),
         do: call(logits, result, graph)
  end

  defp call(logits, result, graph) do
    powers = {:exponential, [{:subtract, [logits, {:row_maximum, [logits]}]}]}
    softmax = {:multiply, [powers, {:divide, [1.0, {:row_sum, [powers]}]}]}
    matrix = Group.along(Value.dims(result), [List.last(Value.axes(result))])

    with {_rows, columns, _spread} when columns > 1 <- matrix,
         %Formula{operands: [_]} = formula <-
           Formula.new([result], %{result.id => softmax}, [], graph) do
      Reduction.emit(
        %Reduction{formula: formula, matrix: matrix, results: [result], least_block: @least},
        graph
      )
    else
      _other -> nil
    end
  end

  defp logits(graph, :divide, powers, sums), do: logits(graph, powers, per_row(graph, sums))

  defp logits(graph, :multiply, x, y) do
    Enum.find_value([{x, y}, {y, x}], fn {powers, scales} ->
      with %{name: :divide, operands: [one, sums]} <-
             Graph.producer(graph, per_row(graph, scales)),
           true <- Graph.splat(graph, one) == 1,
           do: logits(graph, powers, rows(graph, sums)),
           else: (_other -> nil)
    end)
  end

  defp logits(graph, powers, sums) do
    with ^powers <- reduced(graph, sums, :add, 0),
         %{name: :exponential, operands: [difference]} <- Graph.producer(graph, powers),
         %{name: :subtract, operands: [logits, maxima]} <- Graph.producer(graph, difference),
         ^logits <- reduced(graph, per_row(graph, maxima), :maximum, :neg_infinity) do
      logits
    else
      _other -> nil
    end
  end

  # What has an element for each row, if `value` repeats that along its row.
  defp per_row(graph, value) do
    with %{name: :broadcast_in_dim, operands: [source]} = spread <- Graph.producer(graph, value),
         leading = Enum.drop(Value.dims(value), -1),
         true <- Value.dims(source) in [leading, leading ++ [1]],
         true <- spread.attributes[:broadcast_dimensions] == Value.axes(source) do
      rows(graph, source)
    else
      _other -> nil
    end
  end

  defp rows(graph, value) do
    case Graph.producer(graph, value) do
      %{name: :reshape, operands: [source]} -> rows(graph, source)
      _other -> value
    end
  end

  defp reduced(graph, value, by, identity) do
    with %{name: :reduce, operands: [x, initial]} = reduce <- Graph.producer(graph, value),
         true <- reduce.attributes[:dimensions] == [List.last(Value.axes(x))],
         true <- Region.only(hd(reduce.regions)) == by and Graph.splat(graph, initial) == identity,
         do: x,
         else: (_other -> nil)
  end
end
