defmodule EXLA.Defn.Scope do
  @moduledoc false
  # A place in a function, given by the branches that lead there, innermost first.

  @typedoc "The id of a `cond`, the index of one of its clauses, and whether that clause holds."
  @type t :: [{clause :: {reference(), non_neg_integer()}, boolean()}]

  @doc "The innermost scope that holds both."
  @spec common(t(), t()) :: t()
  def common(same, same), do: same
  def common(a, b), do: elem(fork(a, b), 0)

  @doc """
  Adds `scope` to scopes of which at most one is ever entered in a run, and keeps it so.
  Both sides of one clause become the scope around them.
  """
  @spec add_exclusive([t()], t()) :: [t()]
  def add_exclusive(scopes, scope) do
    case Enum.split_with(scopes, &apart?(&1, scope)) do
      {apart, []} -> [scope | apart]
      {apart, others} -> add_exclusive(apart, Enum.reduce(others, scope, &common/2))
    end
  end

  defp apart?(a, b) do
    case fork(a, b) do
      {_shared, [_side], [_other_side]} -> false
      {_shared, [{clause, _} | _], [{clause, _} | _]} -> true
      _ -> false
    end
  end

  defp fork(a, b), do: fork(Enum.reverse(a), Enum.reverse(b), [])
  defp fork([step | a], [step | b], shared), do: fork(a, b, [step | shared])
  defp fork(a, b, shared), do: {shared, a, b}
end
