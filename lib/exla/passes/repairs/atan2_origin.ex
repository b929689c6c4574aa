defmodule EXLA.Passes.Repairs.Atan2Origin do
  @moduledoc false
  # If XLA's code generator can tell that both operands of `atan2` are zero, it gives NaN.

  use EXLA.Pass, operations: [:atan2]

  import EXLA.StableHLO.Elementwise, only: [bitwise_and: 2, compare: 3, compare: 4, select: 3]

  alias EXLA.Pass
  alias EXLA.StableHLO.{Constants, Value}

  @impl true
  def rewrite(%{operands: [y, x]} = operation, _graph) do
    if elem(Value.type(x), 0) in [:f, :bf] do
      [angle] = Pass.again(operation)

      lost? =
        compare(angle, :ne, angle)
        |> bitwise_and(compare(y, :eq, 0))
        |> bitwise_and(compare(x, :eq, 0))

      half_turn = select(negative?(y), -:math.pi(), Constants.constant(:math.pi(), Value.type(x)))
      select(lost?, select(negative?(x), half_turn, y), angle)
    end
  end

  defp negative?(x), do: compare(x, :lt, 0, total_order: true)
end
