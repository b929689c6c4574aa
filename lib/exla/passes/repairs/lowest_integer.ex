defmodule EXLA.Passes.Repairs.LowestInteger do
  @moduledoc false
  # The absolute value of the lowest integer is that integer. XLA takes none for negative, so it does
  # not keep such an index inside its tensor, and reads whatever lies there or ends the process.

  use EXLA.Pass, operations: [:abs]

  alias EXLA.StableHLO.{Elementwise, Value}

  @impl true
  def rewrite(%{operands: [x]}, _graph),
    do: match?({:s, _bits}, Value.type(x)) and Elementwise.maximum(x, Elementwise.negate(x))
end
