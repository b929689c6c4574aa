defmodule EXLA.Executable.CallbackDepth do
  @moduledoc false
  # How many callbacks a process is inside, which decides the lanes that its runs may take.
  # The table has the depth of each process that serves callbacks. A task inherits it from there.

  @spec init() :: atom()
  def init, do: :ets.new(__MODULE__, [:public, :named_table, write_concurrency: true])

  @spec current() :: non_neg_integer()
  def current do
    Enum.find_value([self() | Process.get(:"$callers", [])], 0, fn process ->
      with [{^process, depth}] <- :ets.lookup(__MODULE__, process), do: depth, else: ([] -> nil)
    end)
  rescue
    # The application has stopped, which the run will report.
    ArgumentError -> 0
  end

  @spec put(pid(), pos_integer()) :: boolean()
  def put(server, depth), do: unless_stopped(fn -> :ets.insert(__MODULE__, {server, depth}) end)

  @spec forget(pid()) :: boolean()
  def forget(server), do: unless_stopped(fn -> :ets.delete(__MODULE__, server) end)

  defp unless_stopped(change) do
    change.()
  rescue
    ArgumentError -> false
  end
end
