defmodule EXLA.UnknownCallbacks do
  @moduledoc false
  # A later Nx may ask for more of a backend or a compiler. With `@before_compile`, each required
  # callback that the module lacks raises an error that names it. An optional one stays
  # undefined, so that Nx uses its default.

  @spec __before_compile__(Macro.Env.t()) :: Macro.t()
  defmacro __before_compile__(%{module: module}) do
    for behaviour <- Module.get_attribute(module, :behaviour),
        {name, arity} <-
          behaviour.behaviour_info(:callbacks) -- behaviour.behaviour_info(:optional_callbacks),
        not Module.defines?(module, {name, arity}) do
      message =
        "this version of EXLA does not know #{Exception.format_mfa(behaviour, name, arity)}. " <>
          "Update EXLA, or use another backend or compiler for it"

      quote do
        @impl true
        def unquote(name)(unquote_splicing(List.duplicate(quote(do: _), arity))),
          do: raise(ArgumentError, unquote(message))
      end
    end
  end
end
