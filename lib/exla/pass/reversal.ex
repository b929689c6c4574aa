defmodule EXLA.Pass.Reversal do
  @moduledoc false
  # Takes a gradient back through the steps of a loop, from the last to the first.
  #
  # That needs residuals of each step, and a program's memory is fixed. So it keeps those of as many
  # of the last steps as fit, and goes through the loop again for each further such stretch.

  import EXLA.StableHLO.Elementwise, only: [add: 2, compare: 3, minimum: 2, subtract: 2]

  alias EXLA.StableHLO.{Constants, Control, Elementwise, Indexing, Shaping, Value}
  alias EXLA.{Target, Typespec}

  @enforce_keys [:step, :residuals, :pull_back]
  defstruct @enforce_keys ++ [deferred: [], finish: nil]

  @typedoc """
    * `:step` - gives the next state, and values of the typespecs `:residuals`
    * `:pull_back` - takes those and the gradient after the step. It gives the gradient before it, and
      values of the typespecs `:deferred`
    * `:finish` - adds to the gradient what follows from the stacks of both kinds. Rows that no step
      has written are zeros
  """
  @type t :: %__MODULE__{
          step: (values() -> {values(), values()}),
          residuals: [Typespec.t()],
          pull_back: (values(), values() -> {values(), values()}),
          deferred: [Typespec.t()],
          finish: (values(), values(), values() -> values()) | nil
        }
  @typep values :: [Value.t()]

  @most_bytes 256 * 1024 * 1024
  # Where the number of steps is not known, all of the stacks may be made for a single one.
  @usual_bytes 4 * 1024 * 1024
  @usual_steps 64

  @doc "The gradient of the `initial` state, from that of the state after so many `steps`."
  @spec pull_back(t(), pos_integer() | Value.t(), values(), values(), Target.t()) :: values()
  def pull_back(loop, steps, initial, gradient, target) do
    case capacity(loop, steps, target) do
      ^steps -> stretch(loop, count(steps), steps, initial, gradient)
      capacity -> stretches(loop, count(steps), capacity, initial, gradient)
    end
  end

  defp capacity(loop, steps, target) do
    bytes = max(Enum.sum(Enum.map(loop.residuals ++ loop.deferred, &Typespec.bytes/1)), 1)
    most = Target.least(target, max(div(@most_bytes, bytes), 1), 3)

    if is_integer(steps),
      do: ceil(steps / ceil(steps / most)),
      else: min(max(div(@usual_bytes, bytes), @usual_steps), most)
  end

  defp stretches(loop, steps, capacity, initial, gradient) do
    [steps | gradient]
    |> Control.while(&compare(hd(&1), :gt, 0), fn [left | gradient] ->
      length = minimum(left, capacity)
      before = subtract(left, length)
      start = repeat(before, initial, fn _index, state -> elem(loop.step.(state), 0) end)
      [before | stretch(loop, length, capacity, start, gradient)]
    end)
    |> tl()
  end

  defp stretch(loop, length, capacity, start, gradient) do
    forward = fn index, state -> {index, loop.step.(state)} end
    {_end, residuals} = stacking(length, start, stacks(loop.residuals, capacity), forward)

    {gradient, deferred} =
      stacking(length, gradient, stacks(loop.deferred, capacity), fn index, gradient ->
        step = subtract(subtract(length, 1), index)
        {step, loop.pull_back.(Enum.map(residuals, &row(&1, step)), gradient)}
      end)

    if loop.finish, do: loop.finish.(residuals, deferred, gradient), else: gradient
  end

  # Each step also gives a row for each stack, and says which that is.
  defp stacking(times, state, stacks, step) do
    times
    |> repeat(state ++ stacks, fn index, both ->
      {state, stacks} = Enum.split(both, length(state))
      {place, {state, rows}} = step.(index, state)
      state ++ Enum.zip_with(stacks, rows, &put_row(&1, place, &2))
    end)
    |> Enum.split(length(state))
  end

  defp repeat(times, state, step) do
    [count(0) | state]
    |> Control.while(&compare(hd(&1), :lt, times), fn [index | state] ->
      [add(index, 1) | step.(index, state)]
    end)
    |> tl()
  end

  defp stacks(typespecs, rows) do
    for %{type: type, shape: shape} <- typespecs,
        do: Constants.constant(0, type, Tuple.insert_at(shape, 0, rows))
  end

  defp put_row(stack, index, x) do
    row = Shaping.reshape(x, Tuple.insert_at(Value.shape(x), 0, 1))
    Indexing.dynamic_update_slice(stack, row, origin(stack, index))
  end

  defp row(stack, index) do
    [_rows | dims] = Value.dims(stack)

    stack
    |> Indexing.dynamic_slice(origin(stack, index), [1 | dims])
    |> Shaping.reshape(List.to_tuple(dims))
  end

  defp origin(stack, index), do: [index | for(_axis <- tl(Value.dims(stack)), do: count(0))]

  defp count(%Value{} = number), do: Elementwise.convert(number, {:s, 64})
  defp count(number), do: Constants.constant(number, {:s, 64})
end
