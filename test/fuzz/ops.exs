defmodule EXLA.Fuzz.Ops do
  @moduledoc "Runs programs through `EXLA.Ops`, without Nx: as one executable, and as one for each operation."

  @behaviour EXLA.Fuzz.Layer

  alias EXLA.{Client, Executable, Ops, Panels}
  alias EXLA.Fuzz.{Program, Quantizing, Reach, Reference, Single, Tensor}
  alias EXLA.Fuzz.Ops.Signature
  alias EXLA.StableHLO, as: HLO

  @impl true
  def infer(program, vars) do
    {:ok, Program.run(program, Program.bind(vars, vars), &outline/2)}
  catch
    :unknown_operation -> :error
  end

  defp outline(:constant, [tensor]), do: [tensor]
  defp outline(:if, [_predicate, on_true, _on_false]), do: on_true.([])
  defp outline(:while, [_first, _limit, _counting, state, _body]), do: state
  defp outline(op, args), do: [elem(signature(op, args), 0)]

  defp signature(op, args), do: Signature.of(op, args) || throw(:unknown_operation)

  ## As one executable

  @impl true
  def compile(program), do: compile(program, Client.fetch!(:host))

  def compile(program, client) do
    opts = [target: struct!(client.target, program.options || []), observe: Reach.observer()]
    text = HLO.program(typespecs(program), builder(program), opts)
    executable = Executable.compile(client, text, disk_cache: false)
    panels = &Quantizing.replace(&1, program, fn _buffer, narrow -> narrow.panels end)
    &hd(Executable.run(executable, [panels.(&1)]))
  end

  def typespecs(program) do
    {_vars, tensors} = Program.arguments(program)
    wide = Enum.map(tensors, &Tensor.typespec/1)
    Quantizing.replace(wide, program, fn _wide, narrow -> narrow.panels.typespec end)
  end

  @doc "The function that `EXLA.StableHLO.program/3` takes."
  def builder(program) do
    {vars, _tensors} = Program.arguments(program)

    fn parameters ->
      values = Quantizing.replace(parameters, program, &Panels.matrix(&1, &2.layout))
      unwrap(Program.run(program, Program.bind(vars, wrap(values)), &emit/2))
    end
  end

  defp emit(:constant, [%{shape: {}, values: [scalar], type: type}]),
    do: wrap([HLO.constant(scalar, type)])

  defp emit(:constant, [tensor]),
    do: wrap([HLO.from_binary(Tensor.to_binary(tensor), Tensor.typespec(tensor))])

  defp emit(:if, [predicate, on_true, on_false]) do
    [on_true, on_false] = for fun <- [on_true, on_false], do: fn -> unwrap(fun.([])) end
    wrap(HLO.branch(Ops.Types.truth(predicate.value), on_true, on_false))
  end

  defp emit(:while, args) do
    {state, continue?, body} = counted(args, &emit/2)
    continue? = &Ops.Types.truth(continue?.(wrap(&1)).value)
    state |> unwrap() |> HLO.while(continue?, &unwrap(body.(wrap(&1)))) |> wrap() |> Enum.drop(2)
  end

  defp emit(op, args) do
    {out, args} = signature(op, args)
    wrap([Ops.lower(op, Tensor.typespec(out), unwrap(args))])
  end

  # A signature reads the type and the shape of an operand as it does a tensor's.
  defp wrap(values),
    do:
      for(
        value <- values,
        do: %{type: value.typespec.type, shape: value.typespec.shape, value: value}
      )

  defp unwrap(%{value: value}), do: value
  defp unwrap(list) when is_list(list), do: Enum.map(list, &unwrap/1)
  defp unwrap(reducer) when is_function(reducer), do: &hd(unwrap(reducer.(wrap([&1, &2]))))
  defp unwrap(static), do: static

  # A loop whose state begins with the counter and its limit.
  defp counted([first, limit, {comparison, stride}, state, body], machine) do
    advance = fn [i, limit | state] ->
      stride = machine.(:constant, [Tensor.filled(stride, i)])
      machine.(:add, [i | stride]) ++ [limit | body.([i | state])]
    end

    {[first, limit | state], &hd(machine.(comparison, Enum.take(&1, 2))), advance}
  end

  ## One by one

  @impl true
  def one_by_one(program, effort) do
    {vars, tensors} = Program.arguments(program)

    reference = %Reference{
      run: if(effort == :quick, do: &cheaply/3, else: &Single.with_kernels/3),
      aid: &cheaply/3,
      compiled?: true,
      options: program.options
    }

    Program.run(program, Program.bind(vars, tensors), &step(&1, &2, reference))
  end

  # A long sum in f32 is judged by one in f64, which must not share a kernel's fault.
  defp cheaply(name, out, args) do
    if Reference.big?(out, args) and out.type == {:f, 64},
      do: Single.plain(name, out, args),
      else: Reference.flattened(name, out, args, &Single.with_kernels/3)
  end

  defp step(:constant, [tensor], _reference), do: [tensor]

  defp step(:if, [predicate, on_true, on_false], _reference),
    do: Reference.branch(predicate, fn -> on_true.([]) end, fn -> on_false.([]) end)

  defp step(:while, args, reference) do
    {state, continue?, body} = counted(args, &step(&1, &2, reference))
    state |> Reference.loop(continue?, body) |> Enum.drop(2)
  end

  defp step(op, args, reference) do
    {out, args} = signature(op, args)
    args = for arg <- args, do: if(is_function(arg), do: &hd(arg.([&1, &2])), else: arg)
    [Reference.operation(op, out, args, reference)]
  end
end
