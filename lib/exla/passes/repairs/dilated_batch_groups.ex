defmodule EXLA.Passes.Repairs.DilatedBatchGroups do
  @moduledoc false
  # XLA takes a convolution of a dilated input for a gradient, and gives cuDNN one that it refuses
  # if there are batch groups too. So such an input is dilated beforehand.

  use EXLA.Pass, operations: [:convolution]

  alias EXLA.Pass.Sliding

  @impl true
  def rewrite(convolution, _graph) do
    convolution.attributes[:batch_group_count] > 1 and
      Sliding.replace_axes(convolution, &(&1.base_dilation > 1), &Sliding.pad/3)
  end
end
