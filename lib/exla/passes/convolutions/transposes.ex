defmodule EXLA.Passes.Convolutions.Transposes do
  @moduledoc false
  # Makes one transpose, or none, of several in a row, and leaves a transposed broadcast a broadcast.
  # With XLA's simplifier off, each would be a copy.

  use EXLA.Pass, operations: [:transpose]

  alias EXLA.Graph
  alias EXLA.StableHLO.{Constants, Shaping, Value}

  @impl true
  def rewrite(%{operands: [x], results: [result], attributes: [permutation: order]}, graph) do
    {source, order} = source(graph, x, order)

    case Graph.producer(graph, source) do
      %{name: :broadcast_in_dim, operands: [small], attributes: [broadcast_dimensions: axes]} ->
        broadcast(
          small,
          Enum.map(axes, fn axis -> Enum.find_index(order, &(&1 == axis)) end),
          result
        )

      %{name: :constant, attributes: [value: {:splat, scalar}]} ->
        Constants.constant(scalar, Value.type(result), Value.shape(result))

      _other ->
        source != x and Shaping.transpose(source, order)
    end
  end

  defp source(graph, value, order) do
    case Graph.producer(graph, value) do
      %{name: :transpose, operands: [x], attributes: [permutation: earlier]} ->
        source(graph, x, Enum.map(order, &Enum.at(earlier, &1)))

      _other ->
        {value, order}
    end
  end

  defp broadcast(small, places, result) do
    order = Enum.sort_by(Value.axes(small), &Enum.at(places, &1))
    long = Enum.filter(order, &(elem(Value.shape(small), &1) != 1))

    moved =
      if long == Enum.sort(long),
        do: Shaping.reshape(small, List.to_tuple(Value.sizes!(small, order))),
        else: Shaping.transpose(small, order)

    Shaping.broadcast(moved, Value.shape(result), Enum.sort(places))
  end
end
