defmodule EXLA.Fusion.Cluster do
  @moduledoc false
  # Operations that one formula can do together, with any number of results.
  #
  # The values that other operations need are gathered by their `EXLA.Fusion.Levels`. Each cluster
  # takes all that leads up to them. What an earlier cluster has computed is either stored by that,
  # or computed again: a gradient then finds a norm's centred input without a copy of it in memory.

  alias EXLA.Fusion.{Formula, Group, Levels}
  alias EXLA.Graph
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  @enforce_keys [:key, :expressions, :operations]
  defstruct @enforce_keys ++ [results: []]

  @typedoc "`:operations` are those that no earlier cluster has, in the program's order."
  @type t :: %__MODULE__{
          key: Levels.key(),
          expressions: %{Value.id() => Formula.expression()},
          operations: [Operation.t()],
          results: [Value.t()]
        }

  @most_repeated 24

  @doc "The clusters of a region. None needs a later one of its size."
  @spec all(Levels.t(), Graph.t()) :: [t()]
  def all(members, graph) do
    wanted =
      for {_id, %{operation: %{results: [result]}, key: {_level, size, _matrix}}} <- members,
          Enum.any?(Graph.users(graph, result), &(not takes?(members, &1, size))),
          do: result

    settle(members, graph, Enum.reduce(wanted, MapSet.new(), &store(&1, &2, members)))
  end

  defp takes?(members, %{results: [%{id: id}]}, size),
    do: match?(%{key: {_, ^size, _}, cut?: false}, members[id])

  defp takes?(_members, _other, _size), do: false

  # What is not worth storing is left to XLA, which then needs the operands.
  defp store(%{id: id}, stored, members) do
    case members do
      %{^id => %{operation: operation}} ->
        if Group.stores?(operation),
          do: MapSet.put(stored, id),
          else: Enum.reduce(operation.operands, stored, &store(&1, &2, members))

      %{} ->
        stored
    end
  end

  # A cluster may turn out to need a statistic that none has computed.
  defp settle(members, graph, wanted) do
    state = %{members: members, graph: graph, stored: wanted, owned: MapSet.new()}
    roots = gather(Enum.map(wanted, &members[&1]))
    {clusters, %{stored: stored, owned: owned}} = Enum.map_reduce(roots, state, &grow/2)

    if MapSet.subset?(stored, owned) do
      for %{operations: [_ | _] = operations} = cluster <- clusters,
          do: %{cluster | results: for(%{results: [x]} <- operations, x.id in stored, do: x)}
    else
      settle(members, graph, MapSet.union(wanted, MapSet.difference(stored, owned)))
    end
  end

  # Reductions go first, since they write what leads up to them at no further cost.
  defp gather(roots) do
    roots
    |> Enum.sort_by(& &1.place)
    |> Enum.group_by(& &1.key)
    |> Enum.flat_map(fn {_key, roots} -> Enum.reduce(roots, [], &connect/2) end)
    |> Enum.map(&elem(&1, 0))
    |> Enum.sort_by(fn [%{key: {level, _size, matrix}, place: place} | _] ->
      {level, matrix == nil, place}
    end)
  end

  # Roots go together if they have a value in common.
  defp connect(root, groups) do
    {own, apart} =
      Enum.reduce(groups, {{[root], root.cone}, []}, fn {roots, cone} = group,
                                                        {{own, all}, apart} ->
        with false <- MapSet.disjoint?(cone, all),
             both = MapSet.union(cone, all),
             true <- MapSet.size(both) <= Levels.most_values(),
             do: {{roots ++ own, both}, apart},
             else: (_separate -> {{own, all}, [group | apart]})
      end)

    [own | Enum.reverse(apart)]
  end

  defp grow([%{key: key} | _] = roots, state) do
    values = for %{operation: %{results: [x]}} <- roots, x.id not in state.owned, do: x
    {inside, state} = Enum.reduce(values, {%{}, state}, &take(&1, &2, key))
    new = for {id, member} <- inside, id not in state.owned, do: member

    cluster = %__MODULE__{
      key: key,
      expressions: Map.new(inside, fn {id, member} -> {id, member.expression} end),
      operations: for(member <- Enum.sort_by(new, & &1.place), do: member.operation)
    }

    {cluster, %{state | owned: Enum.into(Map.keys(inside), state.owned)}}
  end

  defp take(%{id: id}, {inside, _state} = so_far, _key) when is_map_key(inside, id), do: so_far

  defp take(%{id: id} = value, {inside, state}, key) do
    member = state.members[id]

    if member && computes?(member, key, state) do
      Enum.reduce(
        member.operation.operands,
        {Map.put(inside, id, member), state},
        &take(&1, &2, key)
      )
    else
      {inside, %{state | stored: store(value, state.stored, state.members)}}
    end
  end

  defp computes?(
         %{operation: %{results: [value]} = operation} = member,
         {_, size, _} = key,
         state
       ) do
    cond do
      member.key != key and not elementwise?(member, size) -> false
      value.id in state.owned and Group.stores?(operation) -> cheap?(value, size, state)
      true -> true
    end
  end

  defp elementwise?(%{operation: %{operands: operands, results: [result]}, key: key}, size),
    do: elem(key, 1) == size and Enum.all?([result | operands], &(Value.size(&1) == size))

  # To compute it again must read no more than to load it would.
  defp cheap?(value, size, state) do
    repeatable?(value, size, state) and
      case sources([value], size, state, %{}) do
        nil -> false
        found -> Enum.count(found, &elem(&1, 1)) <= 1
      end
  end

  # Whether each value on the way is read from memory, or `nil` if the way is long.
  defp sources(_values, _size, _state, found) when map_size(found) > @most_repeated, do: nil
  defp sources([], _size, _state, found), do: found

  defp sources([%{id: id} = value | rest], size, state, found) do
    cond do
      is_map_key(found, id) ->
        sources(rest, size, state, found)

      repeatable?(value, size, state) ->
        sources(
          state.members[id].operation.operands ++ rest,
          size,
          state,
          Map.put(found, id, false)
        )

      true ->
        sources(rest, size, state, Map.put(found, id, not spread?(value, state.graph)))
    end
  end

  # A formula does not round a narrow float between its steps, so it would differ from one that is stored.
  defp repeatable?(%{id: id} = value, size, state) do
    id not in state.stored and is_map_key(state.members, id) and
      elementwise?(state.members[id], size) and Value.type(value) not in [bf: 16, f: 16]
  end

  defp spread?(value, graph) do
    Graph.constant?(graph, value) or
      match?(%{name: :broadcast_in_dim}, Graph.producer(graph, value))
  end
end
