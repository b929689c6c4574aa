defmodule EXLA.Passes.Layout.PlainBroadcasts do
  @moduledoc false
  # Has a broadcast only add axes. Of one that stretches an axis of size 1 XLA makes three
  # operations, which stay while its simplifier is off. In bf16 each is rounded again.

  use EXLA.Pass, operations: [:broadcast_in_dim]

  alias EXLA.StableHLO.{Shaping, Value}

  @impl true
  def rewrite(%{operands: [x], results: [result], attributes: attributes}, _graph) do
    shape = Value.shape(result)
    places = Enum.zip(Value.dims(x), attributes[:broadcast_dimensions])

    kept = Enum.filter(places, fn {size, axis} -> size == elem(shape, axis) end)

    if kept != places do
      {sizes, axes} = Enum.unzip(kept)
      x |> Shaping.reshape(List.to_tuple(sizes)) |> Shaping.broadcast(shape, axes)
    end
  end
end
