defmodule EXLA.Passes.Repairs.EmptyProducts do
  @moduledoc false
  # Without its simplifier, the CPU plugin dies of a product of vectors that have no elements.
  # It also writes one itself, as the first step in solving many small triangular systems.

  use EXLA.Pass, operations: [:dot_general, :triangular_solve]

  import EXLA.StableHLO.Elementwise, only: [divide: 2, subtract: 2]

  alias EXLA.Graph.Factor
  alias EXLA.StableHLO.{Constants, Indexing, Linear, Shaping, Value}

  # It solves row by row when there are more systems than this, of these sizes.
  @few_systems 8
  @small 2..31

  @impl true
  def rewrite(%{name: :dot_general, results: [result]} = product, _graph) do
    if Factor.size(elem(Factor.pair(product), 0), :contract) == 0,
      do: Constants.constant(0, Value.type(result), Value.shape(result))
  end

  def rewrite(%{operands: [a, b], attributes: attributes}, _graph) do
    {batch, [size, _size]} = Enum.split(Value.dims(a), -2)

    if Enum.product(batch) > @few_systems and size in @small and Value.size(b) > 0 and
         elem(Value.type(a), 0) != :c do
      # `x a = b` is `a' x' = b'`.
      right? = not attributes[:left_side]
      turned? = right? != (attributes[:transpose_a] != :no_transpose)
      order = if attributes[:lower] != turned?, do: 0..(size - 1), else: (size - 1)..0//-1

      a
      |> turn(turned?)
      |> substitute(turn(b, right?), order, attributes[:unit_diagonal])
      |> turn(right?)
    end
  end

  defp substitute(a, b, first.._last//direction = order, unit_diagonal?) do
    {batch, [rows, columns]} = Enum.split(Value.axes(b), -2)
    axes = [batch: {batch, batch}, contract: {[columns], [rows]}, precision: :highest]

    Enum.reduce(order, nil, fn n, solved ->
      known = min(first, n - direction)..max(first, n - direction)
      row = part(b, n..n, 0..(List.last(Value.dims(b)) - 1))

      row =
        if solved, do: subtract(row, Linear.dot(part(a, n..n, known), solved, axes)), else: row

      row = if unit_diagonal?, do: row, else: divide(row, part(a, n..n, n..n))

      cond do
        solved == nil -> row
        direction == 1 -> Shaping.concatenate([solved, row], rows)
        true -> Shaping.concatenate([row, solved], rows)
      end
    end)
  end

  defp part(x, rows, columns) do
    batch = for size <- Enum.drop(Value.dims(x), -2), do: 0..(size - 1)
    Indexing.slice(x, batch ++ [rows, columns])
  end

  defp turn(x, false), do: x

  defp turn(x, true) do
    {batch, [rows, columns]} = Enum.split(Value.axes(x), -2)
    Shaping.transpose(x, batch ++ [columns, rows])
  end
end
