defmodule EXLA.Fusion.Loop.Cone do
  @moduledoc false
  # The elementwise operations that lead up to a value, as far as one loop should take them.
  #
  # What something else needs too is computed again only if that reads no more than loading it would,
  # and gives the very bits that XLA does: a maximum's gradient looks for those.

  alias EXLA.Fusion.Loop.{Operand, Step}
  alias EXLA.{Graph, Operations, Target, Typespec}
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  @enforce_keys [:root]
  defstruct @enforce_keys ++ [steps: [], leaves: [], own: MapSet.new()]

  @typedoc "`:steps` are in order, with their names. Nothing else needs the values that are its `:own`."
  @type t :: %__MODULE__{
          root: Value.t(),
          steps: [{Operation.t(), atom() | String.t()}],
          leaves: [Value.t()],
          own: MapSet.t(Value.id())
        }
  @typedoc "A cone that is `:patient?` also takes the steps that are not quick."
  @type scope :: %{
          graph: Graph.t(),
          target: Target.t(),
          places: Graph.places(),
          patient?: boolean()
        }

  @most_steps 40
  @most_repeated 8
  @moves Operations.with_trait(:moves)
  @inexact Operations.with_trait(:inexact)

  @spec scope(Graph.t(), Target.t()) :: scope()
  def scope(graph, target) do
    %{graph: graph, target: target, places: Graph.places(graph), patient?: false}
  end

  @doc "Of `root`, for a loop that stands for `result`, which is the root or its reduction."
  @spec of(Value.t(), Value.t(), scope()) :: t()
  def of(root, result, scope) do
    {region, _place} = scope.places[result.id]
    scope = Map.merge(scope, %{region: region, result: result})

    # A composite's plain form goes with it.
    inside =
      for %{operations: all} <- Graph.producer(scope.graph, result).regions,
          x <- all,
          y <- x.results,
          do: y.id

    grow(%__MODULE__{root: root, own: MapSet.new([result.id | inside])}, [root], scope)
  end

  # The latest goes first, so that all its users in the cone are known.
  defp grow(cone, [], _scope), do: cone

  defp grow(cone, waiting, scope) do
    value = Enum.max_by(waiting, &(scope.places[&1.id] || {-1, &1.id}))
    waiting = List.delete(waiting, value)
    own? = value == scope.result or Enum.all?(Graph.users(scope.graph, value), &own?(cone, &1))

    with {operation, _name} = step <- length(cone.steps) < @most_steps && step(value, scope),
         true <- own? or worth_repeating?(value, scope) do
      own = if own?, do: MapSet.put(cone.own, value.id), else: cone.own

      grow(
        %{cone | steps: [step | cone.steps], own: own},
        Enum.uniq(operation.operands ++ waiting),
        scope
      )
    else
      _leaf -> grow(%{cone | leaves: [value | cone.leaves]}, waiting, scope)
    end
  end

  defp own?(cone, user), do: match?(%{results: [_ | _]}, user) and hd(user.results).id in cone.own

  defp step(value, %{graph: graph, region: region} = scope) do
    with {^region, _place} <- scope.places[value.id],
         operation = Graph.producer(graph, value),
         false <- square_root?(operation, graph),
         name when name != nil <- Step.name(operation),
         true <- scope.patient? or Step.quick?(operation, scope.target),
         do: {operation, name},
         else: (_other -> nil)
  end

  # XLA makes a square root of this power.
  defp square_root?(%{name: :power, operands: [_base, y]}, graph),
    do: Graph.splat(graph, y) == 0.5

  defp square_root?(_other, _graph), do: false

  defp worth_repeating?(value, scope) do
    case sources([value], @most_repeated, [], scope) do
      [_ | _] = all ->
        read = Enum.sum(for x <- Enum.uniq(all), do: Operand.bytes(x, scope.graph))
        value not in all and 2 * read <= 3 * Typespec.bytes(value.typespec)

      nil ->
        false
    end
  end

  defp sources([], _left, found, _scope), do: found
  defp sources(_values, 0, _found, _scope), do: nil

  defp sources([value | rest], left, found, scope) do
    case step(value, scope) do
      {operation, _name} ->
        if exact?(operation, scope.graph),
          do: sources(Enum.uniq(operation.operands ++ rest), left - 1, found, scope),
          else: sources(rest, left, [value | found], scope)

      nil ->
        sources(rest, left, [value | found], scope)
    end
  end

  # XLA may round a product and a sum as one.
  defp exact?(%{name: name, operands: operands, results: [result]}, graph) do
    case elem(Value.type(result), 0) do
      kind when kind not in [:f, :c] -> true
      _float when name in [:add, :subtract] -> not Enum.any?(operands, &product?(&1, graph))
      kind -> name not in @inexact and {kind, name} != {:c, :multiply}
    end
  end

  defp product?(value, graph) do
    case Graph.producer(graph, value) do
      %{name: name, operands: [x]} when name == :negate or name in @moves ->
        product?(x, graph)

      producer ->
        match?(%{name: name} when name in [:multiply, :divide], producer)
    end
  end

  @doc "The bytes that it reads."
  @spec bytes(t(), Graph.t()) :: non_neg_integer()
  def bytes(cone, graph), do: Enum.sum(Enum.map(cone.leaves, &Operand.bytes(&1, graph)))

  @doc "The leaves that are as large as the loop, and that XLA would not have written to memory."
  @spec written_for_it(t(), Graph.t()) :: [Value.t()]
  def written_for_it(cone, graph) do
    for leaf <- cone.leaves,
        %{view: %{source: source}} = hd(Operand.all(leaf, graph)),
        4 * Value.size(source) > Value.size(cone.root) and not Operand.stored?(source, graph),
        do: source
  end
end
