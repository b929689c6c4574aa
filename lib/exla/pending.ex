defmodule EXLA.Pending do
  @moduledoc false
  # Waiting for a buffer that a client with `async: true` has returned early. It holds no scheduler.

  alias EXLA.Executable.CallbackDepth
  alias EXLA.NIF

  @doc "Returns the reference once its run is over, whether that has succeeded or not."
  @spec settled(reference()) :: reference()
  def settled(ref) do
    if NIF.buffer_pending?(ref) do
      tag = make_ref()
      NIF.buffer_watch(ref, tag, CallbackDepth.current() > 0)
      receive do: ({^tag, :settled} -> :ok)
    end

    ref
  end

  @doc "Raises unless the buffer has contents within the timeout."
  @spec await(reference(), timeout()) :: :ok
  def await(ref, :infinity), do: NIF.buffer_check(settled(ref))

  def await(ref, timeout) do
    if NIF.buffer_pending?(ref) do
      # Another process waits, so that no message comes to the caller after the timeout.
      {waiter, monitor} = spawn_monitor(fn -> watch(ref, timeout) end)
      receive do: ({:DOWN, ^monitor, :process, ^waiter, _reason} -> :ok)
      if NIF.buffer_pending?(ref), do: raise("the buffer was not ready within #{timeout} ms")
    end

    NIF.buffer_check(ref)
  end

  defp watch(ref, timeout) do
    tag = make_ref()
    NIF.buffer_watch(ref, tag, false)
    receive do: ({^tag, :settled} -> :ok), after: (timeout -> :ok)
  end
end
