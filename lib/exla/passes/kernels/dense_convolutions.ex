defmodule EXLA.Passes.Kernels.DenseConvolutions do
  @moduledoc false
  # Calls the kernel for an f32 convolution of images in the plain layout, and has it do the
  # elementwise work that follows, such as a batch norm, an activation and a residual.

  @behaviour EXLA.Pass

  alias EXLA.{Fusion, Target}
  alias EXLA.Graph.Factor
  alias EXLA.Pass.{Convolution, Weights}
  alias EXLA.StableHLO.Value

  @plain [input: [0, 3, 1, 2], kernel: [3, 2, 0, 1], output: [0, 3, 1, 2]]

  # XLA is as fast at fewer multiplications, and fewer features leave most of a vector idle.
  @least 32 * 32 * 32
  @least_features 4

  @impl true
  def run(graph, target) do
    weights = Weights.new(graph, target)
    Fusion.run(graph, :convolution, __MODULE__, &plan(&1, &2, weights))
  end

  defp plan(convolution, scope, %{target: target} = weights) do
    with %Convolution{layout: @plain, x: x, kernel: kernel, result: result} = view <-
           Convolution.new(convolution),
         true <- Convolution.groups(view) == 1 and Value.type(x) == {:f, 32},
         true <- Value.type(result) == {:f, 32} and Enum.all?(view.axes, &ordinary?/1),
         depth = view.inputs * Convolution.product(view, :size),
         true <- depth > 1 and view.outputs >= Target.least(target, @least_features, 2),
         [images, height, width, channels] when width * channels > 1 <- Value.dims(x),
         true <- depth * Value.size(result) >= Target.least(target, @least) do
      Fusion.with_epilogue(
        convolution,
        [div(Value.size(result), view.outputs), view.outputs],
        scope,
        target: "exla_convolution",
        config:
          [
            image: Value.dims(x),
            window: Convolution.each(view, :size),
            window_strides: Convolution.each(view, :stride),
            dilations: Convolution.each(view, :window_dilation),
            padding: Enum.flat_map(view.axes, &[&1.low, &1.high]),
            features: [view.outputs]
          ] ++ narrowed(view, scope.graph, weights),
        factors: [
          {{x, Value.axes(x), [images * height, width * channels]}, :rows},
          {{kernel, Value.axes(kernel), [depth, view.outputs]}, :either}
        ]
      )
    else
      _other -> nil
    end
  end

  # A window that has more points than places is most likely data, as in the gradient of a kernel.
  defp narrowed(%{kernel: kernel, result: result} = view, graph, weights) do
    [_images, height, width, _features] = Value.dims(result)
    factor = %Factor{value: kernel, batch: [], free: [3], contract: [0, 1, 2]}

    with true <- Convolution.product(view, :size) < height * width,
         format when format != nil <-
           Weights.narrowed_window(weights, factor, height * width, graph),
         do: [weights: to_string(format)],
         else: (_exact -> [])
  end

  # The kernel copies the images with their padding, which must not dwarf them.
  defp ordinary?(axis) do
    most = max(axis.dim, axis.size)
    axis.base_dilation == 1 and axis.low in 0..most and axis.high in 0..most
  end
end
