defmodule EXLA.Fuzz.Shrink do
  @moduledoc "Makes a program smaller for as long as it gives a finding of the same kind."

  alias EXLA.Fuzz.{Check, Child, Program, Tensor}
  alias EXLA.Fuzz.Program.Var

  @most_attempts 80

  def run(layer, program, finding, child),
    do:
      search(candidates(program), %{
        layer: layer,
        program: program,
        finding: finding,
        child: child,
        tried: []
      })

  defp search(candidates, state) when candidates == [] or length(state.tried) >= @most_attempts,
    do: {state.program, state.finding, state.child}

  defp search([{:freeze, var} | rest], state) do
    prefix = Program.prune(%{state.program | results: [var]})

    case Child.call(state.child, {__MODULE__, :value}, [state.layer, prefix]) do
      {%Tensor{} = value, child} ->
        search([freeze(state.program, var, value) | rest], %{state | child: child})

      {_none, child} ->
        search(rest, %{state | child: child})
    end
  end

  defp search([candidate | rest], %{finding: {:finding, kind, _cause, _text}} = state) do
    candidate = Program.prune(candidate)

    if candidate in state.tried or size(candidate) >= size(state.program) do
      search(rest, state)
    else
      effort = if kind == :difference, do: :quick, else: :thorough
      {outcome, child} = Child.call(state.child, {Check, :run}, [state.layer, candidate, effort])
      state = %{state | child: child, tried: [candidate | state.tried]}

      if match?({:finding, ^kind, _cause, _text}, outcome),
        do: search(candidates(candidate), %{state | program: candidate, finding: outcome}),
        else: search(rest, state)
    end
  end

  @doc false
  def value(layer, program) do
    [%{values: [_ | _]} = result] = layer.one_by_one(program, :quick)

    if EXLA.Fuzz.Bounds.settled(Tensor.new(result.values, result)).radii |> Enum.all?(&(&1 == 0)),
      do: Tensor.new(result.values, result)
  catch
    _kind, _no_value -> nil
  end

  defp size(program) do
    steps = Program.all_steps(program)
    constants = Enum.count(steps, &(elem(&1, 1) == :constant))
    options = length(program.options || [])
    {length(Program.operations(program)), length(program.results), options, constants}
  end

  # Those that would remove the most come first.
  defp candidates(program) do
    computed =
      for {vars, op, _args} <- program.steps,
          op not in [:argument, :constant],
          var <- vars,
          do: var

    Enum.concat([
      for(var <- computed, do: %{program | results: [var]}),
      for(
        var <- program.results,
        length(program.results) > 2,
        do: %{program | results: program.results -- [var]}
      ),
      for(var <- Enum.reverse(computed), var not in program.results, do: {:freeze, var}),
      simplified(program),
      for(option <- program.options || [], do: %{program | options: program.options -- [option]}),
      for(
        {[var], :constant, [tensor]} <- program.steps,
        do: replace(program, var, [{[var], :argument, [tensor]}])
      )
    ])
  end

  # One step gives way to its value, as a constant if it came from constants alone.
  defp freeze(program, var, value) do
    {arguments, _tensors} = Program.arguments(Program.prune(%{program | results: [var]}))
    frozen = %{var | id: var.id + 1000}
    step = {[frozen], if(arguments == [], do: :constant, else: :argument), [value]}
    program = rename(program, %{var => frozen})
    %{program | steps: [step | program.steps]}
  end

  # The programs in which one step, at any depth, is passed by or gives way to its function.
  defp simplified(program) do
    Enum.flat_map(program.steps, fn {[var | _] = vars, op, args} ->
      bypassed =
        for old <- vars,
            new <- Program.uses(args),
            {old.type, old.shape} == {new.type, new.shape},
            visible?(new, args) do
          rename(program, %{old => new})
        end

      inner =
        for {%Program{} = function, index} <- Enum.with_index(args),
            smaller <- simplified(function) do
          replace(program, var, [{vars, op, List.replace_at(args, index, smaller)}])
        end

      inlined =
        for {function, operands} <- bodies(op, args) do
          function = rename(function, Map.new(Enum.zip(function.parameters, operands)))

          program
          |> replace(var, function.steps)
          |> rename(Map.new(Enum.zip(vars, function.results)))
        end

      inlined ++ bypassed ++ inner
    end)
  end

  # An argument that is drawn inside a function goes when that function does.
  defp visible?(var, args),
    do: var not in elem(Program.arguments(%Program{steps: [{[], nil, args}]}), 0)

  defp bodies(:if, [_predicate | branches]), do: for(branch <- branches, do: {branch, []})
  defp bodies(:while, [first, _limit, _counting, state, body]), do: [{body, [first | state]}]
  defp bodies(_op, _args), do: []

  defp replace(program, var, steps),
    do: %{
      program
      | steps: Enum.flat_map(program.steps, &if(var in elem(&1, 0), do: steps, else: [&1]))
    }

  defp rename(%Var{} = var, names), do: Map.get(names, var, var)
  defp rename(list, names) when is_list(list), do: Enum.map(list, &rename(&1, names))

  defp rename(%Program{} = program, names) do
    steps = for {vars, op, args} <- program.steps, do: {vars, op, rename(args, names)}
    %{program | steps: steps, results: rename(program.results, names)}
  end

  defp rename(static, _names), do: static
end
