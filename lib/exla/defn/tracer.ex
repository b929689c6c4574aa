defmodule EXLA.Defn.Tracer do
  @moduledoc false
  # Gets hold of what Nx gives a compiler, without compiling anything.

  @doc """
  Returns what `use` makes of the key, the variables, the tracing function and the options.
  Among those, `:arguments` has a function for each tensor.
  """
  @spec with_trace(function(), [term()], keyword(), (term(), [term()], function(), keyword() ->
                                                       result)) :: result
        when result: term()
  def with_trace(fun, args, opts, use) do
    Nx.Defn.jit_apply(
      fun,
      args,
      Keyword.merge(opts, compiler: __MODULE__, on_conflict: :force, use: use)
    )
  end

  @spec __jit__(term(), [term()], function(), term(), keyword()) :: [term()]
  def __jit__(key, vars, trace, [arguments], opts),
    do: [opts[:use].(key, vars, trace, [{:arguments, arguments} | opts])]
end
