defmodule EXLA.Executable.DiskCache do
  @moduledoc false
  # The compile cache on disk: a directory of cache files, each named by all that its code depends
  # on. It needs no lock, as files appear by rename and are checked when read. Whatever goes wrong
  # with it costs a compilation, and no more.

  require Logger

  alias EXLA.{Files, NIF, Settings, Telemetry}
  alias EXLA.Executable.{Compilation, Dump, DumpFile}

  @doc "Makes the table in which this VM notes what it has written and reported."
  @spec init() :: atom()
  def init, do: :ets.new(__MODULE__, [:public, :named_table])

  @doc "The directory, or `nil` if the cache is turned off."
  @spec directory() :: Path.t() | nil
  def directory do
    case Settings.get!(:disk_cache) do
      false -> nil
      true -> if root = Files.cache_root(), do: Path.join(root, "programs")
      path -> Path.expand(path)
    end
  end

  @doc """
  Creates the directory, and returns where the files go, or why it cannot be used. They are machine
  code, which the VM will run. So a directory that others can write to gets a private one inside it.
  """
  @spec prepare(Path.t()) :: {:ok, Path.t()} | {:error, String.t()}
  def prepare(directory) do
    with :shared <- private(directory),
         :shared <- private(Path.join(directory, "user-#{NIF.user_id()}")),
         do: {:error, "other users can write to it, and to its folder user-#{NIF.user_id()}"}
  end

  defp private(directory) do
    if stat(directory) == {:error, :enoent} and File.mkdir_p(Path.dirname(directory)) == :ok,
      do: Files.make_private(directory)

    case stat(directory) do
      {:ok, %{type: :directory} = stat} ->
        if Files.own?(stat), do: {:ok, directory}, else: :shared

      {:ok, _not_a_directory} ->
        {:error, "it is not a directory"}

      {:error, reason} ->
        {:error, "it cannot be created: #{:file.format_error(reason)}"}
    end
  end

  @doc "Loads the program's machine code, or else compiles and keeps it."
  @spec fetch(Compilation.t()) :: {:hit | :miss | :off, Compilation.code()}
  def fetch(compilation) do
    with directory when directory != nil <- directory(),
         false <- dumping?(compilation),
         {:ok, directory} <- directory |> prepare() |> report(directory) do
      path = Path.join(directory, Compilation.fingerprint(compilation) <> ".exla")

      with {:ok, contents} <- Files.read_own(path),
           {:ok, code} <- DumpFile.load(contents, compilation) do
        Telemetry.count(:disk, :hits)
        File.touch(path)
        {:hit, code}
      else
        _absent_or_damaged ->
          Telemetry.count(:disk, :misses)
          {ref, _results} = code = Compilation.compile(compilation)
          # A later VM may have the GPU to itself, and do better.
          unless NIF.executable_untuned?(ref), do: keep(path, code, compilation)
          {:miss, code}
      end
    else
      _off -> {:off, Compilation.compile(compilation)}
    end
  end

  # XLA writes its dumps only while it compiles.
  defp dumping?(%{client: client, options: options}) do
    client.plugin.flags =~ "--xla_dump" or
      Enum.any?(options.xla_options, &String.starts_with?(elem(&1, 0), "xla_dump"))
  end

  defp keep(path, {ref, _results}, compilation) do
    directory = Path.dirname(path)
    contents = DumpFile.encode(Dump.build(ref, compilation))
    size = IO.iodata_length(contents)
    limit = Settings.get!(:disk_cache_size)

    if size <= room(limit) do
      case Files.replace(path, contents) do
        :ok ->
          note_written(directory, size, limit)

        {:error, reason} ->
          report({:error, "it cannot be written: #{:file.format_error(reason)}"}, directory)
      end
    end
  rescue
    # Not every plugin can serialize.
    error in RuntimeError -> report({:error, error.message}, Path.dirname(path))
  end

  # Listing the directory is slow, so it is done on the first write and after each 1/16 of the limit.
  defp note_written(directory, size, limit) do
    key = {:written, directory, limit}
    step = limit - room(limit)

    if :ets.update_counter(__MODULE__, key, size, {key, step}) > step do
      :ets.insert(__MODULE__, {key, 0})
      prune(directory, room(limit))
    end
  end

  defp room(limit), do: limit - div(limit, 16)

  # A file that is too large by itself, as after the limit was lowered, takes no other with it.
  defp prune(directory, room) do
    for {_used, size, path} <- Enum.sort(files(directory), :desc), reduce: room do
      left ->
        if size > left, do: File.rm_rf(path)
        if size > room, do: left, else: left - size
    end
  end

  @doc "Staging folders are listed too, so those of a VM that was killed go in their turn."
  @spec files(Path.t()) :: [{used :: integer(), size :: non_neg_integer(), Path.t()}]
  def files(directory) do
    names = with {:ok, names} <- File.ls(directory), do: names, else: (_error -> [])

    for <<_digest::binary-64, ".exla", _::binary>> = name <- names,
        path = Path.join(directory, name),
        {:ok, %{mtime: used, size: size}} <- [stat(path)],
        do: {used, size, path}
  end

  defp stat(path) do
    with {:ok, info} <- :file.read_file_info(path, [:raw, time: :posix]),
         do: {:ok, File.Stat.from_record(info)}
  end

  defp report({:ok, _usable} = ok, _directory), do: ok

  defp report({:error, reason} = error, directory) do
    if :ets.insert_new(__MODULE__, {{:reported, directory}}),
      do: Logger.info("EXLA compiles without its disk cache #{directory}, because #{reason}")

    error
  end
end
