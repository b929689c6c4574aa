defmodule EXLA.Test.Operations do
  @moduledoc "Lowers the cases of test/reference/ops.py, with the arguments that it has given them."

  alias EXLA.Ops
  alias EXLA.StableHLO, as: HLO

  @window [padding: [{0, 0}, {1, 0}], strides: [1, 2]]

  def operation(name),
    do: name |> Atom.to_string() |> String.split(",") |> hd() |> String.to_atom()

  def lower(:top_k, _out, [x]), do: Ops.Ordering.top_k(x, 2)
  def lower(name, out, values), do: Ops.lower(name, out, arguments(name, values))

  defp arguments(:iota, []), do: [nil]
  defp arguments(:broadcast, [x]), do: [x, {2, 3}, [0]]
  defp arguments(:transpose, [x]), do: [x, [1, 0]]
  defp arguments(:reverse, [x]), do: [x, [1]]
  defp arguments(:pad, values), do: values ++ [[{1, -1, 1}]]
  defp arguments(name, values) when name in [:concatenate, :stack], do: [values, 1]
  defp arguments(:slice, [x, start]), do: [x, [start], [3], [2]]
  defp arguments(:put_slice, [x, start, update]), do: [x, [start], update]
  defp arguments(:take, values), do: values ++ [[axis: 0]]

  defp arguments(name, values) when name in [:indexed_add, :indexed_put],
    do: values ++ [[axes: [0]]]

  defp arguments(:reduce, values), do: values ++ [[axes: [1]], &HLO.add/2]
  defp arguments(:window_reduce, values), do: values ++ [{1, 2}, @window, &HLO.add/2]
  defp arguments(:dot, [x, y]), do: [x, [1], [], y, [0], []]
  defp arguments(name, [x]) when name in [:fft, :ifft], do: [x, [axis: 0, length: 5]]

  defp arguments(:triangular_solve, values),
    do: values ++ [[lower: true, left_side: false, transform_a: :conjugate]]

  defp arguments(:conv, values) do
    layouts =
      for key <- ~w(input_permutation kernel_permutation output_permutation)a,
          do: {key, [0, 1, 2]}

    plain = [
      input_dilation: [1],
      kernel_dilation: [1],
      feature_group_size: 1,
      batch_group_size: 1
    ]

    values ++ [[strides: [2], padding: [{1, 1}]] ++ layouts ++ plain]
  end

  defp arguments(name, values) when name in ~w(sum product reduce_max reduce_min all any gather)a,
    do: values ++ [[axes: [1]]]

  defp arguments(name, values) when name in [:argmax, :argmin],
    do: values ++ [[axis: 1, tie_break: :low]]

  defp arguments(name, values) when name in [:sort, :argsort],
    do: values ++ [[axis: 1, direction: :asc]]

  defp arguments(:take_along_axis, values), do: values ++ [[axis: 1]]
  defp arguments(:squeeze, [x]), do: [x, [0]]

  defp arguments(name, values) do
    case Atom.to_string(name) do
      "window_" <> _ -> values ++ [{1, 2}, @window]
      "cumulative_" <> _ -> values ++ [[axis: 1, reverse: true]]
      _elementwise -> values
    end
  end
end
