defmodule EXLA.Fusion.Group do
  @moduledoc false
  # Operations that one kernel can do together: a seed, and those around it that work on the
  # elements or rows of one matrix. Nothing outside a group uses any of its values but its results.

  alias EXLA.Fusion.{Formula, View}
  alias EXLA.Graph
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  @enforce_keys [:operations, :matrix]
  defstruct @enforce_keys ++ [statistics: []]

  @typedoc """
  The root's operation is the first. `:statistics` are further results, with an element for each row,
  such as the mean that a batch norm also keeps. All that uses them outside comes after the root.
  """
  @type t :: %__MODULE__{
          operations: [Operation.t(), ...],
          matrix: matrix(),
          statistics: [Value.t()]
        }
  @typedoc """
  A row is the elements that a reduction makes one of, along whichever axes. A kernel that can reduce
  has the factors of `EXLA.Fusion.View.spread/2`, and any other only `:parts` of rows.
  """
  @type matrix ::
          {rows :: pos_integer(), columns :: pos_integer(),
           [{pos_integer(), View.stride()}] | :parts}
  @typedoc "The places of the operations of a region that no group has taken, by their results' ids."
  @type scope :: %{graph: Graph.t(), free: %{Value.id() => non_neg_integer()}, looped?: boolean()}

  @most_operations 100
  @most_statistics 4
  # Enough for any norm. Each shorter group is tried too.
  @most_with_statistics 40
  @moves EXLA.Operations.with_trait(:moves)

  @doc "The matrix whose rows are a value's elements along `axes`."
  @spec along([pos_integer()], [Value.axis()]) :: matrix()
  def along(dims, axes) do
    columns = Enum.product(Enum.map(axes, &Enum.at(dims, &1)))
    {div(Enum.product(dims), columns), columns, View.spread(dims, axes)}
  end

  @doc "Every group that has the seed and what follows from it, the largest first."
  @spec grow(Operation.t(), matrix(), scope()) :: [t(), ...]
  def grow(seed, matrix, scope),
    do: grow(%__MODULE__{operations: [seed], matrix: matrix}, [], scope, [])

  # `waiting` are the users of earlier values. While there are any, the last value is no root.
  defp grow(%{operations: [last | _] = operations} = group, waiting, scope, found) do
    found = if waiting == [], do: [group | found], else: found
    waiting = waiting ++ Graph.users(scope.graph, result(last))

    with true <- length(operations) < @most_operations and Enum.all?(waiting, &place(&1, scope)),
         next = Enum.min_by(waiting, &place(&1, scope)),
         true <- admits?(group.matrix, next, scope.graph) do
      waiting = Enum.reject(waiting, &(id(&1) == id(next)))
      grow(%{group | operations: [next | operations]}, waiting, scope, found)
    else
      false -> found
    end
  end

  @doc """
  As `grow/3`, but a group's values for each row may have other users too, and are then its statistics.
  """
  @spec grow_with_statistics(Operation.t(), matrix(), scope()) :: [t()]
  def grow_with_statistics(seed, {rows, _columns, _spread} = matrix, %{graph: graph} = scope) do
    seed
    |> followers(matrix, scope)
    |> Enum.scan([], &[&1 | &2])
    |> Enum.reverse()
    |> Enum.flat_map(fn [last | earlier] = operations ->
      inside = MapSet.new(operations, &id/1)
      outsiders = &Enum.reject(Graph.users(graph, &1), fn user -> id(user) in inside end)

      shared =
        for operation <- earlier, outsiders.(result(operation)) != [], do: result(operation)

      later? = &(&1 == :return or (place(&1, scope) || -1) > place(last, scope))

      if length(shared) in 1..@most_statistics and
           Enum.all?(shared, &(statistic?(&1, rows) and Enum.all?(outsiders.(&1), later?))),
         do: [%__MODULE__{operations: operations, matrix: matrix, statistics: shared}],
         else: []
    end)
  end

  defp statistic?(value, rows), do: Value.type(value) == {:f, 32} and Value.size(value) == rows

  # The seed and all that a formula can compute from it, in the program's order.
  defp followers(seed, matrix, scope) do
    Stream.unfold([seed], fn
      [] ->
        nil

      [next | waiting] ->
        users = Graph.users(scope.graph, result(next))
        admitted = Enum.filter(users, &(place(&1, scope) && admits?(matrix, &1, scope.graph)))
        {next, (waiting ++ admitted) |> Enum.uniq_by(&id/1) |> Enum.sort_by(&place(&1, scope))}
    end)
    |> Enum.take(@most_with_statistics)
  end

  @doc "Adds the operations that lead up to the group, and serve nothing else."
  @spec absorb(t(), scope()) :: t()
  def absorb(%{operations: operations} = group, %{graph: graph} = scope) do
    inside = MapSet.new(operations, &id/1)
    inside? = &(id(&1) in inside)

    feeders =
      for %{operands: operands} = member <- operations,
          admits?(group.matrix, member, graph),
          operand <- operands,
          operand.id not in inside and is_map_key(scope.free, operand.id),
          Enum.all?(Graph.users(graph, operand), inside?),
          feeder = Graph.producer(graph, operand),
          admits?(group.matrix, feeder, graph),
          do: feeder

    if feeders == [] or length(operations) > @most_operations,
      do: group,
      else: absorb(%{group | operations: operations ++ Enum.uniq_by(feeders, &id/1)}, scope)
  end

  @spec root(t()) :: Value.t()
  def root(%{operations: [last | _]}), do: result(last)

  @spec results(t()) :: [Value.t(), ...]
  def results(group), do: [root(group) | group.statistics]

  @doc """
  Whether the root is a whole matrix of floats that is worth storing. What only moves or widens it
  is better left to a view.
  """
  @spec storable?(t()) :: boolean()
  def storable?(%{matrix: {rows, columns, _how}} = group), do: stores?(group, rows * columns)

  @doc "Whether the root has a float for each row, which it takes several reductions to find."
  @spec sums_up?(t()) :: boolean()
  def sums_up?(%{operations: operations, matrix: {rows, _columns, _how}} = group),
    do: stores?(group, rows) and Enum.count(operations, &(&1.name == :reduce)) > 1

  defp stores?(%{operations: [last | _]}, size) do
    root = result(last)

    Value.type(root) in [f: 32, bf: 16, f: 16] and Value.size(root) == size and
      last.name not in @moves and
      not (last.name == :convert and View.widening?(hd(last.operands), root))
  end

  @doc "The formula of its results, or `nil` if it is too long. A kernel computes the `given` values itself."
  @spec formula(t(), [Value.t()], Graph.t()) :: Formula.t() | nil
  def formula(group, given, graph) do
    expressions = Map.new(group.operations, &{id(&1), Formula.expression(&1, graph)})
    Formula.new(results(group), expressions, given, graph)
  end

  @doc "Whether an operation makes the matrix or a value for each row, in a way that a formula can."
  @spec admits?(matrix(), Operation.t(), Graph.t()) :: boolean()
  def admits?({rows, columns, how} = matrix, operation, graph) do
    sizes = if how == :parts, do: [rows * columns], else: [rows * columns, rows]

    Formula.expression(operation, graph) != nil and Value.size(result(operation)) in sizes and
      keeps_rows?(operation, matrix)
  end

  defp keeps_rows?(%{name: :reduce, operands: [x, _]} = reduce, matrix),
    do: Value.size(x) > 0 and along(Value.dims(x), reduce.attributes[:dimensions]) == matrix

  defp keeps_rows?(%{name: name, operands: [x], results: [result]} = move, {rows, columns, how})
       when name in @moves do
    view = View.through(View.new(result), move)
    spread = if how == :parts, do: View.spread([rows, columns], [1]), else: how
    view == View.new(x) or (Value.size(x) == rows and view != nil and view.factors == spread)
  end

  defp keeps_rows?(%{operands: operands, results: [result]}, _matrix),
    do: Enum.all?(operands, &(Value.shape(&1) == Value.shape(result)))

  defp place(user, scope), do: scope.free[id(user)]

  defp id(%{results: [result | _]}), do: result.id
  defp id(_return), do: nil

  defp result(%{results: [result]}), do: result
end
