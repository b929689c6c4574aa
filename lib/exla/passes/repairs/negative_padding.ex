defmodule EXLA.Passes.Repairs.NegativePadding do
  @moduledoc false
  # With negative padding, the CPU plugin's windows and convolutions read outside their input, or
  # end the process. So such an axis is padded beforehand, by an operation of its own.

  use EXLA.Pass, operations: [:reduce_window, :convolution]

  alias EXLA.Pass.Sliding

  @impl true
  def rewrite(operation, _graph),
    do: Sliding.replace_axes(operation, &(&1.low < 0 or &1.high < 0), &Sliding.pad/3)
end
