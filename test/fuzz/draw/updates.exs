defmodule EXLA.Fuzz.Draw.Updates do
  @moduledoc "Moves that loop over a tensor and update it in place, as a sort or a decoder does."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Tensor, only: [dims: 1, rank: 1]

  alias EXLA.Fuzz.Tensor

  @counter %{type: {:s, 32}, shape: {}}

  @doc "Swaps two rows in each round."
  def swaps(x) do
    rounds(x, fn index, x ->
      other = emit(:subtract, [constant(random(1..4), @counter.type), index])
      rows = [row(x, index), row(x, other)]
      Enum.zip_reduce([other, index], rows, x, &put_row(&3, &1, &2))
    end)
  end

  @doc "Overwrites a row or the whole tensor on one side of a branch, or on both."
  def guarded_updates(x) do
    rounds(x, fn index, x ->
      update = fn [] -> [put_row(x, index, changed(row(x, index)))] end
      first = if chance?(0.7), do: update, else: fn [] -> [changed(x)] end
      sides = Enum.shuffle([first, if(chance?(0.5), do: update, else: fn [] -> [x] end)])
      predicate = emit(:less, [index, constant(random(1..2), @counter.type)])
      emit(:if, [predicate | Enum.map(sides, &function([], :open, &1))])
    end)
  end

  defp rounds(x, step) do
    ensure(rank(x) > 0 and hd(dims(x)) > 1 and get(:depth) == 0)
    limit = input(Tensor.new([random(1..4)], @counter))
    body = function([@counter, x], :closed, fn [index, x] -> [step.(index, x)] end)
    emit(:while, [constant(0, @counter.type), limit, {:less, 1}, [x], body])
  end

  defp row(x, index) do
    ones = Enum.map(dims(x), fn _ -> 1 end)
    emit(:slice, [x, starts(x, index), [1 | tl(dims(x))], [strides: ones]])
  end

  defp put_row(x, index, row), do: emit(:put_slice, [x, starts(x, index), row])
  defp starts(x, index), do: [index | Enum.map(tl(dims(x)), fn _ -> 0 end)]
  defp changed(row), do: emit(random([:add, :multiply]), [row, constant(3, row.type)])
end
