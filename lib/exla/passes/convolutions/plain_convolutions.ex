defmodule EXLA.Passes.Convolutions.PlainConvolutions do
  @moduledoc false
  # Brings convolutions to the one form that has fast code: two spatial axes, the plain layout, and
  # no negative padding or dilated input. XLA changes the layout too, but not in a loop or a branch,
  # where it runs a scalar loop instead.

  use EXLA.Pass, operations: [:convolution]

  alias EXLA.Pass.{Convolution, Sliding}
  alias EXLA.StableHLO.{Constants, Indexing, Linear, Shaping, Value}

  # A window that is deeper along a third axis would need too many copies of the input.
  @deepest 8
  @unit %{size: 1, stride: 1, low: 0, high: 0, base_dilation: 1, window_dilation: 1}

  @impl true
  def rewrite(operation, _graph) do
    with %Convolution{axes: [_ | _]} = view <- Convolution.new(operation),
         false <- plain?(view) do
      {axes, x} =
        view.axes
        |> Enum.with_index(&%{&1 | axis: &2 + 1})
        |> Enum.map_reduce(Convolution.plain_input(view), &make_explicit/2)

      x |> convolve(Convolution.plain_kernel(view), axes, view) |> Convolution.from_plain(view)
    else
      _other -> nil
    end
  end

  defp plain?(view) do
    view.layout == layout(length(view.axes)) and not Enum.any?(view.axes, &implicit?/1) and
      length(view.axes) > 1 and not foldable?(view.axes, view)
  end

  defp layout(rank) do
    tensor = [0, rank + 1 | Enum.to_list(1..rank)]
    [input: tensor, kernel: [rank + 1, rank | Enum.to_list(0..(rank - 1))], output: tensor]
  end

  defp implicit?(axis), do: axis.low < 0 or axis.high < 0 or axis.base_dilation > 1

  defp make_explicit(axis, x) do
    {x, axis} = if implicit?(axis), do: pad(x, axis), else: {x, axis}
    {axis, x}
  end

  defp pad(x, axis), do: Sliding.pad(x, Constants.constant(0, Value.type(x)), axis)

  defp foldable?(axes, view),
    do: length(axes) > 2 and hd(axes).size <= @deepest and Convolution.groups(view) == 1

  defp convolve(x, kernel, [axis], view),
    do: convolve(insert_axis(x, 1), insert_axis(kernel, 0), [@unit, axis], view)

  defp convolve(x, kernel, axes, view) do
    cond do
      foldable?(axes, view) ->
        convolve(fold_input(x, hd(axes)), fold_kernel(kernel), tl(axes), view)

      # `:weights` would narrow it as a product, which the user's own convolution is not.
      Convolution.pointwise?(%{view | axes: axes}) and not Convolution.pointwise?(view) ->
        matrix = Shaping.reshape(kernel, List.to_tuple(Enum.take(Value.dims(kernel), -2)))
        Convolution.dot(x, matrix, contract: {[length(axes) + 1], [0]}, precision: view.precision)

      true ->
        layout = layout(length(axes))

        Linear.convolution(x, kernel,
          input_axes: layout[:input],
          kernel_axes: layout[:kernel],
          output_axes: layout[:output],
          strides: Enum.map(axes, & &1.stride),
          padding: Enum.map(axes, &{&1.low, &1.high}),
          window_dilations: Enum.map(axes, & &1.window_dilation),
          feature_groups: view.feature_groups,
          batch_groups: view.batch_groups,
          precision: view.precision
        )
    end
  end

  # Along the first spatial axis, the positions join the batch and the taps join the features.
  defp fold_input(x, axis) do
    {x, _axis} = pad(x, %{axis | axis: 1})
    whole = Enum.map(Value.dims(x), &(0..(&1 - 1)))

    taps =
      for tap <- 0..(axis.size - 1), first = tap * axis.window_dilation do
        positions = first..(first + (axis.positions - 1) * axis.stride)//axis.stride
        Indexing.slice(x, List.replace_at(whole, 1, positions))
      end

    taps |> Shaping.concatenate(length(whole) - 1) |> merge_axes(0)
  end

  defp fold_kernel(kernel) do
    {[first | others], features} = Enum.split(Value.axes(kernel), -2)
    kernel |> Shaping.transpose(others ++ [first | features]) |> merge_axes(length(others))
  end

  defp insert_axis(x, axis), do: Shaping.reshape(x, Tuple.insert_at(Value.shape(x), axis, 1))

  defp merge_axes(x, first) do
    {before, [outer, inner | rest]} = Enum.split(Value.dims(x), first)
    Shaping.reshape(x, List.to_tuple(before ++ [outer * inner | rest]))
  end
end
