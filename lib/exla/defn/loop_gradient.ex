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
  alias EXLA.Pass.Reversal
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Value
  alias EXLA.Target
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
  @spec lower(T.t(), [Value.t()], ([Value.t()] -> Value.t()), {step(), step()}, boolean()) :: [
          Value.t()
        ]
  def lower(%T{data: %Expr{args: args}}, initial, continue?, {step, forward}, hooks?) do
    [_start, state, _condition, body] = Enum.map(args, &Nodes.leaves/1)
    {values, gradient} = Enum.split(initial, div(length(initial), 2))

    # What the loop only passes on, as it does with weights, need not be kept for each step.
    changes = first_half(Enum.zip_with(state, body, &(&1.data.id != &2.data.id)))
    changing = &for({value, true} <- Enum.zip(&1, changes), do: value)
    whole = &merge(&1, Enum.zip(values, changes))
    start = changing.(values)

    [steps | final] =
      HLO.while([zero() | start], &continue?.(whole.(tl(&1))), fn [steps | state] ->
        [HLO.add(steps, 1) | changing.(forward.(whole.(state)))]
      end)

    both = fn state, gradient ->
      {next, pulled} = Enum.split(step.(whole.(state) ++ gradient), length(values))
      {changing.(next), pulled}
    end

    if hooks? do
      loop = %Reversal{
        step: &{changing.(forward.(whole.(&1))), &1},
        residuals: Enum.map(start, & &1.typespec),
        pull_back: &{elem(both.(&1, &2), 1), []}
      }

      whole.(final) ++ Reversal.pull_back(loop, steps, start, gradient, %Target{})
    else
      whole.(final) ++ replay(steps, start, gradient, both)
    end
  end

  # As Nx 1.x writes it, for the pass `:replayed_loops`. That leaves a loop with hooks alone.
  defp replay(steps, start, gradient, both) do
    [steps, zero() | start ++ gradient]
    |> HLO.while(&HLO.compare(hd(&1), :gt, 0), fn [left, done | rest] ->
      {state, gradient} = Enum.split(rest, length(start))
      {next, pulled} = both.(state, gradient)
      replays = HLO.compare(done, :lt, HLO.subtract(left, 1))
      replayed = [left, HLO.add(done, 1) | next ++ gradient]
      pulled = [HLO.subtract(left, 1), zero() | start ++ pulled]
      Enum.zip_with(replayed, pulled, &HLO.select(replays, &1, &2))
    end)
    |> Enum.drop(2 + length(start))
  end

  defp zero, do: HLO.constant(0, {:s, 64})

  defp merge([changed | rest], [{_value, true} | others]), do: [changed | merge(rest, others)]
  defp merge(changed, [{value, false} | others]), do: [value | merge(changed, others)]
  defp merge([], []), do: []
end
