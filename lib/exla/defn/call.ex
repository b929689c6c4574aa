defmodule EXLA.Defn.Call do
  @moduledoc false
  # One call of a compiled function. Its arguments, its options or a profile may need another program.

  alias EXLA.{Backend, Closure}
  alias EXLA.Defn.{Compiler, Nans, Options, Program, QuantizedArguments, Runner, TimedRun}
  alias EXLA.Profile.Recorder

  @doc """
  What a compiled function keeps in order to be traced again. A closure that holds a
  large expression cannot be sent to another process, so that is kept only if it must be.
  """
  @spec source(Program.t(), Compiler.source(), Options.t()) :: Compiler.source() | nil
  def source(program, {key, _vars, _trace} = source, options),
    do: if(program.matrices != [] or options.debug_nans or Closure.key(key) != nil, do: source)

  @spec run([[Runner.argument()]], Compiler.compiled(), Compiler.source() | nil, Options.t()) ::
          [Nx.Container.t()]
  def run([], _compiled, _source, _options), do: []

  def run([args | rest], compiled, source, %{debug_nans: false} = options),
    do: [once(args, compiled, source, options) | run(rest, compiled, source, options)]

  def run(args_list, {program, _executable} = compiled, source, options) do
    for args <- args_list,
        do:
          Nans.Search.guard(program, source, args, options, &once(&1, compiled, source, options))
  end

  defp once(args, {program, _executable} = compiled, source, options) do
    {options, args} = QuantizedArguments.find(program, args, options)

    Backend.to_tensors(
      if Recorder.on?(),
        do: TimedRun.call(compiled, source, args, options),
        else: Runner.run(Compiler.variant(compiled, source, options), args, options)
    )
  end

  @spec run_sharded([[Runner.argument()]], Compiler.compiled(), Options.t()) :: [Nx.Container.t()]
  def run_sharded(args_list, compiled, options) do
    run = &Runner.run_sharded(compiled, args_list, options, &1)
    results = if Recorder.on?(), do: TimedRun.whole(compiled, %{}, run), else: run.(nil)
    Enum.map(results, &Backend.to_tensors/1)
  end
end
