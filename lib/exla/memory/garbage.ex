defmodule EXLA.Memory.Garbage do
  @moduledoc false
  # Collects the garbage of every process that can be collected now. One that is in a dirty NIF, as
  # in a read from a pipe, cannot be until that returns, so nobody waits for it.

  # In milliseconds: after this long without an answer, those that are left are looked at.
  @silence 2
  # A process may also be waiting for a dirty scheduler, which looks like waiting for any other.
  @patience 500

  @spec collect_all() :: :ok
  def collect_all do
    :erlang.garbage_collect()
    others = Process.list() -- [self()]
    # The late answers go to a process of their own.
    {_pid, monitor} = spawn_monitor(fn -> others |> Map.new(&request/1) |> await(now()) end)
    receive do: ({:DOWN, ^monitor, _, _, _} -> :ok)
  end

  defp request(pid), do: {pid, :erlang.garbage_collect(pid, async: pid)}

  defp await(pending, _last_answer) when pending == %{}, do: :ok

  defp await(pending, last_answer) do
    receive do
      {:garbage_collect, pid, _done?} -> await(Map.delete(pending, pid), now())
    after
      @silence ->
        patient? = now() - last_answer < @patience
        await(Map.filter(pending, fn {pid, _} -> will_answer?(pid, patient?) end), last_answer)
    end
  end

  # On a normal scheduler, a process is collected as soon as it is next scheduled.
  defp will_answer?(pid, patient?) do
    case Process.info(pid, :status) do
      {:status, :garbage_collecting} -> true
      {:status, :running} -> false
      _queued_or_gone -> patient?
    end
  end

  defp now, do: System.monotonic_time(:millisecond)
end
