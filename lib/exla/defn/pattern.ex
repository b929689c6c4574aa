defmodule EXLA.Defn.Pattern do
  @moduledoc false
  # Finds the nodes that are computed in the same way as one in a block's default function.

  alias EXLA.Defn.Nodes
  alias EXLA.Tensors
  alias Nx.Defn.Expr
  alias Nx.Tensor, as: T

  defstruct inputs: %{}, nodes: %{}, numbers: %{}

  @typedoc """
  A match: the node for each of the block's parameters, by position, and for each of the
  pattern's nodes, by id. `numbers` has those constants and options that differ, by the pattern's.
  """
  @type t :: %__MODULE__{
          inputs: %{non_neg_integer() => T.t()},
          nodes: %{reference() => T.t()},
          numbers: %{number() => number()}
        }

  @type index :: %{term() => [T.t()]}

  @spec index(Nodes.sorted()) :: index()
  def index(sorted), do: Enum.group_by(sorted, &outline(elem(&1, 0)), &elem(&1, 0))

  @doc "The nodes that match. A parameter stands for its node in `inputs`, or else for any."
  @spec find(T.t(), index(), %{non_neg_integer() => T.t()}) :: [{T.t(), t()}]
  def find(pattern, index, inputs) do
    nodes = if computed?(pattern), do: Map.get(index, outline(pattern), []), else: []
    for node <- nodes, match = match(pattern, node, inputs), do: {node, match}
  end

  defp outline(node), do: {node.data.op, Tensors.typespec(node)}

  # An input, or a result that needs none, may also be what the block itself is computed from.
  defp computed?(pattern) do
    needs = [pattern] |> Nodes.sort(%{}, %{}) |> Enum.drop(-1)
    Enum.any?(needs, fn {node, _uses} -> node.data.op == :parameter end)
  end

  defp match(pattern, node, inputs) do
    unify(pattern, node, :outer, %__MODULE__{inputs: inputs})
  catch
    :mismatch -> nil
  end

  # `depth` is `:inner` in a loop, a block or a function, which have parameters of their own.
  defp unify(%T{data: %Expr{}} = pattern, %T{data: %Expr{}} = node, depth, match) do
    ensure(Tensors.typespec(pattern) == Tensors.typespec(node))

    case {pattern.data, node.data} do
      {%{op: :parameter, args: [position]}, %{id: id}} when depth == :outer ->
        ensure(Map.get(match.inputs, position, node).data.id == id)
        put_in(match.inputs[position], node)

      {%{op: :constant, args: [wanted]}, %{op: :constant, args: [found]}} ->
        option(wanted, found, match)

      {%{id: seen}, %{id: id}} when is_map_key(match.nodes, seen) ->
        ensure(match.nodes[seen].data.id == id)
        match

      {%{op: op, id: id, args: wanted}, %{op: op, args: found}} ->
        match = arguments(op, wanted, found, depth, match)
        put_in(match.nodes[id], node)

      _other_operations ->
        throw(:mismatch)
    end
  end

  defp unify([a | rest_a], [b | rest_b], depth, match),
    do: unify(rest_a, rest_b, depth, unify(a, b, depth, match))

  defp unify(a, b, depth, match) when is_tuple(a) and is_tuple(b),
    do: unify(Tuple.to_list(a), Tuple.to_list(b), depth, match)

  defp unify(%T{data: %Expr{}}, _static, _depth, _match), do: throw(:mismatch)

  defp unify(a, b, _depth, match) do
    ensure(a === b)
    match
  end

  defp arguments(:while, [initial | loop], [other_initial | other_loop], depth, match),
    do: unify(loop, other_loop, :inner, unify(initial, other_initial, depth, match))

  defp arguments(:block, [%name{} = a, inputs | _], [%name{} = b, other_inputs | _], depth, match) do
    for {key, wanted} <- Map.from_struct(a), reduce: unify(inputs, other_inputs, depth, match) do
      match -> option(wanted, Map.get(b, key), match)
    end
  end

  defp arguments(:fun, [_, result | _], [_, other | _], _depth, match),
    do: unify(result, other, :inner, match)

  defp arguments(:metadata, [inner | _], [other | _], depth, match),
    do: unify(inner, other, depth, match)

  defp arguments(_op, wanted, found, depth, match), do: unify(wanted, found, depth, match)

  defp option(same, same, match), do: match

  defp option(wanted, found, match) do
    ensure(is_number(wanted) and is_number(found))
    put_in(match.numbers[wanted], found)
  end

  defp ensure(holds?), do: holds? or throw(:mismatch)
end
