defmodule EXLA.Defn.QuantizedArguments do
  @moduledoc false
  # Nx shows a compiler only templates, so that a matrix is quantized is first seen when it is passed.
  # The function is then compiled once more, to take the matrix's panels.

  alias EXLA.{Cache, Compat, Executable, Quantized}
  alias EXLA.Defn.{Compiler, Options, Program, Runner}

  @typedoc "The key, the variables and the tracing function that Nx gave the compiler."
  @type source :: {term(), [Nx.Container.t()], function()}

  @doc """
  The options under which the program takes these arguments, and the arguments for it.
  Each matrix among them is asked for once.
  """
  @spec find(Program.t(), [Runner.argument()], Options.t()) :: {Options.t(), [Runner.argument()]}
  def find(%{matrices: matrices}, arguments, options) do
    {arguments, layouts} = look(arguments, 0, matrices, [], [])
    {%{options | quantized: Map.new(layouts)}, arguments}
  end

  defp look(arguments, _index, [], done, layouts), do: {Enum.reverse(done, arguments), layouts}

  defp look([argument | rest], index, [index | matrices], done, layouts) do
    tensor = argument.()

    with %{data: %{buffer: %Quantized{panels: panels, layout: layout}}} <- tensor,
         true <- node(panels.ref) == node() and not Compat.donatable?(tensor) do
      look(rest, index + 1, matrices, [fn -> panels end | done], [{index, layout} | layouts])
    else
      _plain -> look(rest, index + 1, matrices, [fn -> tensor end | done], layouts)
    end
  end

  defp look([argument | rest], index, matrices, done, layouts),
    do: look(rest, index + 1, matrices, [argument | done], layouts)

  @doc "The compiled function that takes these arguments, and the arguments for it."
  @spec choose(Compiler.compiled(), source() | nil, [Runner.argument()], Options.t()) ::
          {Compiler.compiled(), [Runner.argument()]}
  def choose({%{matrices: []}, _executable} = compiled, _source, arguments, _options),
    do: {compiled, arguments}

  def choose({program, executable} = compiled, source, arguments, options) do
    case find(program, arguments, options) do
      {%{quantized: none}, arguments} when none == %{} ->
        {compiled, arguments}

      {options, arguments} ->
        {variant(program, Executable.local(executable), source, options), arguments}
    end
  end

  defp variant(program, executable, {key, vars, trace}, %{cache: cache} = options) do
    cache = if is_binary(cache), do: cache <> ".quantized", else: cache
    options = %{options | client: executable.client, cache: cache}

    compile = fn ->
      Compiler.build(key, options, fn -> Program.build(vars, trace, options) end)
    end

    weigh = &Executable.footprint(elem(&1, 1))
    elem(Cache.fetch({:quantized, program.id, options.quantized}, compile, weigh), 1)
  end
end
