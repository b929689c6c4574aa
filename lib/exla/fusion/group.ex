defmodule EXLA.Fusion.Group do
  @moduledoc false
  # Operations that one kernel can do together: a seed, and those around it that work on the
  # elements or rows of one matrix. Nothing outside a group uses any of its values but the root.

  alias EXLA.Fusion.{Formula, View}
  alias EXLA.Graph
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  @enforce_keys [:operations, :matrix]
  defstruct @enforce_keys

  @typedoc "The root's operation is the first."
  @type t :: %__MODULE__{operations: [Operation.t(), ...], matrix: matrix()}
  @typedoc "A kernel that has `:whole_rows` at hand can reduce them."
  @type matrix :: {rows :: pos_integer(), columns :: pos_integer(), :whole_rows | :parts}
  @typedoc "The places of the operations of a region that no group has taken, by their results' ids."
  @type scope :: %{graph: Graph.t(), free: %{Value.id() => non_neg_integer()}}

  @most_operations 100
  @moves EXLA.Operations.with_trait(:moves)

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

  @doc "The root's formula, or `nil` if it is too long. A kernel computes the `given` values itself."
  @spec formula(t(), [Value.t()], Graph.t()) :: Formula.t() | nil
  def formula(group, given, graph) do
    expressions = Map.new(group.operations, &{id(&1), Formula.expression(&1, graph)})
    Formula.new(root(group), expressions, given, graph)
  end

  @doc "Whether an operation makes the matrix or a value for each row, in a way that a formula can."
  @spec admits?(matrix(), Operation.t(), Graph.t()) :: boolean()
  def admits?({rows, columns, how} = matrix, operation, graph) do
    sizes = if how == :whole_rows, do: [rows * columns, rows], else: [rows * columns]

    Formula.expression(operation, graph) != nil and Value.size(result(operation)) in sizes and
      keeps_rows?(operation, matrix)
  end

  defp keeps_rows?(
         %{name: :reduce, operands: [x, _], results: [result]} = reduce,
         {rows, columns, _}
       ) do
    reduced = reduce.attributes[:dimensions]

    Value.size(result) == rows and Value.size(x) == rows * columns and
      View.new(x, (Value.axes(x) -- reduced) ++ Enum.sort(reduced)) == View.new(x)
  end

  defp keeps_rows?(%{name: name, operands: [x], results: [result]} = move, {rows, columns, _how})
       when name in @moves do
    view = View.through(View.new(result), move)

    view == View.new(x) or
      (Value.size(x) == rows and View.strides(view, [rows, columns]) == [min(rows - 1, 1), 0])
  end

  defp keeps_rows?(%{operands: operands, results: [result]}, _matrix),
    do: Enum.all?(operands, &(Value.shape(&1) == Value.shape(result)))

  defp place(user, scope), do: scope.free[id(user)]

  defp id(%{results: [result | _]}), do: result.id
  defp id(_return), do: nil

  defp result(%{results: [result]}), do: result
end
