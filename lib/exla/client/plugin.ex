defmodule EXLA.Client.Plugin do
  @moduledoc false
  # A client's plugin as it was loaded. A plugin is loaded once, so later changes
  # to the environment, the configuration or its file do not reach it.

  alias EXLA.Client.{Cuda, Machine}
  alias EXLA.NIF

  @enforce_keys [:cpu?, :api_version, :flags, :identity]
  defstruct @enforce_keys ++ [gpu?: false, xla_options: []]

  @typedoc """
  `:identity` is a digest of all that machine code depends on, apart from its program
  and options: the plugin, its flags, the kinds of device, the processor and the number of threads.
  `:xla_options` are those that every program needs with it.
  """
  @type t :: %__MODULE__{
          cpu?: boolean(),
          gpu?: boolean(),
          api_version: {non_neg_integer(), non_neg_integer()},
          flags: String.t(),
          identity: binary(),
          xla_options: NIF.pairs()
        }

  @sample 64 * 1024

  @doc "Describes the plugin of a client that has just been created from `path`."
  @spec describe(reference(), Path.t(), gpu? :: boolean()) :: t()
  def describe(client, path, gpu?) do
    {cpu?, flags} = NIF.client_plugin(client)
    kinds = client |> NIF.client_devices() |> Enum.map(& &1.kind) |> Enum.uniq()
    versions = Enum.sort(NIF.client_versions(client))
    {_key, [major, minor]} = List.keyfind!(versions, "api_version", 0)
    hardware = {kinds, Machine.processor(), cpu? && NIF.client_threads(client)}
    identity = digest({versions, first_sample(path), flags, hardware})

    %__MODULE__{
      cpu?: cpu?,
      gpu?: gpu?,
      api_version: {major, minor},
      flags: flags,
      identity: identity,
      xla_options: Cuda.xla_options(path, flags)
    }
  end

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
