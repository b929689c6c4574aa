defmodule EXLA.Passes.Convolutions.PointwiseConvolutions do
  @moduledoc false
  # A convolution whose kernel is a single point is a matrix product, for which there is a kernel.

  use EXLA.Pass, operations: [:convolution]

  alias EXLA.StableHLO.{Linear, Shaping, Value}

  @impl true
  def rewrite(%{operands: [x, kernel], attributes: attributes}, _graph) do
    [input: [batch, feature | spatial], kernel: [outputs, inputs | points], output: output] =
      attributes[:dimension_numbers]

    ones =
      Value.sizes!(kernel, points) ++
        attributes[:window_strides] ++
        attributes[:lhs_dilation] ++
        [attributes[:feature_group_count], attributes[:batch_group_count]]

    if Enum.all?(ones, &(&1 == 1)) and Enum.all?(attributes[:padding], &(&1 == {0, 0})) do
      matrix =
        Shaping.reshape(kernel, List.to_tuple(Value.sizes!(kernel, Enum.sort([outputs, inputs]))))

      contract = {[feature], [if(inputs < outputs, do: 0, else: 1)]}

      product =
        Linear.dot(x, matrix, contract: contract, precision: attributes[:precision_config])

      # The product has the other axes of `x` in their order, and then the features.
      place = &if(&1 > feature, do: &1 - 1, else: &1)
      sources = [place.(batch), length(spatial) + 1 | Enum.map(spatial, place)]

      Shaping.transpose(
        product,
        for({_to, from} <- Enum.sort(Enum.zip(output, sources)), do: from)
      )
    end
  end
end
