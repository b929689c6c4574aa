defmodule EXLA.Remote do
  @moduledoc false
  # Calls on the node that holds a buffer or an executable.

  @doc "Returns what `module.function(subject)` does there. The `noun` is for errors."
  @spec call(%{:ref => reference(), optional(atom()) => term()}, module(), atom(), String.t()) ::
          term()
  def call(%{ref: ref} = subject, module, function, noun) do
    :erpc.call(node(ref), module, function, [subject])
  catch
    :error, {:exception, %module{message: message}, _stacktrace}
    when module in [ArgumentError, RuntimeError] ->
      raise module, "on the node #{inspect(node(ref))}: #{message}"

    :error, {:erpc, :noconnection} ->
      raise "the node #{inspect(node(ref))}, which holds the #{noun}, is down or cannot be reached"
  end
end
