defmodule EXLA.Fuzz.Nx do
  @moduledoc "Runs programs through Nx: whole with `EXLA.compile/3`, and one by one on either backend."

  @behaviour EXLA.Fuzz.Layer

  import Nx.Defn

  alias EXLA.Fuzz.{Printer, Program, Quantizing, Reach, Reference, Single}
  alias EXLA.Fuzz.Nx.{Backends, Evaluator}

  @impl true
  def infer(program, vars) do
    results = program |> trace(vars) |> Tuple.to_list()
    Enum.reduce(results, MapSet.new(), &elem(check!(&1, &2), 1))
    {:ok, results}
  rescue
    _refusal -> :error
  end

  # Nx merges two broadcasts that add leading axes into one with the wrong axes,
  # and names an axis twice in broadcasting a vectorized tensor.
  defp check!(%Nx.Tensor{data: %Nx.Defn.Expr{id: id, op: op, args: args}} = node, seen) do
    with {:broadcast, [x, shape, axes]} <- {op, args},
         do: Nx.Shape.broadcast!(Nx.devectorize(x).shape, shape, Enum.uniq(axes))

    if id in seen,
      do: {node, seen},
      else: {node, elem(Nx.Defn.Tree.apply_args(node, MapSet.put(seen, id), &check!/2), 1)}
  end

  defp check!(other, seen), do: {other, seen}

  @impl true
  def compile(program) do
    {vars, _tensors} = Program.arguments(program)
    templates = List.to_tuple(Enum.map(vars, &Backends.template/1))
    opts = [cache: false, observe: Reach.observer()] ++ (program.options || [])
    compiled = EXLA.compile(function(program, vars), [templates], opts)

    fn buffers ->
      tensors = Enum.map(buffers, &Backends.from_buffer/1)
      tensors = Quantizing.replace(tensors, program, &%{&1 | data: %EXLA.Backend{buffer: &2}})

      for result <- Tuple.to_list(compiled.(List.to_tuple(tensors))) do
        with %EXLA.Quantized{} = narrow <- result.data.buffer, do: EXLA.Quantized.widen(narrow)
      end
    end
  end

  @impl true
  def one_by_one(program, effort) do
    {vars, tensors} = Program.arguments(program)
    Evaluator.run(trace(program, vars), tensors, %{reference(effort) | options: program.options})
  end

  defp reference(:quick), do: %Reference{run: &cheaply/3, aid: &cheaply/3}

  defp reference(:thorough),
    do: %Reference{
      run: &Backends.eager/3,
      aid: &cheaply/3,
      witness: &witness/3,
      compiled?: true
    }

  defp cheaply(name, out, args),
    do: witness(name, out, args) || Reference.flattened(name, out, args, &Backends.eager/3)

  defp witness(name, out, args) do
    if Reference.big?(out, args),
      do: Single.plain(name, out, args),
      else: Backends.binary(name, out, args)
  end

  defp trace(program, vars) do
    templates = List.to_tuple(Enum.map(vars, &Backends.template/1))
    Nx.Defn.debug_expr_apply(function(program, vars), [templates])
  end

  defp function(program, vars),
    do:
      &List.to_tuple(
        Program.run(program, Program.bind(vars, Tuple.to_list(&1)), fn op, args ->
          step(op, args)
        end)
      )

  defp step(:constant, [tensor]), do: [Nx.Defn.Expr.tensor(Backends.to_nx(tensor))]

  defp step(:if, [predicate, on_true, on_false]) do
    [on_true, on_false] = for fun <- [on_true, on_false], do: fn -> List.to_tuple(fun.([])) end
    Tuple.to_list(branch(predicate, on_true, on_false))
  end

  defp step(:while, [first, limit, {comparison, stride}, state, body]) do
    advance = fn i, state ->
      {Nx.add(i, stride), List.to_tuple(body.([i | Tuple.to_list(state)]))}
    end

    continue? = &apply(Nx, comparison, [&1, &2])
    Tuple.to_list(loop(first, limit, List.to_tuple(state), continue?, advance))
  end

  defp step(:grad, [x, fun]), do: [gradient(x, &Nx.sum(hd(fun.([&1]))))]

  defp step(:vectorized, [tensors, fun]) do
    [result] = fun.(Enum.map(tensors, &Nx.vectorize(&1, :rows)))
    [Nx.devectorize(result, keep_names: false)]
  end

  defp step(op, args) when op in [:reduce, :window_reduce],
    do: [apply(Nx, op, List.update_at(args, -1, fn fun -> &hd(fun.([&1, &2])) end))]

  defp step(op, args), do: Nx.Defn.Composite.flatten_list([apply(Printer.module(op), op, args)])

  defnp(branch(predicate, on_true, on_false),
    do: if(predicate, do: on_true.(), else: on_false.())
  )

  defnp(gradient(x, fun), do: grad(x, fun))

  defnp loop(i, limit, state, continue?, advance) do
    {_i, _limit, state} =
      while {i, limit, state}, continue?.(i, limit) do
        {i, state} = advance.(i, state)
        {i, limit, state}
      end

    state
  end
end
