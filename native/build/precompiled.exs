defmodule Mix.Exla.Precompiled do
  @moduledoc false
  # Installs from an archive, by way of the download cache.

  alias Mix.Exla.{Archive, Download, Files}

  @root Path.expand("../..", __DIR__)

  # A release sets this to where its archives are published.
  @published nil

  @remedy "To build from source instead, set EXLA_BUILD=1"

  @doc """
  Returns whether `priv` has changed, unless there is no archive or none is wanted.
  What has been installed stays for as long as it fits, so that the location is needed only once.
  """
  @spec install(Path.t(), String.t(), String.t(), %{String.t() => String.t()}) ::
          boolean() | :from_source
  def install(priv, target, version, env) do
    {name, record} = {Archive.name(version, target), Path.join(priv, "PRECOMPILED")}
    stamp = fn -> "#{name} #{Archive.sources()}" end

    cond do
      forced?(env) ->
        from_source(record)

      File.exists?(record) and File.read!(record) == stamp.() and complete?(priv) ->
        false

      entry = entry(name, env) ->
        Files.install(Map.new(Files.names(), &{&1, Path.join(entry, &1)}), priv)
        File.rm_rf!(Path.join(priv, "licenses"))
        File.cp_r!(Path.join(entry, "licenses"), Path.join(priv, "licenses"))
        File.write!(record, stamp.())
        true

      true ->
        from_source(record)
    end
  rescue
    error in [File.Error, File.CopyError] ->
      Mix.raise("could not install EXLA: #{Exception.message(error)}")
  end

  defp from_source(record), do: tap(:from_source, fn _ -> File.rm(record) end)

  defp complete?(directory),
    do: Enum.all?(Files.names(), &File.regular?(Path.join(directory, &1)))

  defp forced?(env) do
    Enum.any?(~w(EXLA_BUILD RUSTLER_PRECOMPILED_FORCE_BUILD_ALL), &(env[&1] in ~w(1 true))) or
      env["EXLA_HOST_PLUGIN"] not in [nil, ""] or
      Application.get_env(:rustler_precompiled, :force_build_all) == true or
      Application.get_env(:rustler_precompiled, :force_build, [])[:exla] == true
  end

  defp entry(name, env) do
    locations = [
      env["EXLA_PRECOMPILED_URL"],
      Application.get_env(:exla, :precompiled_url),
      @published
    ]

    with base when base != nil <- Enum.find(locations, &(&1 not in [nil, ""])),
         checksum when checksum != nil <- expected_checksum(base, name, env) do
      entry = Path.join(Files.cache!(env), "precompiled-#{binary_part(checksum, 0, 16)}")

      unless complete?(entry) do
        File.rm_rf!(entry)
        Files.build!(entry, &unpack!(at(base, name), checksum, &1, env))
      end

      Files.protect!(entry)

      if File.read(Path.join(entry, "SOURCES")) != {:ok, Archive.sources()},
        do: Mix.raise("#{name} was built from another commit of EXLA than this one. #{@remedy}")

      entry
    end
  end

  # Mix is in our own directory by now, so a relative path is taken from where it was started.
  defp at(base, name) do
    base = if base =~ "://", do: base, else: Path.expand(base, System.get_env("PWD", "."))
    "#{String.trim_trailing(base, "/")}/#{name}"
  end

  # The checksums that come with the package vouch for an archive. Those beside it only show damage.
  defp expected_checksum(base, name, env) do
    own = Path.join(@root, Archive.checksums_name())

    checksum =
      if(File.exists?(own), do: Archive.checksums(own), else: fetch_checksums(base, env))[name]

    unless checksum, do: Mix.shell().info("There is no #{name}, so EXLA is built from source")
    checksum
  end

  defp fetch_checksums(base, env) do
    copy =
      Path.join(
        Files.cache!(env),
        "checksums.#{System.pid()}-#{System.unique_integer([:positive])}"
      )

    try do
      Download.to_file!(at(base, Archive.checksums_name()), copy, env)

      with empty when empty == %{} <- Archive.checksums(copy),
           do:
             Mix.raise(
               "what was fetched as #{Archive.checksums_name()} holds no checksum. #{@remedy}"
             )
    after
      File.rm(copy)
    end
  end

  defp unpack!(location, checksum, directory, env) do
    {name, archive} = {Path.basename(location), Path.join(directory, "archive")}
    Download.to_file!(location, archive, env)

    with found when found != checksum <- Archive.checksum(archive),
         do:
           Mix.raise(
             "#{name} has the checksum #{found}, where #{checksum} is expected. #{@remedy}"
           )

    with {:error, reason} <- :erl_tar.extract(archive, [:compressed, cwd: directory]),
         do:
           Mix.raise(
             "could not unpack #{name} into #{directory}: #{:erl_tar.format_error(reason)}"
           )

    File.rm!(archive)
    unless complete?(directory), do: Mix.raise("#{name} is not an archive of EXLA. #{@remedy}")
  end
end
