defmodule EXLA.Defn.Closure do
  @moduledoc false
  # A closure may hold an expression, as those of `Nx.Defn.Graph` do. Hashing or copying one visits
  # a shared node once for every path to it, which can take a scheduler forever.

  @terms_to_inspect 10_000

  @doc "Whether it is a function that captures nothing."
  @spec bare?(term()) :: boolean()
  def bare?(term), do: is_function(term) and :erlang.fun_info(term, :env) == {:env, []}

  @doc "What tells `&Module.function/1` from itself once the module is recompiled. A closure differs anyway."
  @spec version(term()) :: binary() | nil
  def version(term) do
    if is_function(term) and :erlang.fun_info(term, :type) == {:type, :external},
      do: elem(:erlang.fun_info(term, :module), 1).module_info(:md5)
  end

  @doc "Whether a term is fit for a key of the cache: it is small, or shows no expression."
  @spec cacheable?(term()) :: boolean()
  def cacheable?(term), do: walk([term], @terms_to_inspect, false)

  defp walk([], _budget, _expression?), do: true
  defp walk(_pending, 0, expression?), do: not expression?

  defp walk([term | pending], budget, expression?) do
    walk(push(term, pending), budget - 1, expression? or is_struct(term, Nx.Defn.Expr))
  end

  defp push([head | tail], pending), do: [head, tail | pending]
  defp push(tuple, pending) when is_tuple(tuple), do: [Tuple.to_list(tuple) | pending]
  defp push(map, pending) when is_map(map), do: [Map.values(map) | pending]
  defp push(fun, pending) when is_function(fun), do: [elem(Function.info(fun, :env), 1) | pending]
  defp push(_leaf, pending), do: pending
end
