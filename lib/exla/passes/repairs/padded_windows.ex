defmodule EXLA.Passes.Repairs.PaddedWindows do
  @moduledoc false
  # A window that is padded along two axes has nested conditions around its loads, and LLVM's
  # vectoriser can then load from the wrong row. Padded beforehand, it has no conditions.

  use EXLA.Pass, operations: [:reduce_window]

  alias EXLA.Pass.Sliding

  @impl true
  def rewrite(operation, _graph) do
    Enum.count(Sliding.axes(operation), &padded?/1) > 1 and
      Sliding.replace_axes(operation, &padded?/1, &Sliding.pad/3)
  end

  defp padded?(axis), do: axis.low != 0 or axis.high != 0 or axis.base_dilation > 1
end
