defmodule Mix.Exla.Files do
  @moduledoc false
  # Putting files where a VM will load them.

  import Bitwise

  @typedoc "The name that each file is installed under, and where it is now."
  @type set :: %{String.t() => Path.t()}

  @plugin "host_plugin.so"

  @doc "The VM wants `.so` for a NIF on every system, and the plugin is named to match."
  @spec names() :: [String.t()]
  def names, do: ["libexla.so", "exla_compiler", "exla_install", @plugin]

  @doc """
  Installs those that differ, and returns whether there were any. All are copied before the first
  takes its place, and that is by rename: writing over a library crashes every VM that has it loaded.
  """
  @spec install(set(), Path.t()) :: boolean()
  def install(files, directory) do
    stale =
      for {name, source} <- files,
          target = Path.join(directory, name),
          stamp(target) != stamp(source),
          do: {source, "#{target}.#{System.pid()}", target}

    try do
      for {source, staging, target} <- stale, do: stage!(source, staging, Path.basename(target))
      for {_source, staging, target} <- stale, do: File.rename!(staging, target)
      stale != []
    rescue
      error in File.CopyError -> Mix.raise("could not install EXLA: #{Exception.message(error)}")
    after
      for {_source, staging, _target} <- stale, do: File.rm(staging)
    end
  end

  defp stage!(source, staging, name) do
    File.rm(staging)
    if name == @plugin, do: link_or_copy!(source, staging), else: File.cp!(source, staging)
    if stamp(staging) != stamp(source), do: File.touch!(staging, elem(stamp(source), 1))
    protect!(staging)
  end

  defp stamp(path) do
    with {:ok, stat} <- File.stat(path, time: :posix), do: {stat.size, stat.mtime}
  end

  @doc """
  A plugin has hundreds of megabytes, and each environment has its own priv. One that
  others can write to is copied, since its mode is its owner's to choose.
  """
  @spec link_or_copy!(Path.t(), Path.t()) :: :ok
  def link_or_copy!(source, target) do
    with {:ok, %{type: :regular, mode: mode}} when (mode &&& 0o022) == 0 <- File.lstat(source),
         :ok <- File.ln(source, target) do
      :ok
    else
      _symlink_or_other_filesystem -> File.cp!(source, target)
    end
  end

  @doc "Takes away the right of the group and of others to write to a file, or to anything in a directory."
  @spec protect!(Path.t()) :: :ok
  def protect!(path) do
    with {:ok, %{type: type, mode: mode}} when type != :symlink <- File.lstat(path) do
      if (mode &&& 0o022) != 0, do: File.chmod!(path, mode &&& 0o755)
      if type == :directory, do: Enum.each(File.ls!(path), &protect!(Path.join(path, &1)))
    end

    :ok
  end

  @doc "Has `fill` make a directory that appears whole or not at all. Of builds that race, the first is kept."
  @spec build!(Path.t(), (Path.t() -> term())) :: :ok
  def build!(directory, fill) do
    staging = "#{directory}.#{System.pid()}-#{System.unique_integer([:positive])}"

    try do
      File.mkdir_p!(staging)
      protect!(staging)
      fill.(staging)
      protect!(staging)

      if File.rename(staging, directory) == :ok or File.dir?(directory),
        do: :ok,
        else: File.rename!(staging, directory)
    after
      File.rm_rf(staging)
    end
  end

  @doc "The download cache, as `cache.rs` finds it."
  @spec cache!(%{String.t() => String.t()}) :: Path.t()
  def cache!(env) do
    root =
      cond do
        env["XLA_CACHE_DIR"] not in [nil, ""] -> Path.expand(env["XLA_CACHE_DIR"])
        env["XDG_CACHE_HOME"] not in [nil, ""] -> Path.expand("exla", env["XDG_CACHE_HOME"])
        home = System.user_home() -> Path.join(home, ".cache/exla")
        true -> Mix.raise("there is no home directory to keep XLA in: set XLA_CACHE_DIR")
      end

    with false <- File.dir?(root), :ok <- File.mkdir_p(root) do
      protect!(root)
    else
      true ->
        :ok

      {:error, reason} ->
        Mix.raise(
          "cannot write to #{root} (#{:file.format_error(reason)}): set XLA_CACHE_DIR to another directory"
        )
    end

    root
  end
end
