defmodule EXLA.Passes.Convolutions.KernelGradients do
  @moduledoc false
  # The gradient of a dense convolution's kernel is a convolution whose window is a whole image.
  # Ours computes it from the operands as they lie, where XLA would move their batch axis last.

  use EXLA.Pass, operations: [:convolution]

  alias EXLA.Pass.Convolution
  alias EXLA.StableHLO.{Shaping, Value}

  @impl true
  def rewrite(operation, _graph) do
    with %Convolution{feature_groups: 1, batch_groups: 1} = view <- Convolution.new(operation),
         true <- Convolution.for_kernels?(view) and Convolution.kernel_gradient?(view) do
      {x, gradient, axes} = Convolution.differentiated(view)

      kernel =
        cond do
          Enum.all?(axes, &pointwise?/1) -> product(x, gradient, view.precision)
          mostly_holes?(view) -> by_adjoint(x, gradient, axes)
          true -> correlate(x, gradient, axes)
        end

      [inputs, outputs | spatial] = view.layout[:output]
      Shaping.transpose(kernel, Convolution.inverse(spatial ++ [inputs, outputs]))
    else
      _other -> nil
    end
  end

  defp pointwise?(axis),
    do: match?(%{size: 1, stride: 1, low: 0, base_dilation: 1, dim: dim, positions: dim}, axis)

  defp mostly_holes?(view),
    do: Convolution.product(view, :base_dilation) > Convolution.product(view, :window_dilation)

  defp product(x, gradient, precision) do
    pixels = Enum.drop(Value.axes(x), -1)
    matrix = Convolution.dot(x, gradient, contract: {pixels, pixels}, precision: precision)

    Shaping.reshape(
      matrix,
      List.to_tuple(Enum.map(tl(pixels), fn _ -> 1 end) ++ Value.dims(matrix))
    )
  end

  defp correlate(x, gradient, axes) do
    features = for operand <- [x, gradient], do: List.last(Value.dims(operand))

    Convolution.slide(
      "exla_kernel_gradient",
      [x, gradient],
      Enum.map(axes, & &1.size) ++ features,
      axes
    )
  end

  # A transposed convolution shares its kernel, reversed, with a strided one that goes the other way.
  defp by_adjoint(x, gradient, axes) do
    adjoint =
      for axis <- axes do
        low = (axis.size - 1) * axis.window_dilation - axis.low
        %{axis | stride: axis.base_dilation, base_dilation: axis.stride, low: low}
      end

    kernel = correlate(gradient, x, adjoint)
    {spatial, [outputs, inputs]} = Enum.split(Value.axes(kernel), -2)
    kernel |> Shaping.reverse(spatial) |> Shaping.transpose(spatial ++ [inputs, outputs])
  end
end
