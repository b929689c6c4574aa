defmodule EXLA.Passes.Simplify.SlicedProducts do
  @moduledoc false
  # Multiplies only the rows that are kept of a product. A language model reads its prompt with
  # logits for every token, and then takes those of the last.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass, Target}
  alias EXLA.Graph.{Factor, Work}
  alias EXLA.StableHLO.{Indexing, Value}

  # Fewer multiplications take less time than a slice of the factor.
  @least 32 * 32 * 32

  @impl true
  def run(graph, target) do
    places = :dot_general in graph.names and :slice in graph.names and Graph.places(graph)
    Pass.rewrite_each(graph, [:slice], __MODULE__, &(places && narrow(&1, &2, places, target)))
  end

  defp narrow(%{operands: [x], results: [kept], attributes: attributes}, graph, places, target) do
    with true <- Value.size(kept) in 1..div(Value.size(x), 2)//1,
         [product | later] <- chain(x, graph),
         true <-
           Work.of(product, graph) >= Target.least(target, @least) and all_columns?(product, kept),
         # Or else the product might move into a loop.
         true <- elem(places[hd(product.results).id], 0) == elem(places[kept.id], 0) do
      bounds = Enum.map([:start_indices, :limit_indices, :strides], &attributes[&1])
      ranges = Enum.zip_with(bounds, fn [start, limit, step] -> start..(limit - 1)//step end)
      first = sliced(product, factors(product, ranges), kept)

      Enum.zip_reduce([product | later], later, first, fn %{results: [whole]}, next, part ->
        parts =
          for y <- next.operands, do: if(y == whole, do: part, else: Indexing.slice(y, ranges))

        sliced(next, parts, kept)
      end)
    else
      _other -> nil
    end
  end

  # A product and what leads from there to the value, such as a bias and a rounding,
  # if nothing else needs any of it.
  defp chain(value, graph) do
    case {Graph.producer(graph, value), Graph.users(graph, value)} do
      {%{name: :dot_general} = product, [_only]} ->
        [product]

      {%{name: name, operands: operands} = last, [_only]} when name in [:convert, :add] ->
        if earlier = Enum.find_value(operands, &chain(&1, graph)), do: earlier ++ [last]

      _other ->
        nil
    end
  end

  # A slice of the right factor would be no argument any more, and so no weights.
  defp all_columns?(product, kept) do
    {left, right} = Factor.pair(product)
    {batch, rest} = Enum.split(Value.dims(kept), length(left.batch))

    batch ++ Enum.drop(rest, length(left.free)) ==
      Value.sizes!(right.value, right.batch ++ right.free)
  end

  defp factors(product, ranges) do
    {left, right} = Factor.pair(product)
    rows = Map.new(Enum.zip(left.free, Enum.drop(ranges, length(left.batch))))
    ranges = Enum.with_index(Value.dims(left.value), &Map.get(rows, &2, 0..(&1 - 1)//1))
    [Indexing.slice(left.value, ranges), right.value]
  end

  defp sliced(%{results: [whole]} = operation, operands, kept) do
    typespec = Value.resized(whole, Value.dims(kept))
    hd(Pass.again(operation, operands: operands, typespecs: [typespec]))
  end
end
