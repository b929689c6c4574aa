defmodule EXLA.Passes.Repairs.OverlappingUpdates do
  @moduledoc false
  # The CPU plugin updates a slice in place, and so does not compute the update in the same loop if
  # that reads the tensor. It overlooks a reshape between the two, and reads what it has just
  # written. A `select` makes a tensor that is, or may turn into, a reshape one of its own.

  use EXLA.Pass, operations: [:dynamic_update_slice]

  alias EXLA.{Graph, Pass}
  alias EXLA.StableHLO.{Constants, Control, Elementwise, Value}

  @impl true
  def rewrite(%{operands: [x, update | starts]} = operation, graph) do
    if Value.size(update) > 1 and not (own_buffer?(graph, x) or only_view?(graph, x)) do
      [always] = Control.optimization_barrier([Constants.constant(true, {:pred, 8})])
      Pass.again(operation, operands: [Elementwise.select(always, x, 0), update | starts])
    end
  end

  # Here the `select` would be a copy, perhaps in every step of a loop. Elsewhere it is fused.
  defp own_buffer?(graph, value) do
    case Graph.producer(graph, value) do
      nil ->
        true

      %{name: :dynamic_update_slice, operands: [x, update | _]} ->
        Value.shape(x) != Value.shape(update)

      %{name: :while, operands: initial, results: results, regions: [_condition, body]} ->
        index = Enum.find_index(results, &(&1 == value))

        [first, before, next] =
          Enum.map([initial, body.parameters, body.results], &Enum.at(&1, index))

        next not in [first, before] or own_buffer?(graph, first)

      %{name: name} ->
        name in [:scatter, :if, :custom_call]
    end
  end

  defp only_view?(graph, %{typespec: typespec} = x) do
    with %{name: :reshape, operands: [source]} <- Graph.producer(graph, x) do
      same_view? = &match?(%{name: :reshape, results: [%{typespec: ^typespec}]}, &1)
      own_buffer?(graph, source) and Enum.all?(Graph.users(graph, source), same_view?)
    else
      _other -> false
    end
  end
end
