defmodule EXLA.Passes.Control.StoppableLoops.Lockstep do
  @moduledoc false
  # Stops a loop whose devices wait for each other. One that stopped a step before another would
  # leave that one waiting for ever, so they vote on the flag. A vote takes microseconds,
  # so cheap steps are taken in rounds, with one vote before each.

  import EXLA.StableHLO.Elementwise,
    only: [add: 2, bitwise_and: 2, bitwise_or: 2, compare: 3, convert: 2]

  alias EXLA.{Graph, Pass}
  alias EXLA.Graph.{Operation, Region, Work}
  alias EXLA.StableHLO.{Builder, Constants, Control, Kernels, Reduction, Value}

  @collectives EXLA.Operations.with_trait(:collective)

  # Each step may hold a collective, which `Work` takes for cheap.
  @longest_round 2048

  @everyone []

  @spec collectives(Operation.t() | Region.t()) :: [Operation.t()]
  def collectives(%Region{operations: operations}), do: Enum.flat_map(operations, &collectives/1)
  def collectives(%{name: name} = operation) when name in @collectives, do: [operation]
  def collectives(%{regions: regions}), do: Enum.flat_map(regions, &collectives/1)

  @doc "After a stop, replicas may disagree on a branch, so no branch may hold a collective."
  @spec possible?(Region.t()) :: boolean()
  def possible?(body), do: Region.all?(body, &(&1.name != :if or collectives(&1) == []))

  @doc "The results of a loop like this one, which ends once any of its devices has seen the flag."
  @spec heeding(Operation.t(), Value.t(), Graph.t()) :: [Value.t()]
  def heeding(%{regions: [condition, body]} = loop, flag, graph) do
    wanted? = &hd(Pass.inline(condition, &1))
    step = &Pass.inline(body, &1)

    counting(loop.operands, &bitwise_and(wanted?.(&2), unopposed?(loop, flag, &1)), fn state ->
      case round_length(loop, graph) do
        1 -> step.(state)
        steps -> counting(state, &bitwise_and(wanted?.(&2), compare(&1, :lt, steps)), step)
      end
    end)
  end

  defp counting(state, going?, step) do
    [Constants.constant(0, {:u, 32}) | state]
    |> Control.while(&going?.(hd(&1), tl(&1)), &[add(hd(&1), 1) | step.(tl(&1))])
    |> tl()
  end

  defp round_length(%{regions: regions}, graph) do
    parts = Enum.map(regions, &Work.of(&1, graph))

    if :infinity in parts,
      do: 1,
      else: Work.short() |> div(Enum.sum(parts) + 1) |> max(1) |> min(@longest_round)
  end

  # Among partitions XLA may copy the flag, so a call asks the run itself. The flag still serves:
  # it is divided, so XLA makes a collective of the sum.
  defp unopposed?(loop, flag, round) do
    [stopped] = Kernels.runtime("exla_is_stopped", [round], [Value.resized(flag, [])])
    votes = flag |> bitwise_or(stopped) |> convert({:u, 32}) |> Reduction.sum()

    case loop |> collectives() |> Enum.map(& &1.attributes[:replica_groups]) |> Enum.uniq() do
      [] -> votes
      [[_ | _] = groups] -> sum_over(groups, votes)
      _mixed -> sum_over(@everyone, votes)
    end
    |> compare(:eq, 0)
  end

  defp sum_over(groups, %{typespec: scalar} = x) do
    sum = Builder.region([scalar, scalar], fn [a, b] -> add(a, b) end)
    Builder.op(:all_reduce, [x], scalar, [replica_groups: groups], [sum])
  end
end
