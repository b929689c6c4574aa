defmodule EXLA.Defn.CallbackErrors do
  @moduledoc false
  # A callback fails in another process, and the run then fails with a `RuntimeError` that
  # only describes that. This brings the failure itself to the caller.

  @doc "Calls `run` with the callbacks, and raises, throws or exits as one of them has."
  @spec passing_on([{String.t(), function()}], ([{String.t(), function()}] -> result)) :: result
        when result: term()
  def passing_on(callbacks, run) do
    caller = Process.alias()

    try do
      run.(for {name, fun} <- callbacks, do: {name, &report(fun, &1, caller)})
    rescue
      described in RuntimeError ->
        receive do
          {^caller, kind, reason, stacktrace} -> :erlang.raise(kind, reason, stacktrace)
        after
          0 -> reraise described, __STACKTRACE__
        end
    after
      Process.unalias(caller)
      flush(caller)
    end
  end

  defp report(fun, operands, caller) do
    fun.(operands)
  catch
    kind, reason ->
      send(caller, {caller, kind, reason, __STACKTRACE__})
      :erlang.raise(kind, reason, __STACKTRACE__)
  end

  defp flush(caller) do
    receive do
      {^caller, _kind, _reason, _stacktrace} -> flush(caller)
    after
      0 -> :ok
    end
  end
end
