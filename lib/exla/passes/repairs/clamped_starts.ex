defmodule EXLA.Passes.Repairs.ClampedStarts do
  @moduledoc false
  # A start that is out of range moves to the nearest that fits. On a GPU XLA makes a plain copy of
  # some slices in a loop, and forgets that there. So the starts are clamped beforehand.

  use EXLA.Pass, operations: [:dynamic_slice, :dynamic_update_slice]

  alias EXLA.Pass
  alias EXLA.StableHLO.{Elementwise, Value}

  @impl true
  def rewrite(%{name: :dynamic_slice, operands: [x | starts], results: [part]} = slice, _graph),
    do: Pass.again(slice, operands: [x | clamped(starts, x, part)])

  def rewrite(%{operands: [x, part | starts]} = update, _graph),
    do: Pass.again(update, operands: [x, part | clamped(starts, x, part)])

  defp clamped(starts, x, part) do
    Enum.zip_with([starts, Value.dims(x), Value.dims(part)], fn [start, dim, size] ->
      Elementwise.clamp(start, 0, min(dim - size, highest(Value.type(start))))
    end)
  end

  defp highest({:s, bits}), do: 2 ** (bits - 1) - 1
  defp highest({:u, bits}), do: 2 ** bits - 1
end
