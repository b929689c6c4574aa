defmodule EXLA.Defn.Effects do
  @moduledoc false
  # Keeps effects in the order in which they were written. An effect is a
  # node that calls the host, or a loop or a block that holds such a node.
  #
  # An expression says only what needs what. But each node's id is a reference, made when the
  # node was, and the references that one scheduler makes grow. So tracing stays on one scheduler.

  alias EXLA.Defn.Nodes
  alias Nx.Tensor, as: T

  @doc "Calls a function that builds an expression."
  @spec trace((-> result)) :: result when result: term()
  def trace(fun) do
    # The first, because a process would wait for any other if that were taken offline.
    before = bind(1)

    try do
      fun.()
    after
      bind(before)
    end
  end

  # The VM has this flag, but its spec leaves it out, so Dialyzer must not see which one is set.
  defp bind(scheduler), do: Process.flag(String.to_existing_atom("scheduler"), scheduler)

  @doc "The effects, and the `cond`s that may hold some, in the order in which they were written."
  @spec as_written([T.t()], Nodes.sorted()) :: [T.t()]
  def as_written(effects, sorted) do
    latest = latest(effects, sorted)
    conds = for {%T{data: %{op: :cond, id: id}} = node, _} <- sorted, latest[id], do: node
    Enum.sort_by(effects ++ conds, & &1.data.id)
  end

  @doc "For each node that is or needs an effect, the id of the one that was written last."
  @spec latest([T.t()], Nodes.sorted()) :: %{reference() => reference()}
  def latest([], _sorted), do: %{}

  def latest(effects, sorted) do
    for {%T{data: %{id: id}}, uses} <- sorted,
        reduce: Map.new(effects, &{&1.data.id, &1.data.id}) do
      latest ->
        case Map.values(Map.take(latest, [id | for({node, _} <- uses, do: node.data.id)])) do
          [] -> latest
          ids -> Map.put(latest, id, Enum.max(ids))
        end
    end
  end
end
