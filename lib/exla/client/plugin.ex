defmodule EXLA.Client.Plugin do
  @moduledoc false
  # A client's plugin as it was loaded. A plugin is loaded once, so later changes
  # to the environment, the configuration or its file do not reach it.

  alias EXLA.Client.{Cuda, Machine}
  alias EXLA.NIF

  @enforce_keys [:cpu?, :api_version, :flags, :identity]
  defstruct @enforce_keys ++ [gpu?: false, xla_options: [], models: nil]

  @typedoc """
  `:identity` is a digest of all that machine code depends on, apart from its program
  and options: the plugin, its flags, NVIDIA's libraries, the kinds of device, the processor and the
  number of threads. `:xla_options` are those that every program needs with it. `:models` has the
  kind of each device, if they are not all alike.
  """
  @type t :: %__MODULE__{
          cpu?: boolean(),
          gpu?: boolean(),
          api_version: {non_neg_integer(), non_neg_integer()},
          flags: String.t(),
          identity: binary(),
          xla_options: NIF.pairs(),
          models: tuple() | nil
        }

  @sample 64 * 1024

  @doc "Describes the plugin of a client that has just been created from `path`."
  @spec describe(reference(), Path.t(), platform :: atom()) :: t()
  def describe(client, path, platform) do
    {cpu?, flags} = NIF.client_plugin(client)
    models = Enum.map(NIF.client_devices(client), & &1.kind)
    kinds = Enum.uniq(models)
    libraries = if platform == :cuda, do: Cuda.library_versions(path), else: []
    versions = Enum.sort(NIF.client_versions(client)) ++ libraries
    {_key, [major, minor]} = List.keyfind!(versions, "api_version", 0)
    hardware = {kinds, Machine.processor(), cpu? && NIF.client_threads(client)}
    identity = digest({versions, first_sample(path), flags, hardware})

    %__MODULE__{
      cpu?: cpu?,
      gpu?: platform in [:cuda, :rocm],
      models: if(length(kinds) > 1, do: List.to_tuple(models)),
      api_version: {major, minor},
      flags: flags,
      identity: identity,
      xla_options: Cuda.xla_options(path, flags)
    }
  end

  @doc "What tells apart the devices that need machine code of their own. -1 stands for all."
  @spec model(t(), integer()) :: String.t() | nil
  def model(%__MODULE__{models: nil}, _device_id), do: nil
  def model(%__MODULE__{models: models}, device_id), do: elem(models, max(device_id, 0))

  @doc "The CUDA plugin at `path`, as far as is known without loading it."
  @spec unloaded(Path.t(), String.t()) :: t()
  def unloaded(path, flags) do
    %__MODULE__{
      cpu?: false,
      gpu?: true,
      api_version: {0, 0},
      flags: flags,
      identity: "",
      xla_options: Cuda.xla_options(path, flags)
    }
  end

  defp digest(term), do: :erlang.md5(:erlang.term_to_binary(term, [:deterministic]))

  # The loader answers a path with the library that it has, even if the file is another by now.
  defp first_sample(path) do
    with nil <- :persistent_term.get({__MODULE__, path}, nil),
         do: tap(digest(sample(path)), &:persistent_term.put({__MODULE__, path}, &1))
  end

  # Hashing 259 MB would cost more than most compilations. The two ends of a library
  # hold its headers and section table, which differ from build to build.
  defp sample(plugin) do
    size = File.stat!(plugin).size
    ends = [{0, @sample}, {max(size - @sample, 0), @sample}]
    {size, File.open!(plugin, [:read, :raw, :binary], &:file.pread(&1, ends))}
  end
end
