defmodule EXLA.Fuzz.Nx.Evaluator do
  @moduledoc """
  Evaluates an expression of Nx with an `EXLA.Fuzz.Reference`.

  Gradients, vectorized axes and composite functions are plain operations by then, and what Nx
  itself rewrites while tracing is the same as in the compiled program.
  """

  alias EXLA.Fuzz.{Bounds, Reference, Tensor}
  alias EXLA.Fuzz.Nx.Backends
  alias Nx.Defn.{Composite, Expr}

  @operations %{
    Nx.Block.Take => :take,
    Nx.Block.TakeAlongAxis => :take_along_axis,
    Nx.Block.CumulativeSum => :cumulative_sum,
    Nx.Block.CumulativeProduct => :cumulative_product,
    Nx.Block.CumulativeMin => :cumulative_min,
    Nx.Block.CumulativeMax => :cumulative_max
  }

  @decompositions for name <- ~w(QR Eigh SVD LU Cholesky Solve),
                      do: Module.concat(Nx.Block.LinAlg, name)

  def run(container, parameters, reference) do
    state = %{parameters: parameters, reference: reference, known: %{}}
    elem(leaves(container, state), 0)
  end

  defp leaves(container, state),
    do: Enum.flat_map_reduce(Composite.flatten_list([container]), state, &values/2)

  # A node has a list of values, since it may be a tuple.
  defp values(%Nx.Tensor{data: %Expr{id: id, op: op, args: args}} = node, state) do
    case state.known do
      %{^id => values} when op != :constant ->
        {values, state}

      %{} ->
        {values, state} = evaluate(op, args, Nx.devectorize(node), state)
        {values, put_in(state.known[id], values)}
    end
  end

  defp evaluate(:parameter, [position], _node, state),
    do: {[Enum.fetch!(state.parameters, position)], state}

  defp evaluate(:constant, [number], node, state) do
    number = with %Complex{re: re, im: im} <- number, do: {re, im}
    {[Bounds.settled(Tensor.filled(number, node))], state}
  end

  defp evaluate(:tensor, [tensor], node, state),
    do: {[Bounds.settled(Tensor.from_binary(Nx.to_binary(tensor), node))], state}

  defp evaluate(:metadata, [inner, _metadata], _node, state), do: leaves(inner, state)

  defp evaluate(:elem, [tuple, index], _node, state) do
    {values, state} = values(tuple, state)
    {[Enum.fetch!(values, index)], state}
  end

  defp evaluate(:cond, [[], last], _node, state), do: leaves(last, state)

  defp evaluate(:cond, [[{predicate, result} | clauses], last], node, state) do
    {[predicate], state} = values(predicate, state)
    otherwise = fn -> elem(evaluate(:cond, [clauses, last], node, state), 0) end
    {Reference.branch(predicate, fn -> elem(leaves(result, state), 0) end, otherwise), state}
  end

  defp evaluate(:while, [initial, _parameters, condition, body], _node, state) do
    {initial, %{reference: reference} = state} = leaves(initial, state)
    restore = &Reference.cast(&1, &2.type, reference)
    step = &Enum.zip_with(run(body, &1, reference), initial, restore)
    {Reference.loop(initial, &hd(run(condition, &1, reference)), step), state}
  end

  defp evaluate(:block, [%module{} = block, inputs, default, fun], node, state) do
    {tensors, opts} = Enum.split_while(inputs, &(not is_list(&1)))
    {operands, state} = arguments(tensors, state)

    values =
      cond do
        name = @operations[module] ->
          args = operands ++ [Keyword.new(Map.from_struct(block))]
          [Reference.operation(name, spec(node), args, state.reference)]

        module in @decompositions ->
          args = Enum.map(operands, &Backends.to_nx(&1, EXLA.Backend)) ++ opts

          for result <- Composite.flatten_list([EXLA.Backend.block(block, nil, args, fun)]),
              do: Bounds.solved(Backends.from_nx(result), operands)

        true ->
          run(default, operands, state.reference)
      end

    {values, state}
  end

  defp evaluate(op, args, node, state) do
    {args, state} = arguments(args, state)
    {[Reference.operation(op, spec(node), args, state.reference)], state}
  end

  defp arguments(%Nx.Tensor{data: %Expr{op: :fun, args: [_parameters, body, _name]}}, state),
    do: {&hd(run(body, [&1, &2], state.reference)), state}

  defp arguments(%Nx.Tensor{} = node, state) do
    {[value], state} = values(node, state)
    {value, state}
  end

  defp arguments(list, state) when is_list(list), do: Enum.map_reduce(list, state, &arguments/2)
  defp arguments(static, state), do: {static, state}

  defp spec(node), do: Map.take(node, [:type, :shape])
end
