defmodule EXLA.NIF.Library do
  @moduledoc false
  # Makes the module `:exla_nif`, which the native library is loaded into.
  #
  # Rustler cannot load a library into a module that has been reloaded, and IEx reloads every module
  # that it recompiles. This one has no file, so nothing ever reloads it, and buffers stay valid.

  @doc "The module's code: a stub for each NIF, and `load_nif/2`, which only the module may call."
  @spec compile([{atom(), arity()}]) :: binary()
  def compile(nifs) do
    arguments = [{:var, 0, :Path}, {:var, 0, :Info}]
    load_nif = function(:load_nif, arguments, call(:load_nif, arguments))
    forms = [{:attribute, 0, :module, :exla_nif}, load_nif | Enum.map(nifs, &stub/1)]
    {:ok, :exla_nif, beam} = :compile.forms(forms, [:export_all])
    beam
  end

  defp stub({name, arity}),
    do:
      function(
        name,
        List.duplicate({:var, 0, :_}, arity),
        call(:nif_error, [{:atom, 0, :unloaded}])
      )

  defp function(name, arguments, body),
    do: {:function, 0, name, length(arguments), [{:clause, 0, arguments, [], [body]}]}

  defp call(name, arguments),
    do: {:call, 0, {:remote, 0, {:atom, 0, :erlang}, {:atom, 0, name}}, arguments}
end
