defmodule EXLA.Passes.Repairs.HugeWindows do
  @moduledoc false
  # The CPU plugin works out places in 32 bits, which a huge stride, padding or dilation overflows
  # however small the tensors are. So along such an axis the windows are gathered side by side.

  use EXLA.Pass, operations: [:reduce_window, :convolution, :pad]

  import EXLA.StableHLO.Elementwise, only: [add: 2, multiply: 2, compare: 3, bitwise_and: 2]

  alias EXLA.Pass.Sliding
  alias EXLA.StableHLO.{Constants, Elementwise, Indexing, Shaping, Value}
  alias EXLA.Typespec

  @huge 2 ** 29
  # Sums of a few of these still fit in 64 bits.
  @most 2 ** 60

  @impl true
  def rewrite(operation, _graph), do: Sliding.replace_axes(operation, &huge?/1, &gather/3)

  defp huge?(axis) do
    reach =
      Enum.max([
        axis.stride,
        abs(axis.low),
        abs(axis.high),
        max(axis.dim - 1, 1) * (axis.base_dilation - 1),
        max(axis.size - 1, 1) * (axis.window_dilation - 1)
      ])

    if reach > @most,
      do: raise(ArgumentError, "a stride, padding or dilation spans over 2^60 elements")

    # A result that is itself so long has XLA use 64 bits.
    reach >= @huge and axis.dim > 0 and axis.positions in 1..@huge
  end

  defp gather(x, filler, %{axis: axis, size: size} = geometry) do
    count = geometry.positions * size
    n = Constants.iota(Typespec.tensor({:s, 64}, {count}), 0)

    place =
      multiply(Elementwise.divide(n, size), geometry.stride)
      |> add(multiply(Elementwise.remainder(n, size), geometry.window_dilation))
      |> add(-geometry.low)

    index = Elementwise.divide(place, geometry.base_dilation)

    inside? =
      compare(multiply(index, geometry.base_dilation), :eq, place)
      |> bitwise_and(compare(place, :ge, 0))
      |> bitwise_and(compare(index, :lt, geometry.dim))

    taken = Indexing.take(x, Elementwise.clamp(index, 0, geometry.dim - 1), axis)

    {Elementwise.select(Shaping.broadcast(inside?, Value.shape(taken), [axis]), taken, filler),
     %{geometry | stride: size, low: 0, high: 0, base_dilation: 1, window_dilation: 1}}
  end
end
