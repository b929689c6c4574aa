defmodule EXLA.Defn.Compiler do
  @moduledoc false
  # From a function to an executable, through two caches: one saves tracing a function again,
  # and one saves compiling a program that another function has led to already.

  require Logger

  alias EXLA.{Cache, Compat, Digest, Executable}
  alias EXLA.Defn.{Closure, Options, Program, Recompilation}
  alias EXLA.Executable.CacheFile
  alias Nx.Defn.Composite

  @typedoc "A program without its text, and its executable."
  @type compiled :: {Program.t(), Executable.t()}

  @spec fetch(term(), [Nx.Container.t()], function(), Options.t()) :: compiled()
  def fetch(key, vars, trace, %{cache: cache, debug: debug?} = options) do
    {start, templates} = {debug? && now(), templates(vars)}

    compile = fn ->
      Options.warn(options)
      Recompilation.note(key, vars, options)
      build(key, options, fn -> Program.build(vars, trace, options) end)
    end

    {status, compiled} =
      cond do
        !cache -> {:miss, compile.()}
        Closure.bare?(key) -> Cache.refetch(cache_key(key, templates, options), compile)
        Closure.cacheable?(key) -> Cache.fetch(cache_key(key, templates, options), compile)
        true -> {:miss, compile.()}
      end

    if status == :hit and debug? do
      log("defn evaluation", key, :hit, now() - start)
      log("compilation", key, :hit, 0)
    end

    compiled
  end

  @spec cached?(term(), [Nx.Container.t()], Options.t()) :: boolean()
  def cached?(key, vars, options),
    do: Closure.cacheable?(key) and Cache.member?(cache_key(key, templates(vars), options))

  @doc "Compiles the program that `lower` returns, and reports it under `key`."
  @spec build(term(), Options.t(), (-> Program.t())) :: compiled()
  def build(key, options, lower) do
    {eval_time, program} = :timer.tc(lower)
    if options.debug, do: log("defn evaluation", key, :miss, eval_time)
    {compile_time, {status, executable}} = :timer.tc(fn -> executable(program.text, options) end)
    if options.debug, do: log("compilation", key, status, compile_time)

    times = %{
      eval_time: eval_time,
      compile_time: compile_time,
      total_time: eval_time + compile_time
    }

    :telemetry.execute([:exla, :compilation], times, %{key: key})

    executable = %{executable | mesh: options.mesh, input_shardings: options.input_shardings}
    {%{program | text: nil}, %{executable | name: inspect(key)}}
  end

  defp executable(text, %{client: client} = options) do
    partitions = if options.mesh, do: Tuple.product(options.mesh.shape), else: 1

    opts = [
      xla_options: options.xla_options,
      num_partitions: partitions,
      disabled_passes: options.disabled_passes
    ]

    compile = fn -> Executable.compile(client, text, [disk_cache: options.cache] ++ opts) end

    case options.cache do
      true -> Cache.fetch({:program, client.ref, Digest.of(text), opts}, compile)
      false -> {:miss, compile.()}
      path -> {:miss, CacheFile.compile(path, client, text, opts, options.debug)}
    end
  end

  # Tuples, which are quicker than structs to hash and compare.
  defp templates([var | vars]), do: [template(var) | templates(vars)]
  defp templates([]), do: []

  defp template(
         %Nx.Tensor{type: type, shape: shape, names: names, vectorized_axes: axes} = tensor
       ),
       do: {type, shape, names, axes, Compat.donatable?(tensor)}

  defp template(container), do: Composite.traverse(container, &template/1)

  # A cache file that has changed or gone is looked at again.
  defp cache_key(key, templates, %{cache: cache} = options) do
    {:function, key, Closure.version(key), templates, Options.key(options),
     is_binary(cache) and {cache, CacheFile.stamp(cache)}}
  end

  defp log(step, key, status, microseconds) do
    Logger.debug("EXLA #{step} #{inspect(key)} cache #{status} in #{milliseconds(microseconds)}")
  end

  @spec milliseconds(integer()) :: String.t()
  def milliseconds(microseconds),
    do: "#{:erlang.float_to_binary(microseconds / 1000, decimals: 1)}ms"

  defp now, do: System.monotonic_time(:microsecond)
end
