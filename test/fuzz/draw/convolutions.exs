defmodule EXLA.Fuzz.Draw.Convolutions do
  @moduledoc "Moves that convolve images as networks do, and the gradients that train them."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [edges: 1]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Tensor, only: [count: 1, rank: 1]

  def filter(x), do: emit(:conv, operands(x))
  def input_gradient(x), do: differentiated(operands(x), 0)
  def kernel_gradient(x), do: differentiated(operands(x), 1)

  defp differentiated(operands, position) do
    weighted = fn [varied] ->
      result = emit(:conv, List.replace_at(operands, position, varied))
      [emit(:multiply, [result, like(result)])]
    end

    varied = Enum.at(operands, position)
    emit(:grad, [varied, function([varied], :open, weighted)])
  end

  defp operands(x) do
    shape = {random(1..2), random([1, 2, 4, 6]), random(4..6), random(3..5)}
    image = if rank(x) == 4 and count(x) < 300, do: x, else: fresh(%{x | shape: shape})
    channels = elem(image.shape, 1)
    groups = random([1, channels, if(rem(channels, 2) == 0, do: 2, else: 1)])
    outputs = groups * random([1, 2, 3, 9, 17])
    kernel = fresh(%{x | shape: {outputs, div(channels, groups), random(1..3), random(1..3)}})
    pair = fn -> random([[1, 1], [1, 1], [1, 1], [2, 1], [2, 2]]) end

    opts = [
      strides: pair.(),
      padding: edges(2),
      input_dilation: pair.(),
      kernel_dilation: pair.(),
      feature_group_size: groups,
      batch_group_size: 1,
      input_permutation: [0, 1, 2, 3],
      kernel_permutation: [0, 1, 2, 3],
      output_permutation: [0, 1, 2, 3]
    ]

    [image, kernel, opts]
  end
end
