defmodule EXLA do
  @moduledoc """
  Compiles `Nx.Defn` functions with XLA.

      iex> softmax = EXLA.jit(fn x -> Nx.divide(Nx.exp(x), Nx.sum(Nx.exp(x))) end)
      iex> Nx.to_list(softmax.(Nx.tensor([0.0, 0.0])))
      [0.5, 0.5]

  To use it for every `defn`, and to keep tensors on the device in between:

      config :nx, default_backend: EXLA.Backend, default_defn_options: [compiler: EXLA]

  ## Options

    * `:client`, `:device_id` - where to run; by default the default client's default device

    * `:precision` - of products and convolutions: `:default`, `:high` or `:highest`. `:high` lets a
      GPU round f32 factors to TF32, which is [faster and less exact](devices.md#precision)

    * `:weights` - on the host, `:bf16`, `:int8` and `:int4` multiply large matrices that are arguments in
      that [narrower form](fusion.md#narrow-weights), which is faster and less exact. The default
      is `:exact`

    * `:cache` - `true` keeps compiled programs in memory and in the disk cache, `false` compiles
      every time, and a path keeps the program in that file instead of the disk cache

    * `:hooks` - a map from the names of hooks to their functions. What one raises, throws or exits
      with reaches the caller as itself

    * `:disabled_passes` - a list of the [passes and repairs](passes.md) to turn off, by their names

    * `:lazy_transfers` - `:always` moves each input to the device only when the program needs
      it; `:never` and the default, `:opt_in`, move them all beforehand

    * `:xla_options` - as in `EXLA.Executable.compile/3`

    * `:debug` - logs the time of each step, and why a function is compiled again, at the debug level

    * `:debug_nans` - raises at the first argument that holds a NaN, or the first operation that
      [makes one](debugging.md#finding-a-nan)

  `:disabled_passes` is also a key of the [configuration](configuration.md), over which the option wins.
  A bad value raises an `ArgumentError`. Other libraries pass options of their own, so an unknown one
  is ignored, with a warning if it looks like one of these.

  ## Telemetry

  Each compilation emits `[:exla, :compilation]`, with the measurements `:eval_time`,
  `:compile_time` and `:total_time` in microseconds, and the function as the `:key` of its metadata.
  `EXLA.Telemetry` has the events for runs and transfers.
  """

  @behaviour Nx.Defn.Compiler
  @before_compile EXLA.UnknownCallbacks

  alias EXLA.Defn.{
    Call,
    Compiler,
    Options,
    Profiler,
    Program,
    QuantizedArguments,
    Sharding,
    Tracer
  }

  alias EXLA.{Backend, DryRun, Profile, Target}

  @doc """
  `Nx.Defn.jit/2` with this compiler.

      iex> Nx.to_number(EXLA.jit(&Nx.add/2).(1, 2))
      3
  """
  @spec jit(function(), keyword()) :: function()
  def jit(fun, opts \\ []), do: Nx.Defn.jit(fun, Keyword.put(opts, :compiler, EXLA))

  @doc """
  `Nx.Defn.jit_apply/3` with this compiler.

      iex> Nx.to_number(EXLA.jit_apply(&Nx.add/2, [1, 2]))
      3
  """
  @spec jit_apply(function(), [term()], keyword()) :: Nx.Container.t()
  def jit_apply(fun, args, opts \\ []),
    do: Nx.Defn.jit_apply(fun, args, Keyword.put(opts, :compiler, EXLA))

  @doc """
  `Nx.Defn.compile/3` with this compiler.

      iex> sum = EXLA.compile(&Nx.sum/1, [Nx.template({3}, :s32)])
      iex> Nx.to_number(sum.(Nx.tensor([1, 2, 3])))
      6
  """
  @spec compile(function(), [term()], keyword()) :: function()
  def compile(fun, templates, opts \\ []),
    do: Nx.Defn.compile(fun, templates, Keyword.put(opts, :compiler, EXLA))

  @doc """
  Compiles `fun`, which is written for whole tensors, to run divided over a mesh of devices.

  The function that it returns takes a list of arguments for each partition, which holds that
  partition's slices, and returns each partition's slices of the result.

      iex> mesh = %Nx.Mesh{name: "mesh", shape: {2}}
      iex> triple = EXLA.shard_jit(&Nx.multiply(&1, 3), mesh, client: :two_devices, input_shardings: [%{0 => [0]}])
      iex> Enum.map(triple.([[Nx.tensor([1, 2])], [Nx.tensor([10, 20])]]), &Nx.to_list/1)
      [[3, 6], [30, 60]]

  `:input_shardings` has a map for each tensor in the arguments, or for each argument. It gives
  the dimensions that are divided, by index or name, and the mesh's axes that divide them.
  See [Devices and plugins](devices.md#several-devices).
  """
  @spec shard_jit(function(), Nx.Mesh.t(), keyword()) :: ([[term()]] -> [Nx.Container.t()])
  def shard_jit(fun, mesh, opts \\ []),
    do: Nx.Defn.shard_jit(fun, mesh, Keyword.put(opts, :compiler, EXLA))

  @doc """
  Returns the container with its large matrices stored only as `:int8` or `:int4`, which takes about
  25% or 14% of the memory of f32.

      iex> params = %{kernel: Nx.broadcast(0.5, {256, 256}), bias: Nx.broadcast(1.0, {256})}
      iex> %{kernel: kernel} = EXLA.quantize(params, :int8)
      iex> {Nx.type(kernel), Nx.shape(kernel), Nx.to_number(kernel[[3, 7]])}
      {{:f, 32}, {256, 256}, 0.5}

  The tensors keep their types and shapes, and any operation takes them and sees the rounded values.
  The originals are left as they are. [Quantized models](quantization.md) has the details.
  """
  @spec quantize(container, :int8 | :int4) :: container when container: Nx.Container.t()
  defdelegate quantize(container, format), to: Backend.Quantization, as: :run

  @doc """
  Calls `fun` once, and returns an `EXLA.Profile` of all that EXLA has computed for Nx meanwhile, which also holds its result.

      iex> x = Nx.iota({100, 100}, type: :f32, backend: EXLA.Backend)
      iex> profile = EXLA.profile(fn -> x |> Nx.dot(x) |> Nx.shape() end)
      iex> {profile.result, Enum.any?(profile.operations, &(&1.name == :dot))}
      {{100, 100}, true}

  That covers every process of the node, so it takes a serving, a training loop and eager code.
  A compiled function is traced and compiled once more, the first time that it is profiled.
  """
  @spec profile((-> term())) :: Profile.t()
  def profile(fun) when is_function(fun, 0), do: Profile.Recorder.record(fun)

  def profile(other) do
    raise ArgumentError,
          "expected a function of no arguments, or else its arguments in a list, got: #{inspect(other)}"
  end

  @doc """
  Compiles and runs `fun`, and returns an `EXLA.Profile` of where the time went, which also holds its result.

      iex> profile = EXLA.profile(&Nx.dot(&1, &1), [Nx.iota({100, 100}, type: :f32)])
      iex> Nx.shape(profile.result)
      {100, 100}

  It takes the options of `jit/2`, and as `:trace` the path of a file to write for Perfetto. The function is
  compiled afresh and run six times, with its hooks. No argument is donated.

  `profile(fun, trace: path)` is `profile/1` with such a file.
  """
  @spec profile(function(), [term()], keyword()) :: Profile.t()
  def profile(fun, args, opts \\ [])

  def profile(fun, [trace: path], []) when is_function(fun, 0),
    do: tap(profile(fun), &Profile.write_trace(&1, path))

  def profile(fun, args, opts) do
    {path, opts} = Keyword.pop(opts, :trace)
    profile = Tracer.with_trace(fun, args, opts, &Profiler.run/4)
    if path, do: Profile.write_trace(profile, path)
    profile
  end

  @doc """
  Compiles `fun` for an NVIDIA H100, on a machine that needs no GPU, and returns an `EXLA.DryRun`
  with its memory needs. `args` may be templates.

      weights = Nx.template({50_000, 50_000}, :f32)
      %{fits?: true, memory: %{peak: bytes}} = EXLA.dry_run(&Nx.dot(&1, &1), [weights])

  It takes the options of `jit/2` and those of `EXLA.DryRun.compile/2`. With `:mesh` and
  `:input_shardings` it is the program of `shard_jit/3`, and `args` are those of one partition.
  """
  @spec dry_run(function(), [term()], keyword()) :: DryRun.t()
  def dry_run(fun, args, opts \\ []) do
    {own, opts} =
      Keyword.split(opts, [:hlo, :custom_calls, :plugin_path, :num_replicas, :num_partitions])

    Tracer.with_trace(fun, one_partition(args, opts[:mesh]), opts, fn _key, vars, trace, opts ->
      options = Options.new!([client: :host, device_id: 0] ++ opts)
      client = %{options.client | platform: :cuda, target: Target.new(:cuda)}
      {vars, options} = divided(vars, %{options | client: client, target: client.target}, opts)
      partitions = if options.mesh, do: Tuple.product(options.mesh.shape), else: 1

      defaults = [
        xla_options: options.xla_options,
        num_partitions: partitions,
        disabled_passes: options.disabled_passes
      ]

      program = Program.build(vars, trace, options)
      {options, _arguments} = QuantizedArguments.find(program, opts[:arguments], options)
      plain? = options.quantized == %{} or options.mesh != nil
      program = if plain?, do: program, else: Program.build(vars, trace, options)
      DryRun.compile(program.text, Keyword.merge(defaults, own))
    end)
  end

  @doc "See `EXLA.FFI.load_dylib/1`."
  @spec load_dylib(Path.t()) :: :ok
  defdelegate load_dylib(path), to: EXLA.FFI

  @doc """
  Whether `fun` is in the memory cache for arguments like `args`.

      iex> double = &Nx.multiply(&1, 2)
      iex> EXLA.jit_apply(double, [Nx.iota({7})])
      iex> {EXLA.cached?(double, [Nx.iota({7})]), EXLA.cached?(double, [Nx.iota({8})])}
      {true, false}
  """
  @spec cached?(function(), [term()], keyword()) :: boolean()
  def cached?(fun, args, opts \\ []) do
    Tracer.with_trace(fun, args, opts, fn key, vars, _trace, opts ->
      Compiler.cached?(key, vars, Options.new!(opts))
    end)
  end

  @doc """
  Returns the StableHLO text of `fun`, the indices of the inputs that it takes,
  and templates of what it returns.

  With `:mesh` and `:input_shardings` it is the program of `shard_jit/3`, and `args` are
  those of every partition, or of one.

  Another compiler passes `within_defn_compiler: true`, with the function and the
  variables that its own callback was given. It gets plain StableHLO, where the host's
  program otherwise has custom calls for linear algebra.

      iex> %{mlir_module: text, used_inputs: used} = EXLA.to_mlir_module(fn _x, y -> Nx.exp(y) end, [1.0, 2.0])
      iex> {text =~ "stablehlo.exponential", MapSet.to_list(used)}
      {true, [1]}
  """
  @spec to_mlir_module(function(), [term()], keyword()) :: %{
          mlir_module: String.t(),
          used_inputs: MapSet.t(non_neg_integer()),
          output_container: Nx.Container.t()
        }
  def to_mlir_module(fun, args, opts \\ []) do
    lower = fn _key, vars, trace, opts ->
      options = Options.new!(opts)

      target =
        if opts[:within_defn_compiler], do: Target.new(nil), else: Target.exported(options.target)

      {vars, options} =
        divided(
          vars,
          %{options | target: target, lazy_transfers: :never, self_contained: true},
          opts
        )

      program = Program.build(vars, trace, options)

      %{
        mlir_module: program.text,
        used_inputs: MapSet.new(program.inputs),
        output_container: program.output
      }
    end

    if opts[:within_defn_compiler],
      do: lower.(fun, args, fun, opts),
      else: Tracer.with_trace(fun, one_partition(args, opts[:mesh]), opts, lower)
  end

  defp divided(vars, options, opts) do
    if opts[:mesh],
      do: Sharding.prepare(vars, opts[:mesh], opts[:input_shardings], options),
      else: {vars, options}
  end

  defp one_partition([first | _] = args, %Nx.Mesh{}),
    do: if(Enum.all?(args, &is_list/1), do: first, else: args)

  defp one_partition(args, _mesh), do: args

  # What Nx calls of a backend that has no tensor yet.
  for {name, arity} <- [init: 1, from_binary: 3, constant: 3, eye: 2, iota: 3, from_pointer: 5] do
    @doc false
    @spec unquote(name)(unquote_splicing(List.duplicate(quote(do: term()), arity))) :: no_return()
    def unquote(name)(unquote_splicing(List.duplicate(quote(do: _), arity))),
      do: raise(ArgumentError, "EXLA is a compiler. As a backend, give EXLA.Backend")
  end

  @impl true
  def __jit__(key, vars, trace, args_list, opts) do
    options = Options.new!(opts)
    Call.run(args_list, Compiler.fetch(key, vars, trace, options), {key, vars, trace}, options)
  end

  @impl true
  def __compile__(key, vars, trace, opts) do
    options = Options.new!(opts)
    {program, _executable} = compiled = Compiler.fetch(key, vars, trace, options)
    source = Call.source(program, {key, vars, trace}, options)
    &Call.run(&1, compiled, source, options)
  end

  @impl true
  def __shard_jit__(key, mesh, vars, trace, args_list, opts) do
    options = Options.new!([{:mesh, mesh} | opts])
    {vars, options} = Sharding.prepare(vars, mesh, opts[:input_shardings], options)
    Sharding.check_partitions!(args_list, options)

    Call.run_sharded(args_list, Compiler.fetch(key, vars, trace, options), options)
  end

  @impl true
  def __partitions_options__(opts) do
    for id <- 0..(Options.new!(opts).client.device_count - 1),
        do: Keyword.put(opts, :device_id, id)
  end

  @impl true
  def __to_backend__(opts) do
    %{client: client, device_id: device_id} = Options.new!(opts)
    {Backend, client: client.name, device_id: device_id}
  end
end
