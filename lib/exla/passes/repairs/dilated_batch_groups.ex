defmodule EXLA.Passes.Repairs.DilatedBatchGroups do
  @moduledoc false
  # XLA takes a convolution of a dilated input for a gradient, and gives cuDNN one that it refuses
  # if there are batch groups too. So such an input is dilated beforehand, behind a barrier that keeps
  # XLA from taking the dilation back in.

  use EXLA.Pass, operations: [:convolution]

  alias EXLA.Pass.Sliding
  alias EXLA.StableHLO.Control

  @impl true
  def rewrite(convolution, _graph) do
    convolution.attributes[:batch_group_count] > 1 and
      Sliding.replace_axes(convolution, &(&1.base_dilation > 1), &dilate/3)
  end

  defp dilate(x, zero, axis) do
    {dilated, axis} = Sliding.pad(x, zero, axis)
    {hd(Control.optimization_barrier([dilated])), axis}
  end
end
