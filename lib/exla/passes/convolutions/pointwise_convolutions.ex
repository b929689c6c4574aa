defmodule EXLA.Passes.Convolutions.PointwiseConvolutions do
  @moduledoc false
  # A convolution whose kernel is a single point is a matrix product, for which there is a kernel.

  use EXLA.Pass, operations: [:convolution]

  alias EXLA.Pass.Convolution
  alias EXLA.StableHLO.{Linear, Shaping, Value}

  @impl true
  def rewrite(operation, _graph) do
    view = Convolution.new(operation)
    if view && Convolution.pointwise?(view), do: product(view)
  end

  defp product(%{x: x, kernel: kernel} = view) do
    [input: [batch, feature | spatial], kernel: [outputs, inputs | _points], output: output] =
      view.layout

    matrix =
      Shaping.reshape(kernel, List.to_tuple(Value.sizes!(kernel, Enum.sort([outputs, inputs]))))

    contract = {[feature], [if(inputs < outputs, do: 0, else: 1)]}

    product = Linear.dot(x, matrix, contract: contract, precision: view.precision)

    # The product has the other axes of `x` in their order, and then the features.
    place = &if(&1 > feature, do: &1 - 1, else: &1)
    sources = [place.(batch), length(spatial) + 1 | Enum.map(spatial, place)]

    Shaping.transpose(
      product,
      for({_to, from} <- Enum.sort(Enum.zip(output, sources)), do: from)
    )
  end
end
