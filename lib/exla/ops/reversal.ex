defmodule EXLA.Ops.Reversal do
  @moduledoc false
  # Takes a gradient back through the steps of a loop, from the last to the first.
  #
  # That needs the state before each step, and a program's memory is fixed. So it keeps as many of the
  # last states as fit, and goes through the loop again for each further such stretch.

  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Value
  alias EXLA.Typespec

  @most_bytes 256 * 1024 * 1024
  # For a loop whose length is not known.
  @usual_steps 64

  @typedoc "`pull_back` takes the state before a step and the gradient after it."
  @type loop :: %{
          continue?: ([Value.t()] -> Value.t()),
          step: ([Value.t()] -> [Value.t()]),
          pull_back: ([Value.t()], [Value.t()] -> [Value.t()]),
          likely_steps: pos_integer() | nil
        }

  @doc "Returns the loop's last state, and the gradient of its first."
  @spec pull_back(loop(), [Value.t()], [Value.t()]) :: {[Value.t()], [Value.t()]}
  def pull_back(loop, initial, gradient) do
    bytes = Enum.sum(for value <- initial, do: Typespec.bytes(value.typespec))
    capacity = min(loop.likely_steps || @usual_steps, max(div(@most_bytes, max(bytes, 1)), 1))

    [steps | final] =
      HLO.while([count(0) | initial], &loop.continue?.(tl(&1)), fn [steps | state] ->
        [HLO.add(steps, 1) | loop.step.(state)]
      end)

    [_none | gradient] =
      HLO.while([steps | gradient], &HLO.compare(hd(&1), :gt, 0), fn [left | gradient] ->
        length = HLO.minimum(left, capacity)
        before = HLO.subtract(left, length)
        start = repeat(before, initial, fn _index, state -> loop.step.(state) end)
        stacks = record(loop, start, length, capacity)

        gradient =
          repeat(length, gradient, fn index, gradient ->
            step = HLO.subtract(HLO.subtract(length, index), 1)
            loop.pull_back.(Enum.map(stacks, &row(&1, step)), gradient)
          end)

        [before | gradient]
      end)

    {final, gradient}
  end

  # The states before each of `length` steps, as a stack for each of their tensors.
  defp record(loop, start, length, capacity) do
    stacks = for x <- start, do: HLO.constant(0, Value.type(x), stacked(x, capacity))

    length
    |> repeat(stacks ++ start, fn index, both ->
      {stacks, state} = Enum.split(both, length(stacks))
      Enum.zip_with(stacks, state, &put_row(&1, index, &2)) ++ loop.step.(state)
    end)
    |> Enum.take(length(stacks))
  end

  defp repeat(times, state, step) do
    [count(0) | state]
    |> HLO.while(&HLO.compare(hd(&1), :lt, times), fn [index | state] ->
      [HLO.add(index, 1) | step.(index, state)]
    end)
    |> tl()
  end

  defp put_row(stack, index, x),
    do: HLO.dynamic_update_slice(stack, HLO.reshape(x, stacked(x, 1)), origin(stack, index))

  defp row(stack, index) do
    shape = Tuple.delete_at(stack.typespec.shape, 0)

    stack
    |> HLO.dynamic_slice(origin(stack, index), [1 | Tuple.to_list(shape)])
    |> HLO.reshape(shape)
  end

  defp origin(stack, index),
    do: [index | List.duplicate(count(0), tuple_size(stack.typespec.shape) - 1)]

  defp stacked(x, rows), do: Tuple.insert_at(x.typespec.shape, 0, rows)
  defp count(number), do: HLO.constant(number, {:s, 64})
end
