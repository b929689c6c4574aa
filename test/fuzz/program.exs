defmodule EXLA.Fuzz.Program do
  @moduledoc """
  A program as plain data, and likewise each function inside one.

  A step is `{variables, operation, arguments}`. An operation has the name and the arguments of a
  function of Nx, or is one of these:

  | Operation | Arguments |
  |---|---|
  | `:argument`, `:constant` | a tensor |
  | `:if` | the predicate, and two programs |
  | `:while` | the counter's start and limit, `{comparison, stride}`, the state, and a program of counter and state |
  | `:grad` | a variable, and a program of it whose result is summed |
  | `:vectorized` | variables, and a program of their rows |

  A program for the host has the compiler's `:options`, and is held to the host's own bounds. One
  whose options are `nil` is for any platform. For `:quantized`, see `EXLA.Fuzz.Quantizing`.
  """

  defmodule Var do
    @moduledoc "A value that a step or a parameter defines."
    defstruct [:id, :type, :shape]
  end

  defstruct parameters: [], steps: [], results: [], options: nil, quantized: %{}

  @type step :: {[%Var{}], atom(), [term()]}
  @type t :: %__MODULE__{
          parameters: [%Var{}],
          steps: [step()],
          results: [%Var{}],
          options: keyword() | nil,
          quantized: map()
        }

  @doc """
  Gives each step to `machine`, with values for variables and functions of lists for programs.
  `values` holds the arguments by their ids.
  """
  def run(program, values, machine) do
    values =
      Enum.reduce(program.steps, values, fn
        {_vars, :argument, _args}, values -> values
        {vars, op, args}, values -> bind(values, vars, machine.(op, fill(args, values, machine)))
      end)

    fill(program.results, values, machine)
  end

  def bind(values \\ %{}, vars, new),
    do: Enum.into(Enum.zip_with(vars, new, &{&1.id, &2}), values)

  defp fill(%Var{id: id}, values, _machine), do: Map.fetch!(values, id)

  defp fill(%__MODULE__{} = inner, values, machine),
    do: &run(inner, bind(values, inner.parameters, &1), machine)

  defp fill(list, values, machine) when is_list(list),
    do: Enum.map(list, &fill(&1, values, machine))

  defp fill(static, _values, _machine), do: static

  @doc "Every step, also those of the functions inside."
  def all_steps(program) do
    Enum.flat_map(program.steps, fn {_vars, _op, args} = step ->
      for(%__MODULE__{} = inner <- args, step <- all_steps(inner), do: step) ++ [step]
    end)
  end

  @doc "The variables that are arguments, and their tensors."
  def arguments(program),
    do: Enum.unzip(for {[var], :argument, [tensor]} <- all_steps(program), do: {var, tensor})

  def operations(program),
    do: for({_, op, _} <- all_steps(program), op not in [:argument, :constant], do: op)

  @doc "The variables that arguments, or a program, take from outside."
  def uses(%Var{} = var), do: [var]
  def uses(list) when is_list(list), do: list |> Enum.flat_map(&uses/1) |> Enum.uniq()

  def uses(%__MODULE__{} = program) do
    own = for {vars, op, _args} <- program.steps, op != :argument, var <- vars, do: var
    used = uses([program.results | Enum.map(program.steps, &elem(&1, 2))])
    used -- (program.parameters ++ own)
  end

  def uses(_static), do: []

  @doc "Drops the steps that no result depends on."
  def prune(%__MODULE__{} = program) do
    {steps, _live} =
      List.foldr(program.steps, {[], program.results}, fn {vars, op, args}, {steps, live} ->
        args = Enum.map(args, &prune/1)

        if Enum.any?(vars, &(&1 in live)),
          do: {[{vars, op, args} | steps], uses(args) ++ live},
          else: {steps, live}
      end)

    %{program | steps: steps}
  end

  def prune(argument), do: argument
end
