defmodule EXLA.Passes.Convolutions.TransposedConvolutions do
  @moduledoc false
  # A dilated input is mostly zeros. So each pixel is multiplied by the whole kernel instead, in one
  # matrix product, and a kernel of ours adds the parts up where they overlap.
  #
  # That also serves for f64, for which XLA has only a scalar loop.

  use EXLA.Pass, operations: [:convolution]

  alias EXLA.Pass.Convolution
  alias EXLA.StableHLO.{Shaping, Value}

  # The parts may have this many times the elements of the input and the result, or this many.
  @most_growth 16
  @always_affordable 2 ** 22

  @impl true
  def rewrite(operation, _graph) do
    with %Convolution{feature_groups: 1, batch_groups: 1} = view <- Convolution.new(operation),
         true <- Convolution.for_kernels?(view) and affordable?(view),
         true <- Convolution.product(view, :base_dilation) > 1 or Value.type(view.x) == {:f, 64} do
      "exla_overlap_add"
      |> Convolution.slide([parts(view)], Convolution.plain_dims(view), view.axes)
      |> Convolution.from_plain(view)
    else
      _other -> nil
    end
  end

  defp affordable?(view) do
    Enum.product(parts_dims(view)) <=
      max(@most_growth * (Value.size(view.x) + Value.size(view.result)), @always_affordable)
  end

  defp parts_dims(view),
    do:
      [view.batch | Convolution.each(view, :dim)] ++
        Convolution.each(view, :size) ++ [view.outputs]

  defp parts(view) do
    [outputs, inputs | spatial] = view.layout[:kernel]

    # The product reads its matrix either way round, so the inputs go to the nearer end.
    {order, contracted} =
      if inputs > outputs,
        do: {spatial ++ [outputs, inputs], length(spatial) + 1},
        else: {[inputs | spatial] ++ [outputs], 0}

    Convolution.dot(Convolution.plain_input(view), Shaping.transpose(view.kernel, order),
      contract: {[length(spatial) + 1], [contracted]},
      precision: view.precision
    )
  end
end
