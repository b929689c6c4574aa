defmodule EXLA.Passes.Simplify.Truths do
  @moduledoc false
  # Nx has no booleans. It makes a byte of each comparison, and compares that with zero to choose by
  # it. Without the detour, the passes see what a loop counts and what a `select` asks.

  use EXLA.Pass, operations: [:compare]

  alias EXLA.{Graph, Pass}
  alias EXLA.StableHLO.Value

  @impl true
  def rewrite(%{operands: [x, zero], attributes: [comparison_direction: :ne]}, graph),
    do: Graph.zeros?(graph, zero) && truth(x, graph)

  def rewrite(_other, _graph), do: nil

  defp truth(x, graph) do
    case Graph.producer(graph, x) do
      %{name: :convert, operands: [%{typespec: %{type: {:pred, 8}}} = truth]} ->
        truth

      %{name: name, operands: [source]} = move when name in [:broadcast_in_dim, :reshape] ->
        if truth = truth(source, graph) do
          typespec = %{truth.typespec | shape: Value.shape(x)}
          hd(Pass.again(move, operands: [truth], typespecs: [typespec]))
        end

      _other ->
        nil
    end
  end
end
