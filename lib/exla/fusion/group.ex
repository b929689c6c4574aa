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

  @doc "Adds the operations that lead up to the group, and serve nothing else."
  @spec absorb(t(), scope()) :: t()
  def absorb(%{operations: operations} = group, scope) do
    feeders = feeders(group, scope)

    if feeders == [] or length(operations) > @most_operations,
      do: group,
      else: absorb(%{group | operations: operations ++ feeders}, scope)
  end

  defp feeders(%{operations: operations} = group, %{graph: graph} = scope) do
    inside = MapSet.new(operations, &id/1)
    inside? = &(id(&1) in inside)

    for %{operands: operands} = member <- operations,
        admits?(group.matrix, member, graph),
        operand <- operands,
        operand.id not in inside and is_map_key(scope.free, operand.id),
        Enum.all?(Graph.users(graph, operand), inside?),
        feeder = Graph.producer(graph, operand),
        admits?(group.matrix, feeder, graph),
        uniq: true,
        do: feeder
  end

  @doc "Adds what makes a whole matrix of broadcasts for the group alone, such as the sum of a row and a column."
  @spec with_outer(t(), scope()) :: t()
  def with_outer(%{operations: operations} = group, %{graph: graph} = scope) do
    broadcast? = &match?(%{name: :broadcast_in_dim}, Graph.producer(graph, &1))
    outer? = &(match?([_, _], &1.operands) and Enum.all?(&1.operands, broadcast?))
    %{group | operations: operations ++ Enum.filter(feeders(group, scope), outer?)}
  end

  @spec root(t()) :: Value.t()
  def root(%{operations: [last | _]}), do: result(last)

  @doc "Whether the root is a whole matrix that is worth storing."
  @spec storable?(t()) :: boolean()
  def storable?(%{operations: [last | _], matrix: {rows, columns, _how}}),
    do: Value.size(result(last)) == rows * columns and stores?(last)

  @doc "Whether a kernel should write its result. What only moves or widens is better left to a view."
  @spec stores?(Operation.t()) :: boolean()
  def stores?(%{name: name, operands: [x | _], results: [result]}) do
    Value.type(result) in [f: 32, bf: 16, f: 16] and name not in @moves and
      not (name == :convert and View.widening?(x, result))
  end

  @doc "The formula of its root, or `nil` if it is too long. A kernel computes the `given` values itself."
  @spec formula(t(), [Value.t()], Graph.t()) :: Formula.t() | nil
  def formula(group, given, graph) do
    expressions = Map.new(group.operations, &{id(&1), Formula.expression(&1, graph)})
    Formula.new([root(group)], expressions, given, graph)
  end

  @doc "Whether an operation makes the matrix or a value for each row, in a way that a formula can."
  @spec admits?(matrix(), Operation.t(), Graph.t()) :: boolean()
  def admits?(matrix, operation, graph),
    do: Formula.expression(operation, graph) != nil and keeps_rows?(operation, matrix)

  @doc "As `admits?/3`, for an operation that has an expression."
  @spec keeps_rows?(Operation.t(), matrix()) :: boolean()
  def keeps_rows?(operation, {rows, columns, how} = matrix) do
    sizes = if how == :parts, do: [rows * columns], else: [rows * columns, rows]
    Value.size(result(operation)) in sizes and in_order?(operation, matrix)
  end

  defp in_order?(%{name: :reduce, operands: [x, _]} = reduce, matrix),
    do: Value.size(x) > 0 and along(Value.dims(x), reduce.attributes[:dimensions]) == matrix

  defp in_order?(%{name: name, operands: [x], results: [result]} = move, {rows, columns, how})
       when name in @moves do
    view = View.through(View.new(result), move)
    spread = if how == :parts, do: View.spread([rows, columns], [1]), else: how
    view == View.new(x) or (Value.size(x) == rows and view != nil and view.factors == spread)
  end

  defp in_order?(%{operands: operands, results: [result]}, _matrix),
    do: Enum.all?(operands, &(Value.shape(&1) == Value.shape(result)))

  defp place(user, scope), do: scope.free[id(user)]

  defp id(%{results: [result | _]}), do: result.id
  defp id(_return), do: nil

  defp result(%{results: [result]}), do: result
end
