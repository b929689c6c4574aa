defmodule EXLA.Graph.Region do
  @moduledoc false
  # The body of a function, loop, branch or reduction: a graph of its own, in which each operation
  # comes after those whose results it uses.

  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  @enforce_keys [:parameters, :operations, :results]
  defstruct @enforce_keys

  @type t :: %__MODULE__{
          parameters: [Value.t()],
          operations: [Operation.t()],
          results: [Value.t()]
        }

  @doc "The name of the one operation, if the result is just that of the parameters."
  @spec only(t()) :: Operation.name() | nil
  def only(%{parameters: parameters, operations: [operation], results: results})
      when operation.operands == parameters and operation.results == results,
      do: operation.name

  def only(_region), do: nil

  @doc "Every value that it uses or returns."
  @spec inputs(t()) :: MapSet.t(Value.t())
  def inputs(region),
    do: MapSet.new(region.results ++ Enum.flat_map(region.operations, &Operation.inputs/1))

  @doc "Moves each operation that is needed before its place up to there."
  @spec sort(t()) :: t()
  def sort(%{operations: operations} = region) do
    waiting =
      for operation <- operations, x <- operation.results, into: %{}, do: {x.id, operation}

    {sorted, _none} = Enum.reduce(operations, {[], waiting}, &place/2)
    %{region | operations: Enum.reverse(sorted)}
  end

  defp place(%{results: [%{id: id} | _]}, {_sorted, waiting} = state)
       when not is_map_key(waiting, id),
       do: state

  defp place(operation, {sorted, waiting}) do
    waiting = Map.drop(waiting, Enum.map(operation.results, & &1.id))
    first = for %{id: id} <- Operation.inputs(operation), is_map_key(waiting, id), do: waiting[id]
    {sorted, waiting} = Enum.reduce(first, {sorted, waiting}, &place/2)
    {[operation | sorted], waiting}
  end

  @doc "Whether `test` holds for every operation, those of nested regions included."
  @spec all?(t(), (Operation.t() -> boolean())) :: boolean()
  def all?(region, test),
    do:
      Enum.all?(
        region.operations,
        &(test.(&1) and Enum.all?(&1.regions, fn r -> all?(r, test) end))
      )
end
