defmodule EXLA.Executable do
  @moduledoc ~S'''
  A compiled program. It is freed when it is garbage collected.

      iex> client = EXLA.Client.fetch!(:host)
      iex> executable = EXLA.Executable.compile(client, """
      ...> func.func @main(%x: tensor<2xui8>) -> tensor<2xui8> {
      ...>   %0 = stablehlo.multiply %x, %x : tensor<2xui8>
      ...>   return %0 : tensor<2xui8>
      ...> }
      ...> """)
      iex> input = EXLA.BinaryBuffer.from_binary(<<3, 4>>, EXLA.Typespec.tensor({:u, 8}, {2}))
      iex> [[output]] = EXLA.Executable.run(executable, [[input]])
      iex> EXLA.DeviceBuffer.read(output)
      <<9, 16>>

  `EXLA.StableHLO` builds such programs.
  '''

  alias EXLA.{BinaryBuffer, Cache, Client, DeviceBuffer, NIF, Remote, Telemetry, Typespec}
  alias EXLA.Client.Plugin
  alias EXLA.Executable.{Compilation, DiskCache, Dump, HLODump, Options, Run}

  @enforce_keys [:client, :ref, :output_typespecs, :num_replicas, :num_partitions, :device_id]
  defstruct @enforce_keys ++
              [
                mesh: nil,
                input_shardings: nil,
                xla_options: [],
                disabled_passes: [],
                output_bytes: 0,
                name: "a program"
              ]

  @typedoc """
  `device_id` is -1 when the executable spans several devices. `name` is what the failure of an
  [asynchronous run](concurrency.md#asynchronous-clients) calls it, and you may change it.
  """
  @type t :: %__MODULE__{
          client: Client.t(),
          ref: reference(),
          output_typespecs: [Typespec.t()],
          num_replicas: pos_integer(),
          num_partitions: pos_integer(),
          device_id: Client.device_id() | -1,
          mesh: term(),
          input_shardings: term(),
          disabled_passes: [atom()],
          output_bytes: non_neg_integer(),
          name: String.t(),
          xla_options: [{String.t(), boolean() | number() | String.t()}]
        }
  @type input :: DeviceBuffer.t() | BinaryBuffer.t()

  @doc """
  Compiles a StableHLO program, given as text or as bytecode.

  A parameter with the attribute `tf.aliasing_output` is donated: each run consumes
  its buffer, and reuses the memory for that output.

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> Enum.map(executable.output_typespecs, &to_string/1)
      ["u8[2]"]

  ## Options

    * `:device_id` - where it runs unless a run says otherwise; by default the client's default
    * `:num_replicas`, `:num_partitions` - 1 by default. If their product is more, the
      program spans that many devices, from device 0 on
    * `:xla_options` - XLA's flags for this program, such as `[xla_cpu_enable_fast_math: true]`.
      They win over those that EXLA sets, but `:xla_disable_hlo_passes` adds to its list
    * `:disabled_passes` - with `:xla_options` or `:repairs` in this list, EXLA sets none of the
      flags that [repair the CPU plugin](passes.md). By default it is that of the configuration
    * `:disk_cache` - `false` compiles even if the [disk cache](caching.md) has the program
  """
  @spec compile(Client.t(), iodata(), keyword()) :: t()
  def compile(%Client{} = client, program, opts \\ []) do
    {disk_cache?, opts} = Keyword.pop(opts, :disk_cache, true)
    compilation = Compilation.new!(client, program, opts)
    timer = Telemetry.start([:exla, :compile])

    {status, code} =
      if disk_cache?,
        do: DiskCache.fetch(compilation),
        else: {:off, Compilation.compile(compilation)}

    if timer, do: Telemetry.stop(timer, %{}, %{client: client.name, disk_cache: status})
    new(code, compilation)
  end

  @doc """
  Runs the program, and waits for its results unless its client is
  [asynchronous](concurrency.md#asynchronous-clients).

  `inputs` holds one list of arguments for each device that the program spans, and the result
  one list of buffers for each. An executable of another node runs on this one: see
  [Distribution](distribution.md).

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> [[result]] = EXLA.Executable.run(executable, [[]])
      iex> EXLA.DeviceBuffer.read(result)
      <<7, 7>>

  ## Options

    * `:device_id` - runs a single-device program on another device. For a GPU of another model, it is
      compiled again the first time
    * `:callbacks` - the names that the program gives to `EXLA.StableHLO.Host.callback/3`, each with
      a function. It takes a list of `EXLA.BinaryBuffer`s, and the device id too if it has arity 2,
      and returns a list of buffers. What it returns is ignored if the program expects nothing
  """
  @spec run(t(), [[input()]], keyword()) :: [[DeviceBuffer.t()]]
  def run(%__MODULE__{} = executable, inputs, opts \\ []),
    do: Run.run(runnable(executable, opts), inputs, opts)

  @doc """
  Starts a run as `run/3` does, and returns at once, unless the device has `:max_inflight` already.

  When the run is over the caller receives `{run.ref, :done}`, and `await/2` has the results.
  They are freed if the run is dropped instead. If the caller exits, the run is cancelled.

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> %{ref: ref} = EXLA.Executable.run_async(executable, [[]])
      iex> receive do: ({^ref, event} -> event)
      :done
  """
  @spec run_async(t(), [[input()]], keyword()) :: Run.t()
  def run_async(%__MODULE__{} = executable, inputs, opts \\ []),
    do: Run.start(runnable(executable, opts), inputs, opts)

  @doc """
  Returns the results of a run that this process started, or raises its error.
  It takes the run's message out of the mailbox, if it is still there.

  After `timeout` milliseconds it raises, and the run goes on and can be awaited again.

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> [[result]] = executable |> EXLA.Executable.run_async([[]]) |> EXLA.Executable.await()
      iex> EXLA.DeviceBuffer.read(result)
      <<7, 7>>
  """
  @spec await(Run.t(), timeout()) :: [[DeviceBuffer.t()]]
  defdelegate await(run, timeout \\ :infinity), to: Run

  @doc """
  Cancels a run, from any process. Unless it was over already, `await/2` then raises.

  A run that is queued never starts. One that is computing stops at its next infeed, outfeed or
  callback, or [in its loops](concurrency.md#stopping-a-loop), and its results are discarded.

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> executable |> EXLA.Executable.run_async([[]]) |> EXLA.Executable.cancel()
      :ok
  """
  @spec cancel(Run.t()) :: :ok
  defdelegate cancel(run), to: Run

  @doc """
  Returns a map that `:erlang.term_to_binary/1` can store and `load/2` can bring back.

  It holds the machine code, under `:serialized`, and the program's source.

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> EXLA.Executable.dump(executable).source == program
      true
  """
  @spec dump(t()) :: map()
  def dump(%__MODULE__{ref: ref} = executable) when node(ref) != node(),
    do: Remote.call(executable, __MODULE__, :dump, "executable")

  def dump(%__MODULE__{} = executable),
    do:
      Dump.build(
        executable.ref,
        compilation(executable),
        executable.mesh,
        executable.input_shardings
      )

  @doc """
  Loads what `dump/1` returned, and raises an `ArgumentError` if it is damaged.

  The program is compiled afresh if its machine code was made by another plugin, for another
  processor, with other flags or without today's repairs, or if the plugin cannot read it.
  The checksum guards against accidents, not forgery: a dump holds machine code, so load only
  those you trust.

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> stored = :erlang.term_to_binary(EXLA.Executable.dump(executable))
      iex> [[result]] = EXLA.Executable.run(EXLA.Executable.load(executable.client, :erlang.binary_to_term(stored)), [[]])
      iex> EXLA.DeviceBuffer.read(result)
      <<7, 7>>
  """
  @spec load(Client.t(), map()) :: t()
  def load(%Client{} = client, dumped) do
    dump = Dump.check!(dumped)
    compilation = Dump.compilation(dump, client)

    executable =
      restore(dump, compilation) || compile(client, dump.source, Map.to_list(compilation.options))

    %{executable | mesh: dump.mesh, input_shardings: dump.input_shardings}
  end

  defp restore(dump, compilation) do
    case Dump.load(dump, compilation) do
      {:ok, code} -> new(code, compilation)
      :stale -> nil
    end
  rescue
    # The plugin cannot read all that it writes: its parser refuses deeply nested branches.
    RuntimeError -> nil
  end

  @doc """
  A digest of all that the compiled code depends on: the program, its options, the plugin
  and the processor. Executables with one fingerprint are interchangeable.

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> again = EXLA.Executable.compile(executable.client, program)
      iex> EXLA.Executable.fingerprint(again) == EXLA.Executable.fingerprint(executable)
      true
  """
  @spec fingerprint(t()) :: String.t()
  def fingerprint(%__MODULE__{} = executable) do
    # Not PJRT's, which on the host is empty for every program without parameters.
    executable |> local() |> compilation() |> Compilation.fingerprint()
  end

  @doc """
  XLA's estimates for one run, such as `"flops"` and `"bytes accessed"`.

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> EXLA.Executable.cost_analysis(executable)["bytes accessed"] > 0
      true
  """
  @spec cost_analysis(t()) :: %{String.t() => number() | nil}
  def cost_analysis(%__MODULE__{} = executable) do
    Map.new(NIF.executable_cost_analysis(local(executable).ref))
  end

  @doc """
  The bytes that one run needs for its `:arguments`, `:outputs` and `:temporaries`, how many
  of them are `:aliased` by donation, their `:peak`, and the size of the `:code`.

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> EXLA.Executable.memory_analysis(executable).outputs
      2
  """
  @spec memory_analysis(t()) :: %{atom() => integer()}
  def memory_analysis(%__MODULE__{} = executable) do
    pairs = NIF.executable_memory_analysis(local(executable).ref)
    Map.new(pairs, fn {name, bytes} -> {String.to_atom(name), bytes} end)
  end

  @doc """
  The HLO that XLA made of the program, as text.

  XLA prints it only while compiling, so this takes as long as `compile/3`.

      iex> program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(7, {:u, 8}, {2}) end)
      iex> executable = EXLA.Executable.compile(EXLA.Client.fetch!(:host), program)
      iex> EXLA.Executable.optimized_hlo(executable) =~ "u8[2]"
      true
  """
  @spec optimized_hlo(t()) :: String.t()
  def optimized_hlo(%__MODULE__{} = executable),
    do: executable |> local() |> compilation() |> HLODump.optimized()

  # The executable, or its copy on this node's client of the same name, which is fetched once.
  @doc false
  @spec local(t()) :: t()
  def local(%__MODULE__{ref: ref} = executable) when node(ref) == node(), do: executable

  def local(%__MODULE__{} = executable) do
    client = Client.fetch!(executable.client.name)
    fetch = fn -> load(client, dump(executable)) end
    {_status, copy} = Cache.fetch({:remote, executable.ref, client.ref}, fetch, &footprint/1)
    copy
  end

  defp runnable(%{client: %{plugin: %{models: nil}}} = executable, _opts), do: local(executable)

  # XLA refuses to run a program on a GPU of another model than it was compiled for.
  defp runnable(executable, opts) do
    %{client: client, device_id: own} = executable = local(executable)

    with id when own >= 0 and id != own <- Keyword.get(opts, :device_id, own),
         model = Plugin.model(client.plugin, Client.check_device!(client, id)),
         true <- model != Plugin.model(client.plugin, own) do
      %{source: source, options: options} = compilation(executable)
      again = fn -> compile(client, source, Map.to_list(%{options | device_id: id})) end
      {_status, other} = Cache.fetch({:other_model, executable.ref, model}, again, &footprint/1)
      %{other | name: executable.name}
    else
      _same_model -> executable
    end
  end

  # The bytes that it takes on the host, roughly.
  @doc false
  @spec footprint(t()) :: non_neg_integer()
  def footprint(%__MODULE__{ref: ref}), do: NIF.executable_footprint(ref)

  @doc false
  @spec new(Compilation.code(), Compilation.t()) :: t()
  def new({ref, results}, %Compilation{client: client, options: options}) do
    typespecs = for {type, shape} <- results, do: %Typespec{type: type, shape: shape}
    devices = options.num_replicas * options.num_partitions
    bytes = devices * Enum.sum(Enum.map(typespecs, &Typespec.bytes/1))
    fields = %{client: client, ref: ref, output_typespecs: typespecs, output_bytes: bytes}
    name = "the program that returns (#{Enum.join(Enum.take(typespecs, 4), ", ")})"
    struct!(__MODULE__, options |> Map.merge(fields) |> Map.put(:name, name))
  end

  defp compilation(%{client: client, ref: ref} = executable) do
    opts = executable |> Map.take(Options.names()) |> Map.to_list()
    Compilation.new!(client, NIF.executable_source(ref), opts)
  end
end
