defmodule EXLA.Defn.Nans.Search do
  @moduledoc false
  # Runs a function under `:debug_nans`. If it meets a NaN, it is computed again one operation at a
  # time, as eager code is, until the operation that makes the NaN.

  import EXLA.Compat, only: [is_hook: 1]

  alias EXLA.{Backend, Compat, Placement, Tensors}
  alias EXLA.Defn.{Callback, Compiler, Layers, Nans, Nodes, Options, Paths, Program, Runner}
  alias EXLA.Defn.Nans.{Piece, Report}
  alias Nx.Defn.{Composite, Expr}
  alias Nx.Tensor, as: T

  # So many operations of a loop take about half a second. After them, the loop is compiled.
  @patience 20_000

  @doc "Returns what `run` makes of the arguments, or raises if they or the run have a NaN."
  @spec guard(Program.t(), Compiler.source(), [Runner.argument()], Options.t(), run) :: result
        when run: ([Runner.argument()] -> result), result: Nx.Container.t()
  def guard(program, source, arguments, options, run) do
    place = {options.client, options.device_id}
    used = MapSet.new(Program.used(program))

    given =
      for {argument, index} <- Enum.with_index(arguments), index in used, into: %{} do
        name = fn -> Program.name(program, index) end
        tensor = Runner.naming(program, index, fn -> on(argument.(), place) end)
        {index, admit!(tensor, Runner.naming(program, index, fn -> flaw(tensor) end), name)}
      end

    arguments =
      Enum.with_index(arguments, fn _argument, index -> fn -> elem(given[index], 0) end end)

    with {:ok, result} <- Nans.until_alarm(fn -> run.(arguments) end),
         false <- Enum.any?(Composite.flatten_list([result]), &(flaw(flat(&1)) == :nan)) do
      result
    else
      _nan ->
        # Nx puts a number on the default backend, and no expression may hold a tensor of ours.
        Nx.with_default_backend(Nx.BinaryBackend, fn -> search(source, given, options) end)
        raise Report.lost()
    end
  end

  defp search({_key, vars, trace}, given, options) do
    {_output, plan} = Program.plan(vars, trace, options)

    context = %{
      given: given,
      vars: vars,
      layers: Layers.of(plan, Paths.of(vars)),
      options: options,
      place: {options.client, options.device_id}
    }

    body(plan, given, context)
  end

  # A value is a tensor, with what made an infinity in it or else `nil`. That of a tuple is a list.
  defp body(plan, parameters, context) do
    needed = for({_node, uses} <- plan.sorted, {x, _scope} <- uses, do: x) ++ plan.results

    state = %{
      plan: plan,
      parameters: parameters,
      values: %{},
      uses: Map.new(plan.sorted, fn {node, uses} -> {node.data.id, uses} end),
      left: Enum.frequencies_by(needed, & &1.data.id),
      context: context
    }

    state |> steps([]) |> values(plan.results)
  end

  defp steps(state, scope) do
    for %T{data: %Expr{id: id}} = node <- Map.get(state.plan.steps, scope, []), reduce: state do
      state ->
        value = evaluate(node, scope, state)
        Enum.reduce(state.uses[id], put_in(state.values[id], value), &release/2)
    end
  end

  defp release({%T{data: %Expr{id: id}}, _scope}, %{left: left} = state) do
    if left[id] == 1,
      do: %{state | values: Map.delete(state.values, id)},
      else: put_in(state.left[id], left[id] - 1)
  end

  defp values(state, nodes), do: Enum.map(nodes, &value(state, &1))

  defp value(state, %T{data: %Expr{op: :constant, args: [number]}} = node) do
    tensor = Backend.constant(flat(Tensors.template(node)), number, backend(state.context))
    {tensor, if(number in [:infinity, :neg_infinity], do: "it is a constant of the function")}
  end

  defp value(state, %T{data: %Expr{id: id}}), do: Map.fetch!(state.values, id)

  defp pack(values, %T{type: {:tuple, _size}}), do: values
  defp pack([value], _node), do: value

  defp evaluate(%T{data: %Expr{op: op, id: id, args: args}} = node, scope, state) do
    case {op, args} do
      {:parameter, [position]} ->
        index = state.plan.arguments[id]
        if index, do: state.context.given[index], else: state.parameters[position]

      {:tensor, [tensor]} ->
        tensor = on(tensor, state.context.place)
        admit!(tensor, flaw(tensor), fn -> "a tensor that the function has captured" end)

      {:elem, [tuple, index]} ->
        Enum.fetch!(List.wrap(value(state, tuple)), index)

      {:metadata, [inner, _metadata]} ->
        state |> values(Nodes.leaves(inner)) |> pack(node)

      {:cond, [clauses, last]} ->
        clauses |> branch(last, {id, 0}, scope, state) |> pack(node)

      {:while, [initial | _]} ->
        node
        |> loop(state.plan.bodies[id], values(state, Nodes.leaves(initial)), state)
        |> pack(node)

      {op, _args} when is_hook(op) ->
        state |> values(Nodes.leaves(Compat.hook(node).passed)) |> pack(node)

      _operation ->
        operands = values(state, Nodes.operands(node))

        node
        |> compute(tensors(operands), state.context)
        |> judge(node, operands, state)
        |> pack(node)
    end
  end

  defp branch([], last, _clause, _scope, state), do: values(state, Nodes.leaves(last))

  defp branch([{predicate, result} | rest], last, {id, index} = clause, scope, state) do
    holds? = true?(value(state, predicate))
    scope = [{clause, holds?} | scope]
    state = steps(state, scope)

    if holds?,
      do: values(state, Nodes.leaves(result)),
      else: branch(rest, last, {id, index + 1}, scope, state)
  end

  defp true?({tensor, _infinity}), do: Nx.to_number(Nx.not_equal(tensor, 0)) == 1

  # The gradient of a loop in Nx 0.13 is right only once it is compiled.
  defp loop(node, [_condition, _step, _forward], initial, state),
    do: node |> compute(tensors(initial), state.context) |> judge(node, initial, state)

  defp loop(node, [condition, step], initial, %{context: context} = state) do
    call = &body(&1, Map.new(Enum.with_index(&2, fn value, n -> {n, value} end)), context)
    next = &if(true?(hd(call.(condition, &1))), do: call.(step, &1))

    # To skip steps takes running some of them several times, which a callback would notice.
    patience =
      if condition.callbacks ++ step.callbacks == [],
        do: div(@patience, length(condition.sorted) + length(step.sorted) + 1) + 1,
        else: -1

    with {:more, values} <- iterate(initial, next, patience) do
      run = Piece.bounded(node, context)

      skip =
        &with(
          {tensors, ended?} <- run.(tensors(&1), &2),
          do: skipped(tensors, ended?, &1, node, state)
        )

      hurry(values, 1, skip, next)
    end
  end

  defp iterate(values, _next, 0), do: {:more, values}

  defp iterate(values, next, patience),
    do: if(later = next.(values), do: iterate(later, next, patience - 1), else: values)

  # It takes ever more steps at once, and then ever fewer, to come to the one that makes the NaN.
  defp hurry(values, 0, skip, next),
    do: if(later = next.(values), do: hurry(later, 1, skip, next), else: values)

  defp hurry(values, count, skip, next) do
    case skip.(values, count) do
      :nan -> hurry(values, div(count, 2), skip, next)
      {:ended, later} -> later
      {:more, later} -> hurry(later, count * 2, skip, next)
    end
  end

  defp skipped(tensors, ended?, earlier, node, state) do
    if Enum.any?(tensors, &(flaw(&1) == :nan)),
      do: :nan,
      else: {if(ended?, do: :ended, else: :more), judge(tensors, node, earlier, state)}
  end

  defp compute(%T{data: %Expr{op: :runtime_call}} = node, operands, context) do
    call = Callback.bind(Callback.of(node, %{}), {}, %{})

    for buffer <- call.(Enum.map(operands, &Tensors.binary_buffer/1)) do
      template = Nx.template(buffer.typespec.shape, buffer.typespec.type)
      on(Tensors.with_binary(template, buffer), context.place)
    end
  end

  defp compute(%T{data: %Expr{op: op, args: args}} = node, operands, context) do
    if Nodes.bodies(node) == [] do
      {args, []} = substitute(args, operands)
      creation = if op in [:eye, :iota], do: [backend(context)], else: []
      [apply(Backend, op, [flat(Tensors.template(node)) | args ++ creation])]
    else
      Piece.run(node, operands, context)
    end
  end

  defp substitute(%T{}, [operand | rest]), do: {operand, rest}

  defp substitute(list, operands) when is_list(list),
    do: Enum.map_reduce(list, operands, &substitute/2)

  defp substitute(static, operands), do: {static, operands}

  defp judge(results, node, operands, state) do
    name = Nodes.name(node)
    layer = state.context.layers[node.data.id]
    infinity = Enum.find_value(operands, &elem(&1, 1))

    for result <- results do
      case flaw(result) do
        nil -> {result, nil}
        :infinity -> {result, infinity || Report.overflow(name, result, layer)}
        :nan -> raise Report.made(name, result, tensors(operands), layer, infinity)
      end
    end
  end

  defp admit!(tensor, flaw, name) do
    case flaw do
      nil -> {tensor, nil}
      :infinity -> {tensor, "#{name.()} holds it"}
      :nan -> raise Report.given(name.(), tensor)
    end
  end

  # Only a finite matrix is quantized.
  defp flaw(%T{data: %{buffer: %EXLA.Quantized{}}}), do: nil
  defp flaw(%T{type: {:c, _bits}} = z), do: worst([flaw(Nx.real(z)), flaw(Nx.imag(z))])

  # A finite sum settles the usual case in one pass.
  defp flaw(x) do
    if Nans.float?(x) and is_atom(Nx.to_number(Nx.sum(x))),
      do: worst([Nx.to_number(Nx.reduce_max(x)), Nx.to_number(Nx.reduce_min(x))])
  end

  defp worst(found) do
    cond do
      :nan in found -> :nan
      :infinity in found or :neg_infinity in found -> :infinity
      true -> nil
    end
  end

  defp tensors(values), do: Enum.map(values, &elem(&1, 0))
  defp backend(%{place: {client, device_id}}), do: [client: client.name, device_id: device_id]

  # The operations of a backend know nothing of vectorized axes.
  defp flat(tensor), do: Nx.devectorize(tensor, keep_names: false)

  defp on(%T{data: %Backend{buffer: %EXLA.Quantized{}}} = tensor, _place), do: flat(tensor)

  defp on(tensor, place) do
    buffer = Placement.on_device!(Tensors.operand(tensor), place)
    Backend.to_tensors({flat(Tensors.template(tensor)), [buffer]})
  end
end
