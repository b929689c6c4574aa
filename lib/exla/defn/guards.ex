defmodule EXLA.Defn.Guards do
  @moduledoc false
  # Gives an effect a `cond` of its own, which runs at the effect's turn, and holds when its branch
  # would. The result is zero otherwise, and nothing that counts reads it. Two kinds need that:
  #
  #   * one that only a later branch needs. It is placed there, where another may overtake it;
  #   * one in a branch that a gradient repeats. Two `cond`s need it, so it is placed outside both.

  import EXLA.Compat, only: [is_hook: 1]

  alias EXLA.Compat
  alias EXLA.Defn.{Effects, Nodes, Scope}
  alias Nx.Defn.Expr
  alias Nx.Tensor, as: T

  @doc "`steps` is where the nodes would be placed without guards."
  @spec substitutes([T.t()], map(), %{Scope.t() => [T.t()]}, boolean()) :: Nodes.substitutes()
  def substitutes(effects, %{sorted: sorted, roots: roots}, steps, gradient?) do
    ids = MapSet.new(effects, & &1.data.id)
    latest = Effects.latest(effects, sorted)
    predicates = predicates(sorted)
    conditions = if gradient?, do: conditions(sorted, roots, predicates), else: %{}
    homes = homes(steps, ids)

    hoisted =
      for {id, [[]]} <- homes, [_ | _] = scope <- [conditions[id]], into: %{}, do: {id, [scope]}

    # The effects before the last that needs a guard get one too, since it may need them.
    {overtaken, _last} = overtaken([], {[], nil}, steps, ids)
    last = Enum.max(overtaken ++ Map.keys(hoisted), fn -> nil end)
    homes = Map.merge(homes, hoisted)

    for %T{data: %{id: id}} = effect <- effects,
        last && id <= last,
        homes[id] != [[]],
        into: %{} do
      # A predicate that needs a later effect was written later, so this one is not in its branch.
      known? = fn {clause, _holds?} -> Map.get(latest, predicates[clause].data.id, id) <= id end
      scopes = Enum.map(homes[id], &Enum.filter(&1, known?))
      {id, guard(effect, entered(scopes, predicates))}
    end
  end

  defp predicates(sorted) do
    for {%T{data: %Expr{op: :cond, id: id, args: [clauses, _]}}, _uses} <- sorted,
        {{predicate, _result}, index} <- Enum.with_index(clauses),
        into: %{},
        do: {{id, index}, predicate}
  end

  defp homes(steps, ids) do
    for({scope, nodes} <- steps, node <- nodes, node.data.id in ids, do: {node.data.id, scope})
    |> Enum.group_by(&elem(&1, 0), &elem(&1, 1))
  end

  # For each node, what all its uses have in common. Clauses with one predicate count as the same.
  defp conditions(sorted, roots, predicates) do
    key = fn {clause, holds?} -> {predicates[clause].data.id, holds?} end

    for {node, uses} <- Enum.reverse(sorted),
        {operand, branch} <- uses,
        reduce: Map.new(roots, &{&1.data.id, []}) do
      conditions ->
        scope = branch ++ conditions[node.data.id]
        shared? = &(key.(&1) in Enum.map(scope, key))
        Map.update(conditions, operand.data.id, scope, &Enum.filter(&1, shared?))
    end
  end

  # Goes through the steps as a run would, and notes the effects that come after a later one.
  defp overtaken(scope, state, steps, effects) do
    Enum.reduce(Map.get(steps, scope, []), state, fn
      %T{data: %Expr{op: :cond, id: id, args: [clauses, _]}}, state ->
        overtaken_in_clause({id, 0}, length(clauses), scope, state, steps, effects)

      %T{data: %Expr{id: id}}, {found, last} = state ->
        cond do
          id not in effects -> state
          last && id < last -> {[id | found], last}
          true -> {found, id}
        end
    end)
  end

  defp overtaken_in_clause({_id, count}, count, _scope, state, _steps, _effects), do: state

  defp overtaken_in_clause({id, index} = clause, count, scope, {_, last} = state, steps, effects) do
    {found, if_true} = overtaken([{clause, true} | scope], state, steps, effects)
    scope = [{clause, false} | scope]
    state = overtaken(scope, {found, last}, steps, effects)
    {found, if_false} = overtaken_in_clause({id, index + 1}, count, scope, state, steps, effects)
    {found, max(if_true, if_false)}
  end

  # Whether any of the scopes is entered. An inner predicate is computed only inside the outer ones.
  defp entered(scopes, predicates) do
    [no, yes] = for flag <- [0, 1], do: constant(flag, Nx.template({}, :u8))

    for scope <- scopes, reduce: no do
      others ->
        for {clause, holds?} <- scope, reduce: yes do
          inner when holds? -> branch(yes, predicates[clause], inner, others)
          inner -> branch(yes, predicates[clause], others, inner)
        end
    end
  end

  defp guard(%T{type: {:tuple, _size}} = effect, predicate) do
    inner = Nodes.duplicate(effect)
    results = results(effect)
    taken = Enum.with_index(results, &new(&1, :elem, [inner, &2]))
    skipped = Enum.map(results, &constant(0, &1))
    Nodes.redefine(effect, :cond, [[{predicate, List.to_tuple(taken)}], List.to_tuple(skipped)])
  end

  defp guard(effect, predicate),
    do:
      Nodes.redefine(effect, :cond, [[{predicate, Nodes.duplicate(effect)}], constant(0, effect)])

  defp results(%T{data: %Expr{op: op}} = hook) when is_hook(op),
    do: Nodes.leaves(Compat.hook(hook).passed)

  defp results(%T{data: %Expr{op: :runtime_call, args: [_input, _fun, out, _opts]}}),
    do: Nx.Defn.Composite.flatten_list([out])

  defp results(%T{data: %Expr{op: :while, args: [initial | _]}}), do: Nodes.leaves(initial)
  defp results(block), do: hd(Nodes.bodies(block))

  defp branch(like, predicate, if_true, if_false),
    do: new(like, :cond, [[{predicate, if_true}], if_false])

  defp constant(number, like), do: new(like, :constant, [number])

  defp new(like, op, args),
    do: %{like | data: %Expr{id: make_ref(), op: op, args: args, context: nil}}
end
