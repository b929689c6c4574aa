defmodule EXLA.Defn.Compiler do
  @moduledoc false
  # From a function to an executable, through two caches: one saves tracing a function again,
  # and one saves compiling a program that another function has led to already.

  require Logger

  alias EXLA.{Cache, Captured, Closure, Compat, Digest, Executable, Reloads}
  alias EXLA.Client.Plugin
  alias EXLA.Defn.{Options, Program, Recompilation}
  alias EXLA.Executable.CacheFile
  alias Nx.Defn.Composite

  @typedoc "A program without its text, and its executable."
  @type compiled :: {Program.t(), Executable.t()}

  @typedoc "The key, the variables and the tracing function that Nx gave the compiler."
  @type source :: {term(), [Nx.Container.t()], function()}

  @spec fetch(term(), [Nx.Container.t()], function(), Options.t()) :: compiled()
  def fetch(key, vars, trace, %{cache: cache, debug: debug?} = options) do
    start = debug? && now()
    templates = templates(vars)

    compile = fn ->
      Recompilation.note(key, vars, options)
      build(key, options, fn -> Program.build(vars, trace, options) end)
    end

    {status, compiled} =
      cond do
        !cache or options.observe != nil -> {:miss, compile.()}
        Closure.bare?(key) -> Cache.refetch(cache_key(key, templates, options), compile, &weigh/1)
        true -> fetch_closure(key, templates, options, compile)
      end

    if status == :hit and debug? do
      log("defn evaluation", key, :hit, now() - start)
      log("compilation", key, :hit, 0)
    end

    compiled
  end

  @doc "The cache's entry for a function that may capture something, which `compile` makes if need be."
  @spec fetch_closure(term(), term(), Options.t(), (-> compiled())) :: {:hit | :miss, compiled()}
  def fetch_closure(fun, templates, options, compile) do
    case Closure.key(fun) do
      nil ->
        {:miss, compile.()}

      {key, binaries} ->
        fill = fn -> {compile.(), binaries} end
        key = cache_key(key, templates, options)
        {status, {compiled, _binaries}} = Cache.fetch(key, fill, &weigh(elem(&1, 0)))
        {status, compiled}
    end
  end

  @doc "The program for the `:quantized` and the `:profile` of these options, which may trace its function again."
  @spec variant(compiled(), source() | nil, Options.t()) :: compiled()
  def variant(compiled, _source, %{quantized: none, profile: false}) when none == %{},
    do: compiled

  def variant({program, executable}, {key, vars, trace}, options) do
    cache =
      cond do
        not is_binary(options.cache) -> options.cache
        options.profile -> true
        true -> options.cache <> ".quantized"
      end

    options = %{options | client: Executable.local(executable).client, cache: cache}
    compile = fn -> build(key, options, fn -> Program.build(vars, trace, options) end) end
    variant = {:variant, program.id, options.quantized, options.profile}
    elem(Cache.fetch(variant, compile, &weigh/1), 1)
  end

  defp weigh({_program, executable}), do: Executable.footprint(executable)

  @spec cached?(term(), [Nx.Container.t()], Options.t()) :: boolean()
  def cached?(fun, vars, options) do
    case Closure.key(fun) do
      {key, _binaries} -> Cache.member?(cache_key(key, templates(vars), options))
      nil -> false
    end
  end

  @doc "Compiles the program that `lower` returns, and reports it under `key`."
  @spec build(term(), Options.t(), (-> Program.t())) :: compiled()
  def build(key, options, lower) do
    {eval_time, program} = :timer.tc(lower)
    if options.debug, do: log("defn evaluation", key, :miss, eval_time)
    # The trace may have loaded modules, whose versions have to be known before they change.
    Reloads.generation()

    on_disk? = not (program.private? or Closure.scalar_tensor?(key))
    compile = fn -> executable(program.text, options, on_disk?) end
    {compile_time, {status, executable}} = :timer.tc(compile)
    if options.debug, do: log("compilation", key, status, compile_time)

    times = %{
      eval_time: eval_time,
      compile_time: compile_time,
      total_time: eval_time + compile_time
    }

    # A profile must not count what it causes itself.
    unless options.profile, do: :telemetry.execute([:exla, :compilation], times, %{key: key})

    executable = %{executable | mesh: options.mesh, input_shardings: options.input_shardings}
    captured = Captured.settle(program.captured, {options.client, options.device_id})
    {%{program | text: nil, captured: captured}, %{executable | name: inspect(key)}}
  end

  defp executable(text, %{client: client} = options, on_disk?) do
    partitions = if options.mesh, do: Tuple.product(options.mesh.shape), else: 1

    opts = [
      xla_options: options.xla_options,
      num_partitions: partitions,
      disabled_passes: options.disabled_passes
    ]

    all_opts = if options.mesh, do: opts, else: [{:device_id, options.device_id} | opts]
    compile = &Executable.compile(client, text, [{:disk_cache, &1} | all_opts])

    case options.cache do
      true ->
        model = Plugin.model(client.plugin, options.device_id)
        key = {:program, client.ref, model, Digest.of(text), opts}
        Cache.fetch(key, fn -> compile.(on_disk?) end, &Executable.footprint/1)

      false ->
        {:miss, compile.(false)}

      path ->
        {:miss, CacheFile.compile(path, client, text, all_opts, options.debug)}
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
    {:function, key, Reloads.generation(), templates, Options.key(options),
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
