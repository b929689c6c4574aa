defmodule EXLA.Passes.Simplify.UnchangedState do
  @moduledoc false
  # Nx has a loop carry all that it reads, such as the weights of a model. What a loop hands on
  # unchanged is the outer value itself, inside the loop and after it, and other passes can then
  # see where it comes from. So is what both sides of a branch return, and a tensor that has a
  # block of its own written back, as a vectorized loop does with each row. A result that a branch
  # returns twice is returned once, or XLA would copy it.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass}
  alias EXLA.Graph.Block
  alias EXLA.StableHLO.{Builder, Value}

  # Each of the three can uncover another, further out.
  @impl true
  def run(graph, _target),
    do: Pass.rewrite_all(graph, [:while, :if, :dynamic_update_slice], __MODULE__, &rewrite/2)

  @impl true
  def rewrite(%{name: :while, operands: initial, regions: [condition, body]} = loop, graph) do
    known =
      Enum.zip_with([initial, body.parameters, body.results], fn [first, before, next] ->
        if same?(graph, next, before) or same?(graph, next, first), do: first
      end)

    without(known, fn ->
      typespecs = Enum.map(unknown(initial, known), & &1.typespec)
      step = &unknown(Pass.inline(body, merge(known, &1)), known)

      regions = [
        Builder.region(typespecs, &Pass.inline(condition, merge(known, &1))),
        Builder.region(typespecs, step)
      ]

      Pass.again(loop, operands: unknown(initial, known), typespecs: typespecs, regions: regions)
    end)
  end

  def rewrite(%{name: :if, regions: [on_true, on_false]} = operation, _graph) do
    pairs = Enum.zip(on_true.results, on_false.results)
    needed = for {first, second} = pair <- pairs, first != second, uniq: true, do: pair

    if needed != pairs do
      found = Map.new(Enum.zip(needed, narrowed(operation, needed)))
      for {first, _second} = pair <- pairs, do: Map.get(found, pair, first)
    end
  end

  def rewrite(%{name: :dynamic_update_slice, operands: [x, update | _]} = operation, graph) do
    read = Block.read(graph, Graph.producer(graph, Graph.unreshaped(graph, update)))
    read && Block.same?(graph, read, Block.written(graph, operation)) && x
  end

  defp narrowed(_branch, []), do: []

  defp narrowed(%{regions: [on_true, on_false]} = branch, pairs) do
    {firsts, seconds} = Enum.unzip(pairs)

    Pass.again(branch,
      typespecs: Enum.map(firsts, & &1.typespec),
      regions: [%{on_true | results: firsts}, %{on_false | results: seconds}]
    )
  end

  defp same?(graph, a, b) do
    Value.type(a) != :token and Graph.unreshaped(graph, a) == Graph.unreshaped(graph, b)
  end

  # `known` has a value for each result that needs no operation, and `rest` adds one for the others.
  defp without(known, rest) do
    cond do
      not Enum.any?(known) -> nil
      Enum.all?(known) -> known
      true -> merge(known, rest.())
    end
  end

  defp unknown(values, known), do: for({value, nil} <- Enum.zip(values, known), do: value)

  defp merge([nil | known], [value | values]), do: [value | merge(known, values)]
  defp merge([value | known], values), do: [value | merge(known, values)]
  defp merge([], []), do: []
end
