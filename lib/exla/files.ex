defmodule EXLA.Files do
  @moduledoc false
  # Files that hold machine code, and so must be writable by their owner alone.

  import Bitwise

  @doc "A name that no other process or VM will choose."
  @spec unique_name() :: String.t()
  def unique_name do
    {bytes, _state} = :rand.bytes_s(9, :rand.seed_s(:exsss))
    "#{System.pid()}-#{Base.url_encode64(bytes)}"
  end

  @doc "Writes by rename, so that a reader sees the old file or the new one."
  @spec replace(Path.t(), iodata()) :: :ok | {:error, File.posix()}
  def replace(path, contents) do
    staging = "#{path}.#{unique_name()}"

    with :ok <- File.write(staging, contents, [:raw, :exclusive]),
         :ok <- protect(staging),
         :ok <- File.rename(staging, path) do
      :ok
    else
      error -> tap(error, fn _ -> File.rm(staging) end)
    end
  end

  @doc "Takes away the right of its group and of others to write to a file."
  @spec protect(Path.t()) :: :ok | {:error, File.posix()}
  def protect(path) do
    with {:ok, %{mode: mode}} <- File.stat(path) do
      if (mode &&& 0o022) == 0, do: :ok, else: File.chmod(path, mode &&& 0o755)
    end
  end
end
