defmodule EXLA.Defn.LoopGradient do
  @moduledoc false
  # Mends the gradient of a `while` in Nx 0.13. That is a second loop, whose state is the first's and
  # then its gradient. It pulls the gradient back through the steps from the first to the last,
  # where the chain rule needs the other order.
  #
  # Such a loop is told from a user's by the ids of its nodes, which grow while a function is traced:
  # `defn` makes all of a loop's parameters before its condition, and `grad` adds some afterwards.

  alias EXLA.Compat
  alias EXLA.Defn.Nodes
  alias EXLA.Ops.Reversal
  alias EXLA.StableHLO.Value
  alias Nx.Defn.Expr
  alias Nx.Tensor, as: T

  @typep step :: ([Value.t()] -> [Value.t()])

  @doc "For such a loop, a list of the results of its step that are not gradients. For any other node, `[]`."
  @spec forward_body(T.t()) :: [[T.t()]]
  def forward_body(%T{data: %Expr{op: :while, args: [_initial, state, condition, body]}}) do
    state = Nodes.leaves(state)
    body = Nodes.leaves(body)

    if gradient?(state, condition, body) and Compat.loop_gradients_run_forwards?() do
      if gradient?(first_half(state), condition, first_half(body)) do
        raise ArgumentError,
              "this version of Nx gets the gradient of a gradient of a `while` loop wrong. " <>
                "Use Nx 1.0 or later, or give the loop `unroll: true`, which in Axon is `unroll: :static`"
      end

      [first_half(body)]
    else
      []
    end
  end

  def forward_body(_node), do: []

  defp gradient?(state, condition, body) do
    {own, added} = Enum.split(state, div(length(state), 2))

    # A condition that is a parameter was made with the others, and so tells nothing.
    written =
      Enum.reject([condition | first_half(body)], &(&1.data.op in [:parameter, :constant]))

    length(own) == length(added) and
      Enum.all?(Enum.zip_with(own, added, &(&1.shape == &2.shape))) and
      Enum.any?(
        written,
        &(List.last(own).data.id < &1.data.id and &1.data.id < hd(added).data.id)
      )
  end

  defp first_half(list), do: Enum.take(list, div(length(list), 2))

  @doc "Adds the loop. `step` takes and gives its whole state, and `forward` the first half."
  @spec lower(T.t(), [Value.t()], ([Value.t()] -> Value.t()), step(), step()) :: [Value.t()]
  def lower(%T{data: %Expr{args: args}}, initial, continue?, step, forward) do
    [start, state, [condition], body] = Enum.map(args, &Nodes.leaves/1)
    {values, gradient} = Enum.split(initial, div(length(initial), 2))

    # What the loop only passes on, as it does with weights, need not be kept for each step.
    changes = first_half(Enum.zip_with(state, body, &(&1.data.id != &2.data.id)))
    changing = &for({value, true} <- Enum.zip(&1, changes), do: value)
    whole = &merge(&1, Enum.zip(values, changes))

    loop = %{
      continue?: &continue?.(whole.(&1)),
      step: &changing.(forward.(whole.(&1))),
      pull_back: &Enum.drop(step.(whole.(&1) ++ &2), length(values)),
      likely_steps: likely_steps(condition, start)
    }

    {final, gradient} = Reversal.pull_back(loop, changing.(values), gradient)
    whole.(final) ++ gradient
  end

  defp merge([changed | rest], [{_value, true} | others]), do: [changed | merge(rest, others)]
  defp merge(changed, [{value, false} | others]), do: [value | merge(changed, others)]
  defp merge([], []), do: []

  defp likely_steps(%T{data: %Expr{op: op, args: [%T{} = counter, %T{} = limit]}}, start)
       when op in [:less, :less_equal] do
    with %Expr{op: :parameter, args: [position]} <- counter.data,
         %Expr{op: :constant, args: [first]} when is_integer(first) <-
           Enum.at(start, position).data,
         %Expr{op: :constant, args: [last]} when is_integer(last) <- limit.data do
      max(last - first + 1, 1)
    else
      _unknown -> nil
    end
  end

  defp likely_steps(_condition, _start), do: nil
end
