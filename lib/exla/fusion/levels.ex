defmodule EXLA.Fusion.Levels do
  @moduledoc false
  # Sorts the operations of a region that a formula can say by how soon they can be done.
  #
  # The level rises where a value has been through any other operation, or through a reduction along
  # other axes. So nothing else ever has to run between operations of one `key`.

  alias EXLA.Fusion.{Formula, Group}
  alias EXLA.Graph
  alias EXLA.Graph.{Operation, Region}
  alias EXLA.StableHLO.Value

  @typedoc "A level, the number of elements, and the matrix if a reduction of this level came before."
  @type key :: {non_neg_integer(), pos_integer(), Group.matrix() | nil}
  @typedoc """
  The `:cone` has the ids of the value, and of those of its size and level that lead up to it. Where that
  would be too many it is `:cut?`, and the operands have to be stored.
  """
  @type member :: %{
          operation: Operation.t(),
          expression: Formula.expression(),
          key: key(),
          cone: MapSet.t(Value.id()),
          cut?: boolean(),
          place: non_neg_integer()
        }
  @type t :: %{Value.id() => member()}

  @doc "So many values make a formula that is not too long."
  @spec most_values() :: pos_integer()
  def most_values, do: 120

  @doc "Only the operations that `fit?` are members."
  @spec of(Region.t(), Graph.t(), (Operation.t() -> boolean())) :: t()
  def of(region, graph, fit?) do
    spread = only_spread(region, graph)

    region.operations
    |> Enum.with_index()
    |> Enum.reduce({%{}, %{}}, fn {operation, place}, {members, levels} ->
      inputs = Operation.inputs(operation)
      expression = fit?.(operation) && Formula.expression(operation, graph)

      found = expression && locate(operation, members, levels)

      if found && (elem(found.key, 2) || hd(operation.results).id not in spread) do
        member = Map.merge(found, %{operation: operation, expression: expression, place: place})
        %{results: [%{id: id}]} = operation
        {Map.put(members, id, member), Map.put(levels, id, elem(member.key, 0))}
      else
        after_input =
          &(Map.get(levels, &1.id, 0) + if(is_map_key(members, &1.id), do: 1, else: 0))

        level = Enum.max([0 | Enum.map(inputs, after_input)])
        {members, Enum.into(operation.results, levels, &{&1.id, level})}
      end
    end)
    |> elem(0)
  end

  # What only leads to broadcasts, as a norm's scale does, would delay the rest of the norm by a level.
  defp only_spread(region, graph) do
    List.foldr(region.operations, MapSet.new(), fn
      %{results: [x]}, spread ->
        if Enum.all?(Graph.users(graph, x), &spreads?(&1, x, spread)),
          do: MapSet.put(spread, x.id),
          else: spread

      _several, spread ->
        spread
    end)
  end

  defp spreads?(%{name: name, results: [result]}, x, spread) do
    if Value.size(result) == Value.size(x),
      do: result.id in spread,
      else: name == :broadcast_in_dim
  end

  defp spreads?(_other, _x, _spread), do: false

  defp locate(%{operands: operands} = operation, members, levels) do
    level = Enum.max(Enum.map(operands, &Map.get(levels, &1.id, 0)))
    latest = for %{id: id} <- operands, %{key: {^level, _, _}} = x <- [members[id]], do: x
    matrices = for %{key: {_level, _size, matrix}} <- latest, matrix, uniq: true, do: matrix
    alone = alone(operation)

    space =
      case matrices do
        [] -> alone
        [{rows, columns, _} = one] -> Group.keeps_rows?(operation, one) && {rows * columns, one}
        _several -> nil
      end

    with missed when missed in [nil, false] <- space && at(level, space, operation, latest),
         %{} = later <- alone && at(level + 1, alone, operation, []),
         do: %{later | cut?: is_tuple(space)}
  end

  # Its size and matrix, if it goes with no earlier reduction.
  defp alone(%{name: :reduce, operands: [x, _initial], attributes: attributes}),
    do: {Value.size(x), Group.along(Value.dims(x), attributes[:dimensions])}

  defp alone(%{results: [result]} = operation) do
    size = Value.size(result)
    Group.keeps_rows?(operation, {size, 1, :parts}) && {size, nil}
  end

  defp at(level, {size, matrix}, %{operands: operands, results: [result]}, latest) do
    own = MapSet.new([result.id | for(x <- operands, Value.size(x) == size, do: x.id)])
    cones = for %{key: {_level, ^size, _matrix}, cone: cone} <- latest, do: cone
    cone = Enum.reduce(cones, own, &MapSet.union/2)
    MapSet.size(cone) <= most_values() && %{key: {level, size, matrix}, cone: cone, cut?: false}
  end
end
