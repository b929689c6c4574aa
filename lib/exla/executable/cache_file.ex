defmodule EXLA.Executable.CacheFile do
  @moduledoc false
  # The `cache: path` option: one file, which the user has named, for one program.

  require Logger

  alias EXLA.{Client, Executable}
  alias EXLA.Executable.{Compilation, DumpFile}

  @doc "Loads the file if it holds this very program, and otherwise compiles it and writes the file."
  @spec compile(Path.t(), Client.t(), binary(), keyword(), debug? :: boolean()) :: Executable.t()
  def compile(path, client, source, opts, debug?) do
    case File.read(path) do
      {:ok, contents} ->
        if debug?, do: Logger.debug("EXLA disk cache found at #{path}")
        protect(path)
        load(contents, path, client, source, opts)

      {:error, _reason} ->
        if debug?, do: Logger.debug("EXLA disk cache not found at #{path}")
        nil
    end || tap(Executable.compile(client, source, [disk_cache: false] ++ opts), &write(path, &1))
  end

  @doc "Changes whenever the file does, as far as can be told without reading it."
  @spec stamp(Path.t()) :: term()
  def stamp(path) do
    with {:ok, info} <- :file.read_file_info(path, [:raw, time: :posix]) do
      Map.take(File.Stat.from_record(info), [:inode, :size, :mtime])
    end
  end

  defp protect(path) do
    with {:error, reason} <- EXLA.Files.protect(path) do
      Logger.warning(
        "EXLA loads machine code from #{path}, which other users can write to: " <>
          "its mode cannot be changed (#{:file.format_error(reason)})"
      )
    end
  end

  defp load(contents, path, client, source, opts) do
    compilation = Compilation.new!(client, source, opts)

    case DumpFile.load(contents, compilation) do
      {:ok, code} ->
        Executable.new(code, compilation)

      :stale ->
        nil

      {:error, reason} ->
        Logger.warning(
          "EXLA disk cache does not match configuration, so #{path} is replaced: #{reason}"
        )

        nil
    end
  end

  defp write(path, executable) do
    with :ok <- File.mkdir_p(Path.dirname(path)),
         :ok <- EXLA.Files.replace(path, DumpFile.encode(Executable.dump(executable))) do
      :ok
    else
      {:error, reason} ->
        Logger.warning(
          "EXLA could not write its disk cache #{path}: #{:file.format_error(reason)}"
        )
    end
  end
end
