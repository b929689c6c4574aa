defmodule EXLA.Client.Identity do
  @moduledoc false
  # A digest of what a serialized executable depends on: the plugin, its flags, the
  # kinds of device and the processor. Machine code loads only where it is the same.

  alias EXLA.{Client, Digest, NIF}

  @sample 64 * 1024

  @spec of(Client.t(), Path.t()) :: String.t()
  def of(%Client{ref: ref} = client, plugin) do
    kinds = client |> Client.devices() |> Enum.map(& &1.kind) |> Enum.uniq()
    versions = Enum.sort(NIF.client_versions(ref))
    facts = {versions, sample(plugin), System.get_env("XLA_FLAGS", ""), kinds, processor()}
    Base.encode16(Digest.of(facts), case: :lower)
  end

  # Hashing 259 MB would cost more than most compilations. The two ends of a library
  # hold its headers and section table, which differ from build to build.
  defp sample(plugin) do
    size = File.stat!(plugin).size
    ends = [{0, @sample}, {max(size - @sample, 0), @sample}]
    {size, File.open!(plugin, [:read, :raw, :binary], &:file.pread(&1, ends))}
  end

  # Where the processor's features are unknown, only the same machine counts as the same.
  defp processor do
    case File.read("/proc/cpuinfo") do
      {:ok, info} ->
        ~r/^(?:model name|model|cpu family|flags|Features|CPU implementer|CPU part)\s*:.*$/m
        |> Regex.scan(info)
        |> Enum.uniq()

      {:error, _reason} ->
        {:erlang.system_info(:system_architecture), :inet.gethostname()}
    end
  end
end
