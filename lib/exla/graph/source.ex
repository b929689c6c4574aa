defmodule EXLA.Graph.Source do
  @moduledoc false
  # The operation of Nx that an operation of a graph stands for. Only a profile asks for it.

  alias EXLA.{Graph, Operations, Typespec}
  alias EXLA.Graph.{Operation, Work}
  alias EXLA.StableHLO.Value

  @type t :: %{
          name: atom(),
          operands: [Typespec.t()],
          results: [Typespec.t()],
          layer: String.t() | nil
        }

  # What an element costs, roughly. A move that is fused with anything costs nothing.
  @weights for {trait, weight} <- [moves: 0, inexact: 3, costly: 4],
               name <- Operations.with_trait(trait),
               into: %{constant: 0, convert: 0},
               do: {name, weight}

  @doc "That of the one among these operations that takes the most time."
  @spec heaviest([Operation.t()], Graph.t()) :: t() | nil
  def heaviest(operations, graph) do
    case Enum.filter(operations, & &1.source) do
      [] -> nil
      known -> of(Enum.max_by(known, &cost(&1, graph)))
    end
  end

  @doc "That of one operation. What a pass has made of a loop stands for itself."
  @spec of(Operation.t()) :: t() | nil
  def of(%{source: %{name: :while} = source, name: name} = operation) when name != :while do
    name = Map.get(%{dot_general: :dot, custom_call: :while}, name, name)
    typespecs = &Enum.map(&1, fn value -> value.typespec end)

    %{
      source
      | name: name,
        operands: typespecs.(operation.operands),
        results: typespecs.(operation.results)
    }
  end

  def of(operation), do: operation.source

  defp cost(operation, graph) do
    with work when is_integer(work) <- Work.of(operation, graph),
         do: work * Map.get(@weights, operation.name, 1)
  end

  @doc """
  The operations that go when new ones, which read `inputs`, take the place of those that make `values`.
  """
  @spec replaced([Value.t()], [Value.t()], Graph.t()) :: [Operation.t()]
  def replaced(values, inputs, graph) do
    last = for value <- values, operation = Graph.producer(graph, value), do: operation
    gone = Map.new(last, &{key(&1), &1})

    last
    |> Enum.flat_map(& &1.operands)
    |> unused(gone, MapSet.new(inputs), graph)
    |> Map.values()
  end

  defp unused([], gone, _inputs, _graph), do: gone

  defp unused([value | rest], gone, inputs, graph) do
    with %Operation{} = operation <- value not in inputs && Graph.producer(graph, value),
         false <- is_map_key(gone, key(operation)),
         true <- Enum.all?(Graph.users(graph, value), &is_map_key(gone, key(&1))) do
      unused(operation.operands ++ rest, Map.put(gone, key(operation), operation), inputs, graph)
    else
      _stays -> unused(rest, gone, inputs, graph)
    end
  end

  defp key(%{results: [first | _]}), do: first.id
  defp key(_return), do: nil
end
