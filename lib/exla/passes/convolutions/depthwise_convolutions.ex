defmodule EXLA.Passes.Convolutions.DepthwiseConvolutions do
  @moduledoc false
  # Calls the kernels for convolutions whose groups are too narrow for a matrix product.
  #
  # Those kernels keep each channel to itself. So the input is repeated for each output of its
  # group, and the inputs of a group become one more spatial axis, which the window sums over.

  use EXLA.Pass, operations: [:convolution]

  alias EXLA.Pass.Convolution
  alias EXLA.StableHLO.{Shaping, Value}

  # With more outputs to a group, repeating several inputs for each costs more than products do.
  @most_repeats 8
  @within_group %{stride: 1, low: 0, base_dilation: 1, window_dilation: 1}

  @impl true
  def rewrite(operation, _graph) do
    with %Convolution{} = view <- Convolution.new(operation),
         true <- Convolution.for_kernels?(view) do
      if Convolution.kernel_gradient?(view),
        do: narrow?(view, view.batch) and Convolution.from_plain(gradient(view), view),
        else: narrow?(view, view.inputs) and Convolution.from_plain(convolution(view), view)
    end
  end

  defp narrow?(view, inputs) do
    if Convolution.groups(view) == 1,
      do: inputs == 1 and view.outputs == 1,
      else: inputs == 1 or view.outputs <= @most_repeats
  end

  defp convolution(%{inputs: 1} = view) do
    x =
      repeat(Convolution.plain_input(view), view.batch_groups, view.feature_groups, view.outputs)

    dims = Convolution.plain_dims(view)

    kernel =
      reshape(Convolution.plain_kernel(view), Convolution.each(view, :size) ++ [List.last(dims)])

    Convolution.slide("exla_depthwise", [x, kernel], dims, view.axes)
  end

  defp convolution(view) do
    x =
      repeat(Convolution.plain_input(view), view.batch_groups, view.feature_groups, view.outputs)

    [outputs, inputs | spatial] = view.layout[:kernel]
    kernel = Shaping.transpose(view.kernel, [inputs | spatial] ++ [outputs])
    dims = List.insert_at(Convolution.plain_dims(view), 1, 1)
    Convolution.slide("exla_depthwise", [x, kernel], dims, [@within_group | view.axes])
  end

  defp gradient(view) do
    {x, gradient, axes} = Convolution.differentiated(view)
    x = repeat(x, view.feature_groups, view.batch_groups, view.outputs)

    case Convolution.plain_dims(view) do
      [1 | dims] ->
        Convolution.slide("exla_depthwise_gradient", [x, gradient], dims, axes)

      dims ->
        gradient = reshape(gradient, List.insert_at(Value.dims(gradient), 1, 1))
        Convolution.slide("exla_depthwise_gradient", [x, gradient], dims, [@within_group | axes])
    end
  end

  # From groups in the first axis or the last, to `[batch, inputs, spatial.., groups * repeats]`.
  # A single input gets no axis, since XLA is slow at a transpose that it has fused with a reshape.
  defp repeat(x, leading_groups, trailing_groups, repeats) do
    {[batch | sizes], [features]} = Enum.split(Value.dims(x), -1)
    batch = div(batch, leading_groups)
    inputs = div(features, trailing_groups)
    groups = leading_groups * trailing_groups
    rank = length(sizes)
    spatial = Enum.to_list(2..(rank + 1))

    {dims, places} =
      if leading_groups > 1,
        do: {[groups, batch | sizes] ++ [inputs], [rank + 2, 0 | spatial] ++ [1]},
        else: {[batch | sizes] ++ [groups, inputs], [0 | spatial] ++ [rank + 2, 1]}

    x
    |> reshape(dims)
    |> Shaping.transpose(Convolution.inverse(places))
    |> Shaping.broadcast(
      List.to_tuple([batch, inputs | sizes] ++ [groups, repeats]),
      Enum.to_list(0..(rank + 2))
    )
    |> reshape([batch | if(inputs == 1, do: sizes, else: [inputs | sizes])] ++ [groups * repeats])
  end

  defp reshape(x, dims), do: Shaping.reshape(x, List.to_tuple(dims))
end
