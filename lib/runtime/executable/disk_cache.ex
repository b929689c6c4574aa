defmodule EXLA.Executable.DiskCache do
  @moduledoc false
  # One executable in one file: a line that names the format, then a dump as an Erlang term.

  require Logger

  alias EXLA.{Client, Executable}
  alias EXLA.Executable.{Dump, Options}

  @header "EXLA executable 1\n"

  @doc "Loads the file if it holds this very program, and otherwise compiles it and writes the file."
  @spec compile(Path.t(), Client.t(), binary(), keyword(), debug? :: boolean()) :: Executable.t()
  def compile(path, client, source, opts, debug?) do
    case File.read(path) do
      {:ok, contents} ->
        if debug?, do: Logger.debug("EXLA disk cache found at #{path}")
        load(contents, path, client, source, opts)

      {:error, _reason} ->
        if debug?, do: Logger.debug("EXLA disk cache not found at #{path}")
        nil
    end || tap(Executable.compile(client, source, opts), &write(path, &1))
  end

  @doc "Changes whenever the file does, as far as can be told without reading it."
  @spec stamp(Path.t()) :: term()
  def stamp(path) do
    with {:ok, info} <- :file.read_file_info(path, [:raw, time: :posix]) do
      Map.take(File.Stat.from_record(info), [:inode, :size, :mtime])
    end
  end

  defp load(contents, path, client, source, opts) do
    dump = Dump.check!(decode!(contents))
    options = Options.check!(client, opts)

    if Options.program(dump.source, Dump.compile_options(dump)) !=
         Options.program(source, options) do
      raise ArgumentError, "it holds another program"
    end

    # Machine code for another plugin or processor is compiled afresh, and worth keeping.
    executable = Executable.load(client, Dump.seal(%{dump | device_id: options[:device_id]}))
    if dump.identity != Client.identity(client), do: write(path, executable)
    executable
  rescue
    error in [ArgumentError, RuntimeError] ->
      Logger.warning(
        "EXLA disk cache does not match configuration, so #{path} is replaced: #{error.message}"
      )

      nil
  end

  defp decode!(@header <> term) do
    # `:safe` refuses atoms that do not exist yet, and the dump's own come with its module.
    Code.ensure_loaded!(Dump)
    :erlang.binary_to_term(term, [:safe])
  rescue
    ArgumentError -> raise ArgumentError, "it is damaged"
  end

  defp decode!(_contents), do: raise(ArgumentError, "it is not a cache file of this EXLA")

  # By rename, so that a reader sees the old file or the new one, and never a part.
  defp write(path, executable) do
    staging = "#{path}.#{Base.url_encode64(:crypto.strong_rand_bytes(9))}"
    contents = [@header, :erlang.term_to_binary(Executable.dump(executable))]

    with :ok <- File.mkdir_p(Path.dirname(path)),
         :ok <- File.write(staging, contents),
         :ok <- File.rename(staging, path) do
      :ok
    else
      {:error, reason} ->
        File.rm(staging)

        Logger.warning(
          "EXLA could not write its disk cache #{path}: #{:file.format_error(reason)}"
        )
    end
  end
end
