defmodule EXLA.Defn.Nodes do
  @moduledoc false
  # The forms of the nodes in an expression of Nx: what each needs, holds and calls.

  import EXLA.Compat, only: [is_hook: 1]

  alias EXLA.Compat
  alias EXLA.Defn.Scope
  alias Nx.Defn.{Composite, Expr}
  alias Nx.Tensor, as: T

  @typedoc "A node that another needs, with the branches of that other which lead to it."
  @type use :: {T.t(), Scope.t()}

  @typedoc "Nodes with their uses, each after those."
  @type sorted :: [{T.t(), [use()]}]

  @typedoc "The nodes that stand in for others, whose ids they have."
  @type substitutes :: %{reference() => T.t()}

  # The operations, by how many arguments they have.
  @arities for {arity, ops} <- [
                 {0, ~w(eye)a},
                 {1, ~w(parameter constant tensor iota reshape)a},
                 {1, EXLA.Ops.Unary.names()},
                 {2, ~w(elem metadata cond squeeze transpose reverse concatenate stack)a},
                 {2, EXLA.Ops.Binary.pairwise()},
                 {2, ~w(sort argsort fft ifft)a},
                 {2, ~w(all any sum product reduce_min reduce_max argmin argmax)a},
                 {3, ~w(broadcast pad select clip put_slice gather conv triangular_solve)a},
                 {3, ~w(window_sum window_product window_min window_max)a},
                 {4, ~w(while block hook io_call runtime_call)a},
                 {4, ~w(slice reduce indexed_add indexed_put)a},
                 {5, ~w(window_reduce window_scatter_min window_scatter_max)a},
                 {6, ~w(dot)a}
               ],
               op <- ops,
               into: %{},
               do: {op, arity}

  @doc "What `roots` need and `roots` themselves, each after its uses. Constants are left out."
  @spec sort([T.t()], substitutes(), map()) :: sorted()
  def sort(roots, substitutes, hooks) do
    {sorted, _seen} = Enum.reduce(roots, {[], %{}}, &visit(&1, &2, substitutes, hooks))
    Enum.reverse(sorted)
  end

  defp visit(%T{data: %Expr{op: :constant, args: [_]}}, found, _substitutes, _hooks), do: found

  defp visit(%T{data: %Expr{id: id}}, {_sorted, seen} = found, _substitutes, _hooks)
       when is_map_key(seen, id),
       do: found

  defp visit(%T{data: %Expr{id: id}} = node, found, substitutes, hooks) do
    node = known!(Map.get(substitutes, id, node))
    uses = uses(node, hooks)
    {sorted, seen} = Enum.reduce(uses, found, &visit(elem(&1, 0), &2, substitutes, hooks))
    {[{node, uses} | sorted], Map.put(seen, id, true)}
  end

  # A later Nx may have new operations, or give more arguments to the old ones.
  defp known!(%T{data: %Expr{op: op, args: args}} = node) do
    case @arities do
      %{^op => arity} when length(args) == arity ->
        if well_formed?(op, args), do: node, else: unknown!(op, " with arguments of this form")

      %{^op => arity} ->
        unknown!(op, " with #{length(args)} argument(s) instead of #{arity}")

      %{} ->
        unknown!(op, "")
    end
  end

  defp well_formed?(:parameter, [position]), do: is_integer(position)
  defp well_formed?(:elem, [tuple, index]), do: is_struct(tuple, T) and is_integer(index)
  defp well_formed?(:while, [_initial, _state, condition, _body]), do: is_struct(condition, T)
  defp well_formed?(:block, [_struct, inputs | _]), do: is_list(inputs)
  defp well_formed?(:runtime_call, [_input, fun | _]), do: is_function(fun, 2)
  defp well_formed?(op, [_passed, spec | _]) when is_hook(op), do: Compat.hook_spec?(spec)

  defp well_formed?(:cond, [clauses, _last]),
    do: is_list(clauses) and Enum.all?(clauses, &match?({%T{}, _result}, &1))

  defp well_formed?(op, args) when op in [:reduce, :window_reduce],
    do: match?(%T{data: %Expr{op: :fun, args: [[_, _], %T{}, _mfa]}}, List.last(args))

  defp well_formed?(_op, _args), do: true

  @spec unknown!(atom(), String.t()) :: no_return()
  defp unknown!(op, how) do
    raise ArgumentError,
          "EXLA cannot compile the operation #{inspect(op)}#{how}. " <>
            "It may come from a newer version of Nx than EXLA knows"
  end

  defp uses(%T{data: %Expr{op: :cond, id: id, args: [clauses, last]}}, _hooks) do
    {uses, otherwise} =
      clauses
      |> Enum.with_index()
      |> Enum.flat_map_reduce([], fn {{predicate, body}, index}, scope ->
        {[{predicate, scope} | within(body, [{{id, index}, true} | scope])],
         [{{id, index}, false} | scope]}
      end)

    uses ++ within(last, otherwise)
  end

  defp uses(%T{data: %Expr{op: op}} = node, hooks) when is_hook(op) do
    %{passed: passed, shown: shown} = Compat.hook(node)
    within(if(callback(node, hooks), do: {passed, shown}, else: passed), [])
  end

  defp uses(%T{data: %Expr{op: op, args: [first | _]}}, _hooks)
       when op in [:while, :metadata, :runtime_call],
       do: within(first, [])

  defp uses(%T{data: %Expr{op: :block, args: [_struct, inputs | _]}}, _hooks),
    do: tensors(inputs)

  defp uses(%T{data: %Expr{args: args}}, _hooks), do: tensors(args)

  defp tensors(args),
    do: for(%T{data: %Expr{op: op}} = node when op != :fun <- List.flatten(args), do: {node, []})

  defp within(container, scope), do: for(node <- leaves(container), do: {node, scope})

  @doc "What a node is called in Nx."
  @spec name(T.t()) :: atom()
  def name(%T{data: %Expr{op: :block, args: [block | _]}}), do: block_name(block)
  def name(%T{data: %Expr{op: op}}), do: op

  @spec block_name(term()) :: atom()
  def block_name(%module{}),
    do: module |> Module.split() |> List.last() |> Macro.underscore() |> String.to_atom()

  def block_name(_not_a_struct), do: :block

  @doc "What a node computes with. One that only steers or passes values on has none."
  @spec operands(T.t()) :: [T.t()]
  def operands(%T{data: %Expr{op: op}})
      when op in [:tensor, :elem, :metadata, :cond, :while] or is_hook(op),
      do: []

  def operands(node), do: for({operand, _scope} <- uses(node, %{}), do: operand)

  @doc "The results of each function that a node holds."
  @spec bodies(T.t()) :: [[T.t()]]
  def bodies(%T{data: %Expr{op: :while, args: [_initial, _state, condition, body]}}),
    do: [[condition], leaves(body)]

  def bodies(%T{data: %Expr{op: :block, args: [_struct, _inputs, default, _fun]}}),
    do: [leaves(default)]

  def bodies(%T{data: %Expr{op: op, args: args}}) when op in [:reduce, :window_reduce] do
    %T{data: %Expr{op: :fun, args: [_parameters, result, _mfa]}} = List.last(args)
    [[result]]
  end

  def bodies(_node), do: []

  @doc "The results that a block's `custom_grad` is written in terms of, or `[]` if it has none."
  @spec differentiated(T.t()) :: [T.t()]
  def differentiated(%T{data: %Expr{op: :block, args: [_struct, _inputs, default, _fun]}}) do
    whole = with %T{data: %Expr{op: :elem, args: [tuple, _]}} <- hd(leaves(default)), do: tuple

    case whole.data do
      %Expr{op: :metadata, args: [results, %{custom_grad: _}]} -> leaves(results)
      %Expr{} -> []
    end
  end

  @doc "The function that a node calls at run time, or its name in `hooks`; `nil` if it calls none."
  @spec callback(T.t(), map()) :: function() | atom()
  def callback(%T{data: %Expr{op: :runtime_call, args: [_input, fun | _]}}, _hooks), do: fun

  def callback(%T{data: %Expr{op: op}} = node, hooks) when is_hook(op) do
    %{name: name, fun: fun} = Compat.hook(node)
    if name && hooks[name], do: name, else: fun
  end

  def callback(_node, _hooks), do: nil

  @doc "The same tensor, with the same id, computed in another way."
  @spec redefine(T.t(), atom(), list()) :: T.t()
  def redefine(%T{data: data} = node, op, args), do: %{node | data: %{data | op: op, args: args}}

  @doc "The same computation as a node of its own."
  @spec duplicate(T.t()) :: T.t()
  def duplicate(node), do: put_in(node.data.id, make_ref())

  @doc "The nodes of a container, which may also hold numbers."
  @spec leaves(Nx.Container.t()) :: [T.t()]
  def leaves(container), do: [container] |> Composite.flatten_list() |> Enum.map(&Expr.tensor/1)
end
