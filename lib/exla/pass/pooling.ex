defmodule EXLA.Pass.Pooling do
  @moduledoc false
  # The windows that the kernels for pools and for their gradients take, axis by axis.

  @typedoc "An axis of `EXLA.Pass.Sliding`, or as much of one as a function reads."
  @type axis :: %{atom() => integer()}

  @spec still?(axis()) :: boolean()
  def still?(axis), do: match?(%{size: 1, stride: 1, low: 0, high: 0, base_dilation: 1}, axis)

  @doc "An axis of this size along which no window moves."
  @spec still(pos_integer()) :: axis()
  def still(dim), do: %{dim: dim, positions: dim, size: 1, stride: 1, low: 0}

  @doc "Whether every window meets an element, and the padding is no larger than the axis."
  @spec plain?(axis()) :: boolean()
  def plain?(axis) do
    padding = 0..min(axis.size - 1, axis.dim)

    axis.base_dilation == 1 and axis.window_dilation == 1 and axis.positions > 0 and
      axis.low in padding and axis.high in padding
  end

  @doc "What tells a kernel the windows down and across."
  @spec config([axis()]) :: keyword([integer()])
  def config(both) do
    [
      sizes: Enum.map(both, & &1.size),
      strides: Enum.map(both, &min(&1.stride, 3 * &1.dim)),
      padding: Enum.map(both, & &1.low)
    ]
  end
end
