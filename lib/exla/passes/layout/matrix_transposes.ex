defmodule EXLA.Passes.Layout.MatrixTransposes do
  @moduledoc false
  # Calls the kernel for a transpose that comes down to one of large matrices. XLA moves one
  # element at a time, which is quick only while a matrix fits the first-level cache.

  use EXLA.Pass, operations: [:transpose], target: true

  alias EXLA.Fusion.View
  alias EXLA.{Graph, Target}
  alias EXLA.StableHLO.{Kernels, Shaping, Value}

  # The kernel moves squares of this side, and takes nothing smaller.
  @square 16
  @least_side 32
  @least_matrix 128 * 128

  @impl true
  def rewrite(
        %{operands: [x], results: [result], attributes: [permutation: order]},
        graph,
        target
      ) do
    least_matrix = Target.least(target, @least_matrix)

    with true <- elem(Value.type(x), 1) >= 8 and Value.size(x) >= least_matrix,
         {count, rows, columns} <- matrices(View.new(x, order).factors),
         true <-
           min(rows, columns) >= Target.least(target, @least_side, @square) and
             rows * columns >= least_matrix,
         true <- not generated?(Graph.producer(graph, x)) and read_whole?(result, graph) do
      stack = Shaping.reshape(x, {count, rows, columns})
      typespec = %{result.typespec | shape: {count, columns, rows}}
      [transposed] = Kernels.call("exla_transpose", [stack], [typespec], [])
      Shaping.reshape(transposed, Value.shape(result))
    else
      _other -> nil
    end
  end

  defp matrices([{columns, 1}, {rows, columns}]), do: {1, rows, columns}
  defp matrices([{count, _stride}, {columns, 1}, {rows, columns}]), do: {count, rows, columns}
  defp matrices(_other), do: nil

  defp generated?(producer),
    do: match?(%{name: name} when name in [:iota, :broadcast_in_dim], producer)

  # XLA fuses any other user with the transpose, and may then need only a part of it.
  defp read_whole?(value, graph) do
    Enum.all?(Graph.users(graph, value), fn
      :return -> true
      %{name: :reshape, results: [reshaped]} -> read_whole?(reshaped, graph)
      %{name: name} -> name in [:custom_call, :reduce]
    end)
  end
end
