defmodule EXLA.Direct.Linear do
  @moduledoc false
  # The steps of `dot`.

  import EXLA.Direct.Steps

  alias EXLA.Direct.Steps
  alias EXLA.Typespec

  # faer does this many multiplications in a nanosecond, after it has chosen a kernel.
  @float_rate 16
  @per_matrix 100

  @spec names() :: [atom()]
  def names, do: [:dot]

  @spec plan(atom(), Typespec.t(), [term()]) :: Steps.t()
  def plan(:dot, out, [x, x_contract, x_batch, y, y_contract, y_batch]) do
    rows = others(x, x_batch ++ x_contract)
    columns = others(y, y_batch ++ y_contract)
    left = x |> worked(out.type) |> transpose(x_batch ++ rows ++ x_contract)
    right = y |> worked(out.type) |> transpose(y_batch ++ y_contract ++ columns)
    sizes = {count(x, rows), count(x, x_contract), count(y, columns)}

    multiplying = div(count(out) * count(x, x_contract), rate(left.type))

    work =
      multiplying + div(count(x) + count(y), 2) + count(out) + @per_matrix * count(x, x_batch)

    rounded(
      new({:matmul, left.step, right.step, sizes}, left.type, out.shape, [left, right], work)
    )
  end

  defp rate({:f, _bits}), do: @float_rate
  defp rate(_integer), do: 1
end
