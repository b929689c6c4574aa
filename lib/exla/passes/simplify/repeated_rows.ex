defmodule EXLA.Passes.Simplify.RepeatedRows do
  @moduledoc false
  # Reads a row of a broadcast from what was broadcast. A vectorized loop gives each of its runs a
  # copy of all that they share, and XLA would make those copies, since they lie outside the loop.

  use EXLA.Pass, operations: [:gather, :dynamic_slice]

  alias EXLA.Graph
  alias EXLA.Graph.Block
  alias EXLA.StableHLO.{Shaping, Value}

  @impl true
  def rewrite(%{results: [result]} = operation, graph) do
    with %Block{tensor: x, sizes: [1 | row]} <- Block.read(graph, operation),
         [_count | ^row] <- Value.dims(x),
         %{name: :broadcast_in_dim, operands: [source], results: [spread]} = broadcast <-
           Graph.producer(graph, Graph.unreshaped(graph, x)),
         {repeated, dims} <- split(Value.dims(spread), hd(Value.dims(x))),
         axes = broadcast.attributes[:broadcast_dimensions],
         true <- Enum.all?(Enum.zip(axes, Value.dims(source)), &repeats?(&1, repeated)) do
      shape = List.to_tuple(List.duplicate(1, repeated) ++ dims)
      source |> Shaping.broadcast(shape, axes) |> Shaping.reshape(Value.shape(result))
    else
      _other -> nil
    end
  end

  # How many leading axes make up `count` rows, and the dimensions that follow them.
  defp split(dims, count, taken \\ 0)
  defp split(dims, 1, taken), do: {taken, dims}

  defp split([dim | dims], count, taken) when dim > 0 and rem(count, dim) == 0,
    do: split(dims, div(count, dim), taken + 1)

  defp split(_dims, _count, _taken), do: nil

  defp repeats?({axis, dim}, repeated), do: axis >= repeated or dim == 1
end
