defmodule EXLA.Executable.Dump do
  @moduledoc false
  # The stored form of an executable. XLA crashes on damaged machine code,
  # so nothing reaches it before the checksum has been checked.

  alias EXLA.{Client, Digest, NIF}
  alias EXLA.Executable.Compilation

  @version 1
  @settings [:device_id, :num_replicas, :num_partitions, :xla_options]

  @type t :: %{
          version: pos_integer(),
          checksum: binary(),
          identity: String.t(),
          serialized: binary(),
          source: binary(),
          device_id: integer(),
          num_replicas: pos_integer(),
          num_partitions: pos_integer(),
          xla_options: NIF.pairs(),
          mesh: term(),
          input_shardings: term()
        }

  @spec build(reference(), Compilation.t(), mesh :: term(), input_shardings :: term()) :: t()
  def build(ref, compilation, mesh \\ nil, input_shardings \\ nil) do
    compilation.options
    |> Map.take(@settings)
    |> Map.merge(%{
      version: @version,
      identity: Compilation.identity(compilation),
      serialized: NIF.executable_serialize(ref),
      source: compilation.source,
      mesh: mesh,
      input_shardings: input_shardings
    })
    |> seal()
  end

  @spec seal(map()) :: t()
  def seal(dump), do: Map.put(dump, :checksum, checksum(dump))

  @spec check!(term()) :: t()
  def check!(%{version: @version, checksum: stored, mesh: _, input_shardings: _} = dump) do
    if stored == checksum(dump),
      do: dump,
      else: raise(ArgumentError, "the dumped executable is damaged: its checksum does not match")
  end

  def check!(%{version: version}) when is_integer(version) and version > @version do
    raise ArgumentError,
          "the executable was dumped in format #{version}, and this EXLA reads up to #{@version}"
  end

  def check!(other) do
    raise ArgumentError,
          "expected a map from EXLA.Executable.dump/1, got: #{inspect(other, limit: 5, printable_limit: 40)}"
  end

  @doc "The dumped program, as this client would compile it now."
  @spec compilation(t(), Client.t()) :: Compilation.t()
  def compilation(dump, client),
    do: Compilation.new!(client, dump.source, dump |> Map.take(@settings) |> Map.to_list())

  @doc "Whether it is a dump of that program with those options, on whichever device."
  @spec holds?(t(), Compilation.t()) :: boolean()
  def holds?(dump, %Compilation{source: source, options: options}),
    do:
      dump.source == source and Enum.all?(@settings -- [:device_id], &(dump[&1] === options[&1]))

  @doc "Loads a checked dump if its identity is the compilation's. Raises if the plugin refuses it."
  @spec load(t(), Compilation.t()) :: {:ok, Compilation.code()} | :stale
  def load(dump, compilation) do
    if dump.identity == Compilation.identity(compilation),
      do: {:ok, Compilation.load(compilation, dump.serialized)},
      else: :stale
  end

  defp checksum(dump), do: Digest.of(Map.delete(dump, :checksum))
end
