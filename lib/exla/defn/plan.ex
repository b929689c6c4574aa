defmodule EXLA.Defn.Plan do
  @moduledoc false
  # Decides where, and in what order, the nodes of an expression are computed.
  #
  # Nx gives a graph in which the branches of a `cond` share nodes with their surroundings. Each
  # node goes in the innermost scope that holds all its uses, so it is written once, and a
  # branch that is not taken costs nothing. Loops, blocks and functions have plans of their own.

  alias EXLA.Defn.{Effects, Guards, LoopGradient, Nodes, Replay, Scope}
  alias Nx.Defn.Expr
  alias Nx.Tensor, as: T

  @enforce_keys ~w(results sorted steps bodies inputs arguments callbacks tensors gradient?)a
  defstruct @enforce_keys

  @typedoc """
  `inputs` are the positions of the function's arguments that are used, and `arguments` the
  positions of all by their ids. `callbacks` are the nodes that call the host, also from inner plans.
  `tensors` are likewise the nodes that hold data, each with whether it could be a parameter instead.
  It is a `gradient?` if Nx has taken one in it, or in the plan around its loop.
  """
  @type t :: %__MODULE__{
          results: [T.t()],
          sorted: Nodes.sorted(),
          steps: %{Scope.t() => [T.t()]},
          bodies: %{reference() => [t()]},
          inputs: MapSet.t(non_neg_integer()),
          arguments: %{reference() => non_neg_integer()},
          callbacks: [T.t()],
          tensors: [{T.t(), reachable? :: boolean()}],
          gradient?: boolean()
        }

  @doc "`kernel?` says whether a node is a block that one of our decompositions computes."
  @spec build([T.t()], [T.t()], map(), (T.t() -> boolean())) :: t()
  def build(results, parameters, hooks, kernel?) do
    arguments = parameters |> Enum.with_index(&{&1.data.id, &2}) |> Map.new()
    context = %{hooks: hooks, arguments: arguments, kernel?: kernel?}
    plan(results, Map.merge(context, %{root?: true, gradient?: false}))
  end

  defp plan(results, context) do
    sorted = Nodes.sort(results, %{}, context.hooks)
    context = %{context | gradient?: context.gradient? or Replay.gradient?(sorted)}
    substitutes = Replay.substitutes(results, sorted, context)

    sorted =
      if substitutes == %{}, do: sorted, else: Nodes.sort(results, substitutes, context.hooks)

    %{roots: results, substitutes: substitutes, sorted: sorted, bodies: %{}}
    |> with_bodies(context)
    |> in_order(context)
    |> finish(results, context)
  end

  # In a draft, the `roots` are computed whichever branches are taken.
  defp resort(draft, first, context) do
    sorted = Nodes.sort(first ++ draft.roots, draft.substitutes, context.hooks)
    with_bodies(%{draft | sorted: sorted}, context)
  end

  defp with_bodies(draft, context) do
    for {node, _uses} <- draft.sorted,
        not is_map_key(draft.bodies, node.data.id),
        [_ | _] = bodies <- [bodies(node, context)],
        reduce: draft do
      draft -> put_in(draft.bodies[node.data.id], bodies)
    end
  end

  defp bodies(%T{data: %Expr{op: op}} = node, context) do
    inner = %{context | root?: false, gradient?: context.gradient? and op == :while}
    bodies = if context.kernel?.(node), do: [[]], else: Nodes.bodies(node)
    bodies = bodies ++ LoopGradient.forward_body(node)
    Enum.map(bodies, &plan(&1, inner))
  end

  defp in_order(draft, context) do
    case effects(draft, context) do
      [] ->
        draft

      effects ->
        first = Effects.as_written(effects, draft.sorted)
        draft = resort(draft, first, context)
        guards = Guards.substitutes(effects, draft, place(draft, effects), context.gradient?)
        draft = %{draft | substitutes: Map.merge(draft.substitutes, guards)}
        resort(%{draft | roots: Map.values(guards) ++ draft.roots}, first, context)
    end
  end

  defp finish(%{sorted: sorted, bodies: bodies} = draft, results, context) do
    effects = effects(draft, context)
    own = for {node, _uses} <- sorted, position = input(node, context), do: position
    inner = for {_id, plans} <- bodies, plan <- plans, do: plan.inputs

    %__MODULE__{
      results: results,
      sorted: sorted,
      steps: place(draft, effects),
      bodies: bodies,
      inputs: Enum.reduce(inner, MapSet.new(own), &MapSet.union/2),
      arguments: context.arguments,
      callbacks: Enum.flat_map(effects, &callbacks(&1, bodies, context)),
      tensors: Enum.flat_map(sorted, &tensors(elem(&1, 0), bodies)),
      gradient?: context.gradient?
    }
  end

  defp tensors(%T{data: %Expr{op: :tensor}} = node, _bodies), do: [{node, true}]

  # XLA lets the function of a reduction see nothing but its own parameters.
  defp tensors(%T{data: %Expr{id: id, op: op}}, bodies) do
    for plan <- Map.get(bodies, id, []),
        {node, reachable?} <- plan.tensors,
        do: {node, reachable? and op not in [:reduce, :window_reduce]}
  end

  defp effects(draft, context),
    do: for({node, _uses} <- draft.sorted, callbacks(node, draft.bodies, context) != [], do: node)

  defp callbacks(node, bodies, context) do
    if Nodes.callback(node, context.hooks),
      do: [node],
      else: Enum.flat_map(Map.get(bodies, node.data.id, []), & &1.callbacks)
  end

  defp input(%T{data: %Expr{op: :parameter, id: id, args: [position]}}, context),
    do: Map.get(context.arguments, id, if(context.root?, do: position))

  defp input(_node, _context), do: nil

  # A node that depends on a callback must not run for a branch that does not need it,
  # so it is written in each branch that does, as long as they exclude each other.
  defp place(%{sorted: sorted, roots: roots}, effects) do
    tainted = Effects.latest(effects, sorted)

    use = fn homes, %T{data: %{id: id}}, scope ->
      case homes do
        %{^id => scopes} when is_map_key(tainted, id) ->
          %{homes | id => Scope.add_exclusive(scopes, scope)}

        %{^id => [home]} ->
          %{homes | id => [Scope.common(home, scope)]}

        %{} ->
          Map.put(homes, id, [scope])
      end
    end

    {steps, _homes} =
      for {node, uses} <- Enum.reverse(sorted),
          reduce: {%{}, Enum.reduce(roots, %{}, &use.(&2, &1, []))} do
        {steps, homes} ->
          Enum.reduce(homes[node.data.id], {steps, homes}, fn home, {steps, homes} ->
            homes =
              Enum.reduce(uses, homes, fn {operand, branch}, homes ->
                use.(homes, operand, branch ++ home)
              end)

            {Map.update(steps, home, [node], &[node | &1]), homes}
          end)
      end

    steps
  end
end
