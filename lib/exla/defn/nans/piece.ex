defmodule EXLA.Defn.Nans.Piece do
  @moduledoc false
  # Compiles one node that holds functions, such as a block or a loop, for the search for a NaN.

  alias EXLA.{Backend, Tensors}
  alias EXLA.Defn.{Compiler, Nans, Nodes, Options, Program, Runner}
  alias Nx.Defn.{Composite, Expr, Tree}
  alias Nx.Tensor, as: T

  @typedoc "The whole function's variables, and the values of those that it uses."
  @type context :: %{
          :vars => [Nx.Container.t()],
          :given => %{non_neg_integer() => {T.t(), term()}},
          :options => Options.t(),
          optional(atom()) => term()
        }

  @doc "The results of a node. It may make a NaN and discard it, so it counts as one operation."
  @spec run(T.t(), [T.t()], context()) :: [T.t()]
  def run(node, operands, context),
    do: compile(node, put_in(context.options.debug_nans, false)).(operands)

  @doc """
  A function that takes at most so many steps of a loop from a state. It gives the
  state after them and whether the loop has ended, or `:nan` if one was seen in them.
  """
  @spec bounded(T.t(), context()) :: ([T.t()], pos_integer() -> {[T.t()], boolean()} | :nan)
  def bounded(%T{data: %Expr{args: [_initial, state, condition, body]}} = loop, context) do
    state = Nodes.leaves(state)
    left = Expr.parameter(hd(state).data.context, {:s, 64}, {}, length(state))

    # An atom is less than any reference, so `EXLA.Defn.LoopGradient` does not take this for a gradient.
    left = put_in(left.data.id, :steps_left)

    state = List.to_tuple(state ++ [left])
    body = List.to_tuple(Nodes.leaves(body) ++ [Nx.subtract(left, 1)])
    args = [state, state, Nx.logical_and(condition, Nx.greater(left, 0)), body]

    run =
      compile(Nodes.redefine(%{loop | type: {:tuple, tuple_size(state)}}, :while, args), context)

    fn tensors, count ->
      count = Nx.tensor(count, type: :s64, backend: Nx.BinaryBackend)

      with {:ok, results} <- Nans.until_alarm(fn -> run.(tensors ++ [count]) end) do
        {left, tensors} = List.pop_at(results, -1)
        {tensors, Nx.to_number(left) > 0}
      end
    end
  end

  defp compile(node, %{vars: vars, given: given, options: options}) do
    # The node's functions may use the arguments of the whole, so those stay in front.
    whole = Composite.flatten_list(vars)
    {args, own} = Tree.apply_args(node, :scope, [], &parameter(&1, &2, length(whole)))
    node = Nodes.redefine(node, node.data.op, args)

    options = %{options | cache: true, lazy_transfers: :never, debug: false}

    build = fn ->
      Program.build(whole ++ Enum.reverse(own), fn _ -> results(node) end, options)
    end

    {program, executable} = Compiler.build(Nodes.name(node), options, fn -> quiet(build.()) end)
    arguments = Enum.with_index(whole, fn _var, index -> fn -> elem(given[index], 0) end end)

    fn operands ->
      {program, executable}
      |> Runner.run(arguments ++ Enum.map(operands, &fn -> &1 end), options)
      |> Backend.to_tensors()
      |> Tuple.to_list()
    end
  end

  defp parameter(%T{data: %Expr{op: op}} = operand, own, first) when op != :fun do
    parameter = Expr.parameter(Tensors.template(operand), :piece, first + length(own))
    {parameter, [parameter | own]}
  end

  defp parameter(other, own, _first), do: {other, own}

  defp results(%T{type: {:tuple, _size}} = node),
    do: Expr.tuple(node, Enum.map(List.last(Nodes.bodies(node)), &Tensors.template/1))

  defp results(node), do: {node}

  # Its hooks have been called in the first run. Its text may hold what the function has captured.
  defp quiet(program) do
    callbacks =
      Map.new(program.callbacks, fn
        {name, {:hook, _fun, template}} -> {name, {:hook, & &1, template}}
        other -> other
      end)

    %{program | callbacks: callbacks, private?: true}
  end
end
