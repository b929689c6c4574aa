defmodule Mix.Exla.Archive do
  @moduledoc false
  # What `bin/package` makes and `mix compile` takes. The names are those of `rustler_precompiled`.

  @root Path.expand("../..", __DIR__)

  # The oldest interface of the VM's that the NIF uses. Later ones load it too.
  @nif_version "2.15"

  @spec name(String.t(), String.t()) :: String.t()
  def name(version, target), do: "libexla-v#{version}-nif-#{@nif_version}-#{target}.so.tar.gz"

  @doc "The file that holds the checksum of each archive, as a map."
  @spec checksums_name() :: String.t()
  def checksums_name, do: "checksum-Elixir.EXLA.NIF.exs"

  @doc "It may have been downloaded, so it is read and never run."
  @spec checksums(Path.t()) :: %{String.t() => String.t()}
  def checksums(path) do
    entries = Regex.scan(~r/"([^"\s]+)"\s*=>\s*"sha256:([[:xdigit:]]{64})"/, File.read!(path))
    Map.new(entries, fn [_entry, name, checksum] -> {name, String.downcase(checksum)} end)
  end

  @spec checksum(Path.t()) :: String.t()
  def checksum(path) do
    Mix.ensure_application!(:crypto)

    path
    |> File.stream!(1024 * 1024)
    |> Enum.reduce(:crypto.hash_init(:sha256), &:crypto.hash_update(&2, &1))
    |> :crypto.hash_final()
    |> Base.encode16(case: :lower)
  end

  @doc """
  Tells this Rust from that of another commit with the same version, whose NIF would not
  fit this Elixir. An archive has it in the file `SOURCES`.
  """
  @spec sources() :: String.t()
  def sources do
    files = [~c"Cargo.lock" | :filelib.wildcard(~c"native/**/*.rs", String.to_charlist(@root))]

    for(
      file <- Enum.sort(files),
      not ("#{file}" =~ ~r/tests|fuzz/),
      do: String.replace(File.read!(Path.join(@root, file)), "\r", "")
    )
    |> :erlang.md5()
    |> Base.encode16(case: :lower)
  end
end
