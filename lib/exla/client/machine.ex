defmodule EXLA.Client.Machine do
  @moduledoc false
  # How much memory the machine has, or the container if that has less.

  # For a system that has none of the files below.
  @assumed 8 * 1024 ** 3

  # Each with the unit of its figure. A control group with no limit says "max", or a huge number.
  @sources [
    {"proc/meminfo", ~r/^MemTotal:\s*(\d+) kB/m, 1024},
    {"sys/fs/cgroup/memory.max", ~r/^(\d+)/, 1},
    {"sys/fs/cgroup/memory/memory.limit_in_bytes", ~r/^(\d+)/, 1}
  ]

  @doc "In bytes, as the files under `root` have it."
  @spec memory(Path.t()) :: non_neg_integer()
  def memory(root \\ "/") do
    figures =
      for {path, pattern, unit} <- @sources,
          {:ok, text} <- [File.read(Path.join(root, path))],
          [_line, digits] <- [Regex.run(pattern, text)],
          do: String.to_integer(digits) * unit

    Enum.min(figures, fn -> @assumed end)
  end
end
