defmodule EXLA.Defn.CallbackErrors do
  @moduledoc false
  # A callback fails in another process, and the run then fails with a `RuntimeError` that
  # only describes that. This brings the failure itself to the caller.

  @type mode :: :wrap | :reraise

  @doc "The option's value, or without one that of the configuration."
  @spec mode!(term()) :: mode()
  def mode!(option) do
    with other when other not in [:wrap, :reraise] <-
           option || Application.get_env(:exla, :callback_errors, :wrap) do
      raise ArgumentError,
            "expected :callback_errors to be :wrap or :reraise, got: #{inspect(other)}"
    end
  end

  @doc "Calls `run` with the callbacks, and raises what one of them has, if `mode` lets that through."
  @spec passing_on(mode(), [{String.t(), function()}], ([{String.t(), function()}] -> result)) ::
          result
        when result: term()
  def passing_on(mode, callbacks, run) do
    caller = Process.alias()

    try do
      run.(for {name, fun} <- callbacks, do: {name, &report(fun, &1, mode, caller)})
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

  defp report(fun, operands, mode, caller) do
    fun.(operands)
  catch
    kind, reason ->
      if mode == :reraise or (kind == :error and is_struct(reason, RuntimeError)),
        do: send(caller, {caller, kind, reason, __STACKTRACE__})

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
