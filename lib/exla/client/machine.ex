defmodule EXLA.Client.Machine do
  @moduledoc false
  # All that is read from Linux's own files. Each function does without them elsewhere.

  # For a system that has none of the files below.
  @assumed 8 * 1024 ** 3

  # Each with the unit of its figure. A control group with no limit says "max", or a huge number.
  @sources [
    {"proc/meminfo", ~r/^MemTotal:\s*(\d+) kB/m, 1024},
    {"sys/fs/cgroup/memory.max", ~r/^(\d+)/, 1},
    {"sys/fs/cgroup/memory/memory.limit_in_bytes", ~r/^(\d+)/, 1}
  ]

  @doc "The bytes that the machine has, or the container if that has less, by the files under `root`."
  @spec memory(Path.t()) :: non_neg_integer()
  def memory(root \\ "/") do
    figures =
      for {path, pattern, unit} <- @sources,
          {:ok, text} <- [File.read(Path.join(root, path))],
          [_line, digits] <- [Regex.run(pattern, text)],
          do: String.to_integer(digits) * unit

    Enum.min(figures, fn -> @assumed end)
  end

  @spec tpu?() :: boolean()
  def tpu?, do: Path.wildcard("/dev/{accel,vfio/}{0,1,2,3,4,5,6,7,8,9}*") != []

  @doc "Where the processor's features are unknown, only the same machine counts as the same."
  @spec processor() :: term()
  def processor do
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
