defmodule EXLA.Defn.Lowering do
  @moduledoc false
  # Writes a plan out. What each operation means is in `EXLA.Ops`; here are the nodes of syntax.

  import EXLA.Compat, only: [is_hook: 1]

  alias EXLA.{Compat, Ops, Tensors}
  alias EXLA.Defn.{Blocks, Layers, LoopGradient, Nans, Nodes, Options, Plan}
  alias EXLA.Ops.Types
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.{Builder, Value}
  alias Nx.Defn.{Composite, Expr}
  alias Nx.Tensor, as: T

  @typedoc "An input is a parameter of the program, or is asked for by name where it is first needed."
  @type input :: Value.t() | {:callback, String.t()}

  @typedoc """
  The inputs by their positions. The others are by the ids of nodes: the names
  of callbacks, the values that stand for tensors, and the layers for a profile.
  """
  @type given :: %{
          inputs: %{non_neg_integer() => input()},
          callbacks: %{reference() => String.t()},
          values: %{reference() => Value.t()},
          layers: %{reference() => Layers.t()}
        }

  @doc "Returns the values of the plan's results."
  @spec run(Plan.t(), given(), Options.t()) :: [Value.t()]
  def run(plan, given, options) do
    watch = if options.debug_nans, do: %Nans{}
    state = %{plan: plan, parameters: given.inputs, scope: [], watch: watch, options: options}
    body(Map.merge(given, state))
  end

  defp body(state), do: state |> steps() |> values(state.plan.results)

  defp body(plan, parameters, state) do
    body(%{
      state
      | plan: plan,
        parameters: Map.new(Enum.with_index(parameters, &{&2, &1})),
        scope: []
    })
  end

  defp steps(state) do
    state.plan.steps
    |> Map.get(state.scope, [])
    |> Enum.reduce(state, fn
      %T{data: %Expr{id: id}}, %{values: values} = state when is_map_key(values, id) ->
        state

      %T{data: %Expr{id: id, op: op, args: args}} = node, state ->
        state = watch(state, node)

        put_in(
          state.values[id],
          Builder.from(source(node, state), fn -> lower(op, args, node, state) end)
        )
    end)
    |> settle()
  end

  defp source(_node, %{options: %{profile: false}}), do: nil

  defp source(node, state) do
    %{
      name: Nodes.name(node),
      operands: Enum.map(Nodes.operands(node), &Tensors.typespec/1),
      results: if(match?({:tuple, _size}, node.type), do: [], else: [Tensors.typespec(node)]),
      layer: with(%Layers{name: name} <- state.layers[node.data.id], do: name)
    }
  end

  defp watch(%{watch: nil} = state, _node), do: state

  defp watch(state, %T{data: %Expr{id: id, op: op}} = node) do
    calls? = is_map_key(state.callbacks, id)
    suspects = if is_hook(op) and not calls?, do: [], else: Nans.suspects(node)
    state = %{state | watch: Nans.check(state.watch, values(state, suspects))}

    # A NaN must not reach Elixir, or keep a loop from ending.
    if calls? or op in [:while, :cond], do: settle(state), else: state
  end

  defp settle(%{watch: nil} = state), do: state
  defp settle(state), do: %{state | watch: Nans.settle(state.watch)}

  defp value(_state, %T{data: %Expr{op: :constant, args: [number]}} = node) do
    scalar = with %Complex{re: re, im: im} <- number, do: {re, im}
    Types.constant(scalar, Tensors.typespec(node))
  end

  defp value(state, %T{data: %Expr{id: id}}), do: Map.fetch!(state.values, id)

  defp values(state, nodes), do: Enum.map(nodes, &value(state, &1))

  # A node of a tuple type has a list of values.
  defp pack(values, %T{type: {:tuple, _size}}), do: values
  defp pack([value], _node), do: value

  defp lower(:parameter, [position], %T{data: %{id: id}} = node, state) do
    input =
      case state.plan.arguments do
        %{^id => index} -> Map.fetch!(state.inputs, index)
        %{} -> Map.fetch!(state.parameters, position)
      end

    with {:callback, name} <- input, do: hd(HLO.callback(name, [], [Tensors.typespec(node)]))
  end

  defp lower(:tensor, [tensor], node, _state),
    do: HLO.from_binary(Nx.to_binary(tensor), Tensors.typespec(node))

  defp lower(:elem, [tuple, index], _node, state),
    do: Enum.fetch!(List.wrap(value(state, tuple)), index)

  defp lower(:metadata, [inner, _metadata], node, state),
    do: state |> values(Nodes.leaves(inner)) |> pack(node)

  defp lower(:cond, [clauses, last], node, state),
    do: clauses |> branch(last, {node.data.id, 0}, state) |> pack(node)

  defp lower(:while, [initial | _], node, state) do
    [condition | steps] = state.plan.bodies[node.data.id]
    # A callback in a loop would make the time of its gradient quadratic.
    state = if state.plan.gradient?, do: %{state | watch: nil}, else: state
    initial = values(state, Nodes.leaves(initial))
    types = Enum.map(initial, &Value.type/1)
    restore = &Enum.zip_with(&1, types, fn value, type -> Types.cast(value, type) end)
    store = &Enum.map(&1, fn value -> Types.stored(value) end)
    continue? = &Types.truth(hd(body(condition, restore.(&1), state)))
    effects? = Enum.any?([condition | steps], &(&1.callbacks != []))
    steps = for plan <- steps, do: &(plan |> body(restore.(&1), state) |> restore.() |> store.())

    final =
      case steps do
        [step] ->
          HLO.while(store.(initial), continue?, step)

        [step, forward] ->
          LoopGradient.lower(node, store.(initial), continue?, {step, forward}, effects?)
      end

    pack(restore.(final), node)
  end

  defp lower(:block, [_struct, inputs | _], node, state) do
    [plan] = state.plan.bodies[node.data.id]
    operands = values(state, Enum.take_while(inputs, &(not is_list(&1))))

    # A block may make a NaN and discard it, so it is checked as a whole.
    inner = %{state | watch: nil}
    pack(Blocks.lower(node, operands, state.options) || body(plan, operands, inner), node)
  end

  defp lower(op, _args, node, state) when is_hook(op) do
    %{passed: passed, shown: shown} = Compat.hook(node)

    if name = state.callbacks[node.data.id],
      do: HLO.callback(name, values(state, Nodes.leaves(shown)), [])

    state |> values(Nodes.leaves(passed)) |> pack(node)
  end

  defp lower(:runtime_call, [input, _fun, out, _opts], node, state) do
    typespecs = Enum.map(Composite.flatten_list([out]), &Tensors.typespec/1)

    state.callbacks[node.data.id]
    |> HLO.callback(values(state, Nodes.leaves(input)), typespecs)
    |> pack(node)
  end

  defp lower(op, args, node, state) do
    Ops.lower(op, Tensors.typespec(node), Enum.map(args, &operand(&1, node, state)),
      precision: state.options.precision
    )
  end

  # XLA lets the function of a reduction see nothing but its parameters, and call nothing.
  defp operand(%T{data: %Expr{op: :fun}}, node, state) do
    [plan] = state.plan.bodies[node.data.id]

    &hd(body(plan, [&1, &2], %{state | values: %{}, watch: nil}))
  end

  defp operand(%T{} = operand, _node, state), do: value(state, operand)

  defp operand(list, node, state) when is_list(list),
    do: Enum.map(list, &operand(&1, node, state))

  defp operand(static, _node, _state), do: static

  defp branch([], last, _clause, state), do: values(state, Nodes.leaves(last))

  defp branch([{predicate, result} | rest], last, {id, index} = clause, state) do
    enter = &steps(%{state | scope: [{clause, &1} | state.scope]})

    HLO.branch(
      Types.truth(value(state, predicate)),
      fn -> values(enter.(true), Nodes.leaves(result)) end,
      fn -> branch(rest, last, {id, index + 1}, enter.(false)) end
    )
  end
end
