defmodule EXLA.Passes.Layout.BranchUpdates do
  @moduledoc false
  # XLA updates a tensor in place only on the second side of a branch, and otherwise copies it, in
  # every step of a loop. So an update on the first side changes places with the second. If both
  # have one, each becomes the second side of a branch of its own. Likewise it hands a tensor on only
  # on the first side, as a decoder does with what it has cached of its encoder.

  @behaviour EXLA.Pass

  alias EXLA.Graph.InPlace
  alias EXLA.Pass
  alias EXLA.StableHLO.{Builder, Constants, Elementwise}

  @impl true
  def run(graph, target) do
    looped = MapSet.new(looped_branches(graph.body, false))

    Pass.rewrite_each(graph, if(Enum.empty?(looped), do: [], else: [:if]), __MODULE__, fn
      branch, graph -> List.first(branch.results) in looped and rewrite(branch, graph, target)
    end)
  end

  defp looped_branches(region, looped?) do
    Enum.flat_map(region.operations, fn %{name: name} = operation ->
      inner = Enum.flat_map(operation.regions, &looped_branches(&1, looped? or name == :while))
      if looped? and name == :if, do: Enum.take(operation.results, 1) ++ inner, else: inner
    end)
  end

  @impl true
  def rewrite(%{operands: [predicate], regions: [on_true, on_false]} = branch, _graph, target) do
    if InPlace.updated(on_true, target) != [] and InPlace.updated(on_false, target) != [] do
      in_turn(branch)
    else
      change(on_true, target) > change(on_false, target) and
        update_unless(Elementwise.bitwise_not(predicate), on_false, on_true)
    end
  end

  # A side keeps a tensor, makes new ones, or updates one.
  defp change(side, target) do
    cond do
      InPlace.updated(side, target) != [] -> 2
      InPlace.kept(side, target) == [] -> 1
      true -> 0
    end
  end

  # The second predicate is a result of the first branch. If it were computed from the first
  # predicate, XLA might read the old tensor again for it.
  defp in_turn(%{operands: [predicate], regions: [on_true, on_false]} = branch) do
    origins = InPlace.origins(branch)
    truth = &Constants.constant(&1, {:pred, 8})
    before = Enum.zip_with(origins, branch.results, &stand_in/2)

    [done? | state] =
      update_unless(
        Elementwise.bitwise_not(predicate),
        side(fn -> [truth.(false) | before] end),
        side(fn -> [truth.(true) | Pass.inline(on_true, [])] end)
      )

    # It runs only if the state is still as before.
    second = fn -> Pass.inline(%{on_false | parameters: before}, state) end
    update_unless(done?, side(fn -> state end), side(second))
  end

  defp stand_in({_how, outer}, _result), do: outer

  defp stand_in(nil, %{typespec: typespec}),
    do: Constants.constant(0, typespec.type, typespec.shape)

  defp side(fun), do: Builder.region([], fn [] -> fun.() end)

  defp update_unless(predicate, keeping, updating) do
    typespecs = Enum.map(updating.results, & &1.typespec)
    Builder.emit(:if, [predicate], typespecs, [], [keeping, updating])
  end
end
