defmodule EXLA.Files do
  @moduledoc false
  # Files that hold machine code, and so must be writable by their owner alone.

  import Bitwise

  @doc "Where EXLA keeps what it can make again, or `nil` if the user has no home."
  @spec cache_root() :: Path.t() | nil
  def cache_root do
    cond do
      root = setting("XLA_CACHE_DIR") -> Path.expand(root)
      root = setting("XDG_CACHE_HOME") -> Path.expand("exla", root)
      home = System.user_home() -> Path.join(home, ".cache/exla")
      true -> nil
    end
  end

  # An empty variable counts as unset, as it does for the build.
  defp setting(name), do: with("" <- System.get_env(name), do: nil)

  @doc "Makes a new directory that only its owner can enter."
  @spec make_private(Path.t()) :: :ok | {:error, File.posix()}
  def make_private(directory),
    do: with(:ok <- File.mkdir(directory), do: File.chmod(directory, 0o700))

  @doc "A name that no other process or VM will choose."
  @spec unique_name() :: String.t()
  def unique_name do
    {bytes, _state} = :rand.bytes_s(9, :rand.seed_s(:exsss))
    "#{System.pid()}-#{Base.url_encode64(bytes)}"
  end

  @doc """
  Writes a file that only its owner can read. It appears by rename, so that a reader sees the old
  file or the new one. Until then it is in a private folder, since it is made with the usual mode.
  """
  @spec replace(Path.t(), iodata()) :: :ok | {:error, File.posix()}
  def replace(path, contents) do
    folder = "#{path}.#{unique_name()}"
    staging = Path.join(folder, "file")

    with :ok <- make_private(folder) do
      try do
        with :ok <- File.write(staging, contents, [:raw, :exclusive]),
             :ok <- File.chmod(staging, 0o600),
             do: File.rename(staging, path)
      after
        File.rm_rf(folder)
      end
    end
  end

  @doc "Reads a file, unless another user could have written it."
  @spec read_own(Path.t()) :: {:ok, binary()} | {:error, term()}
  def read_own(path) do
    read = fn file ->
      with {:ok, info} <- :file.read_file_info(file, time: :posix),
           %{size: size} = stat = File.Stat.from_record(info),
           true <- own?(stat) || {:error, :eacces},
           do: :file.read(file, size)
    end

    case File.open(path, [:read, :raw], read) do
      {:ok, :eof} -> {:ok, ""}
      {:ok, outcome} -> outcome
      error -> error
    end
  end

  @doc "Whether only this process's user can write to it."
  @spec own?(File.Stat.t()) :: boolean()
  def own?(%File.Stat{uid: owner, mode: mode}),
    do: owner == EXLA.NIF.user_id() and (mode &&& 0o022) == 0

  @doc "Takes away the right of its group and of others to write to a file."
  @spec protect(Path.t()) :: :ok | {:error, File.posix()}
  def protect(path) do
    with {:ok, %{mode: mode}} <- File.stat(path) do
      if (mode &&& 0o022) == 0, do: :ok, else: File.chmod(path, mode &&& 0o755)
    end
  end
end
