defmodule EXLA.Executable.Compilation do
  @moduledoc false
  # A program, with all that decides what machine code is made of it.

  require Logger

  alias EXLA.{Client, Digest, NIF, Settings}
  alias EXLA.Client.Plugin
  alias EXLA.Executable.{Options, Repairs, Source}

  @enforce_keys [:client, :source, :options]
  defstruct @enforce_keys

  @type t :: %__MODULE__{client: Client.t(), source: binary(), options: Options.t()}

  @typedoc "The plugin's executable, and the shapes of its results."
  @type code :: {reference(), [NIF.shape()]}

  @without_f16c "XLA can compute in f16 only on a processor that has F16C. Use bf16 or f32, " <>
                  "or give a virtual machine the processor of its host"

  @with_simplifier "EXLA compiles this program with XLA's simplifier, which may round differently, " <>
                     "since the compiler crashed without it. Build the program again to avoid that"

  @spec new!(Client.t(), iodata(), keyword()) :: t()
  def new!(%Client{plugin: %Plugin{flags: flags}} = client, program, opts)
      when is_binary(flags) do
    source = Source.decode!(program)
    options = Options.check!(client, opts)
    %__MODULE__{client: client, source: source, options: options}
  end

  @spec compile(t()) :: code()
  def compile(compilation), do: compile(compilation, applied_options(compilation))

  defp compile(%{client: client, source: source} = compilation, xla_options) do
    NIF.executable_compile(client.ref, program(compilation, xla_options), timeout())
  rescue
    error in NIF.Error ->
      needs_simplifier? = error.code == :aborted and Source.empty_products?(source)

      if options = needs_simplifier? && Repairs.with_simplifier(xla_options) do
        Logger.warning(@with_simplifier)
        compile(compilation, options)
      else
        reraise error |> explain(source) |> NIF.Error.to_public(), __STACKTRACE__
      end
  end

  # Without F16C, LLVM converts f16 by calling functions that the plugin does not have.
  defp explain(%{message: message} = error, source) do
    if message =~ "Failed to materialize symbols" and source =~ ~r/[<x]f16>/,
      do: %{error | message: message <> ". " <> @without_f16c},
      else: error
  end

  @doc "In milliseconds, if there is one."
  @spec timeout() :: non_neg_integer() | nil
  def timeout, do: with(:infinity <- Settings.get!(:compile_timeout), do: nil)

  @doc "Loads machine code that is undamaged, and has this compilation's identity."
  @spec load(t(), binary()) :: code()
  def load(compilation, serialized),
    do: NIF.executable_load(compilation.client.ref, program(compilation), serialized)

  @doc "A digest of the plugin, its flags, the processor, and the XLA options that are applied."
  @spec identity(t()) :: String.t()
  def identity(compilation), do: digest(compilation, applied_options(compilation))

  @doc "A digest of all that the identity holds, and of the program."
  @spec fingerprint(t()) :: String.t()
  def fingerprint(compilation), do: digest(compilation, Tuple.delete_at(program(compilation), 4))

  defp digest(%{client: %{plugin: plugin}, options: options}, facts) do
    identity = plugin.identity <> (Plugin.model(plugin, options.device_id) || "")
    Base.encode16(Digest.of({identity, facts}), case: :lower)
  end

  defp program(compilation), do: program(compilation, applied_options(compilation))

  defp program(%{source: source, options: options}, xla_options) do
    device_id = if options.device_id >= 0, do: options.device_id
    {source, options.num_replicas, options.num_partitions, xla_options, device_id}
  end

  defp applied_options(%{client: client, options: options}),
    do: Repairs.apply_to(options.xla_options, client.plugin, options.disabled_passes)
end
