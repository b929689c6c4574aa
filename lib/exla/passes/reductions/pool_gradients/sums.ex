defmodule EXLA.Passes.Reductions.PoolGradients.Sums do
  @moduledoc false
  # For the gradient of the sums of windows, Nx puts zeros between the elements and sums windows again.
  # If the first windows lay side by side, each of the second holds one element, which is only repeated.

  alias EXLA.Graph
  alias EXLA.Graph.Operation
  alias EXLA.Pass.{Monoid, Sliding}
  alias EXLA.StableHLO.{Constants, Elementwise, Shaping, Value}

  @doc "Adds the repeats that the windows come to, if they do."
  @spec repeats(Operation.t(), Graph.t()) :: Value.t() | nil
  def repeats(%{operands: [padded | _]} = window, graph) do
    with :sum <- Monoid.of(graph, window),
         %{name: :pad, operands: [x, zero]} = pad <- Graph.producer(graph, padded),
         true <- Graph.zeros?(graph, zero) and Value.size(x) > 0,
         gaps = Sliding.axes(pad),
         true <- Enum.any?(gaps, &(&1.base_dilation > 1)),
         true <- Enum.all?(Enum.zip_with(Sliding.axes(window), gaps, &spans?/2)) do
      # As in the sum, a zero loses its sign.
      x = Elementwise.add(x, Constants.constant(0, Value.type(x)))
      shape = List.to_tuple(Enum.flat_map(gaps, &[&1.dim, &1.base_dilation]))
      edges = for gap <- gaps, cut = gap.base_dilation - 1, do: {gap.low - cut, gap.high - cut, 0}

      x
      |> Shaping.broadcast(shape, Enum.map(gaps, &(2 * &1.axis)))
      |> Shaping.reshape(List.to_tuple(Enum.map(gaps, &(&1.dim * &1.base_dilation))))
      |> pad(zero, edges)
    else
      _other -> nil
    end
  end

  defp spans?(axis, gap) do
    match?(%{stride: 1, low: 0, high: 0, base_dilation: 1, window_dilation: 1}, axis) and
      axis.size == gap.base_dilation and axis.positions > 0
  end

  defp pad(x, zero, edges),
    do: if(Enum.all?(edges, &(&1 == {0, 0, 0})), do: x, else: Shaping.pad(x, zero, edges))
end
