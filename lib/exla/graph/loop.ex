defmodule EXLA.Graph.Loop do
  @moduledoc false
  # The state of a `while`, and how it counts.

  alias EXLA.Graph
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  @doc "The loop with only those places of its state that `only` leaves of a list."
  @spec narrow(Operation.t(), ([Value.t()] -> [Value.t()])) :: Operation.t()
  def narrow(%{regions: [condition, body]} = loop, only) do
    regions = [
      %{condition | parameters: only.(condition.parameters)},
      %{body | parameters: only.(body.parameters), results: only.(body.results)}
    ]

    %{loop | operands: only.(loop.operands), results: only.(loop.results), regions: regions}
  end

  @doc "The places in a loop's state of the integers that grow by one at each step."
  @spec counters(Operation.t(), Graph.t()) :: [non_neg_integer()]
  def counters(%{regions: [_condition, body]}, graph) do
    for {{before, next}, index} <- Enum.with_index(Enum.zip(body.parameters, body.results)),
        increment(graph, before, next) == 1,
        do: index
  end

  @doc "The constant by which the integer `next` exceeds `before`, or `nil`."
  @spec increment(Graph.t(), Value.t(), Value.t()) :: integer() | nil
  def increment(graph, %{typespec: %{type: {kind, bits}, shape: {}}} = before, next)
      when kind in [:s, :u] and bits >= 8 do
    case Graph.producer(graph, next) do
      %{name: :add, operands: [^before, term]} -> Graph.splat(graph, term)
      %{name: :add, operands: [term, ^before]} -> Graph.splat(graph, term)
      %{name: :subtract, operands: [^before, term]} -> (n = Graph.splat(graph, term)) && -n
      _other -> nil
    end
  end

  def increment(_graph, _before, _next), do: nil

  @doc "How many steps a loop takes that counts from a constant to a constant, or else `nil`."
  @spec steps(Operation.t(), Graph.t()) :: non_neg_integer() | nil
  def steps(%{operands: initial, regions: [condition, body]}, graph) do
    with %{name: :compare, operands: [counter, limit], attributes: attributes} <-
           Graph.producer(graph, hd(condition.results)),
         index when index != nil <- Enum.find_index(condition.parameters, &(&1 == counter)),
         [first, before, next] =
           Enum.map([initial, body.parameters, body.results], &Enum.at(&1, index)),
         by when by != nil <- increment(graph, before, next),
         [first, limit] = Enum.map([first, limit], &Graph.splat(graph, &1)),
         # Nearer to the ends of the type's range, a constant or the counter may wrap around.
         true <- first && limit && Enum.all?([first, limit, limit + by], &held?(counter, &1)),
         last when last != nil <- last(attributes[:comparison_direction], limit, by) do
      Range.size(first..last//by)
    else
      _unknown -> nil
    end
  end

  defp last(:lt, limit, by) when by > 0, do: limit - 1
  defp last(:le, limit, by) when by > 0, do: limit
  defp last(:gt, limit, by) when by < 0, do: limit + 1
  defp last(:ge, limit, by) when by < 0, do: limit
  defp last(_direction, _limit, _by), do: nil

  defp held?(%{typespec: %{type: {kind, bits}}}, n),
    do: abs(n) < 2 ** (bits - 1) and (kind == :s or n >= 0)

  @doc "The number that a value is, if a loop with known `steps/2` counts it up from zero."
  @spec count(Graph.t(), Value.t()) :: non_neg_integer() | nil
  def count(graph, value) do
    with %{name: :while} = loop <- Graph.producer(graph, value),
         index = Enum.find_index(loop.results, &(&1 == value)),
         true <- index in counters(loop, graph),
         0 <- Graph.splat(graph, Enum.at(loop.operands, index)),
         steps when steps != nil <- steps(loop, graph),
         true <- held?(value, steps),
         do: steps,
         else: (_unknown -> nil)
  end
end
