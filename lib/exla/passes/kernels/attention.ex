defmodule EXLA.Passes.Kernels.Attention do
  @moduledoc false
  # Calls one kernel for two products with work on whole rows between them. That is attention, with
  # whatever scale, mask and softmax, and its scores then never reach memory.

  @behaviour EXLA.Pass

  alias EXLA.{Fusion, Graph, Target}
  alias EXLA.Fusion.{Call, Formula, Group, View}
  alias EXLA.Graph.Factor
  alias EXLA.StableHLO.Value

  # Of a query or a value. Deeper ones are better served as two products, whose weights stay packed.
  @least_depth 8
  @most_depth 256
  @least_keys 8
  @least 1024 * 4
  # For many heads of few keys, setting out takes longer than two batched products.
  @most_short_heads 1024
  @least_keys_of_many 32
  # Without a mask, so few queries meet so many keys sooner in two products, and their scores are small.
  @few_queries 3..16
  @many_keys 2048

  @impl true
  def run(graph, target), do: Fusion.run(graph, :dot_general, __MODULE__, &plan(&1, &2, target))

  defp plan(%{results: [scores]} = first, %{graph: graph} = scope, target) do
    {queries, keys} = Factor.pair(first)
    heads = Factor.size(queries, :batch)
    rows = Factor.size(queries, :free)
    depth = Factor.size(keys, :contract)
    length = Factor.size(keys, :free)
    depths = Target.least(target, @least_depth, 2)..@most_depth

    with true <- depth in depths and length >= Target.least(target, @least_keys, 2),
         true <- depth * Value.size(scores) >= Target.least(target, @least),
         true <- heads <= @most_short_heads or length >= @least_keys_of_many,
         true <- floats?(first),
         [group | _smaller] = Group.grow(first, Group.along([heads * rows, length], [1]), scope),
         true <- Enum.any?(group.operations, &(&1.name == :reduce)),
         %{name: :dot_general} = second <- only_user(Group.root(group), scope),
         {weights, values} = Factor.pair(second),
         true <- floats?(second) and stack?(weights, Group.root(group), heads, [rows, length]),
         columns = Factor.size(values, :free),
         true <- columns in depths,
         group = Group.absorb(group, scope),
         %Formula{} = formula <- Group.formula(group, [scores], graph),
         false <-
           formula.operands == [] and rows in @few_queries and length >= @many_keys do
      {written, stores} = store(View.new(hd(second.results)), heads, [rows, columns], scope)

      # With a cache there are more keys than queries. Its values stay exact, or else a token would
      # depend on whether it came in a prompt.
      rounds? = rows == length and softmax?(group) and narrow?(second, graph, target)
      rounding = if rounds?, do: [rounds_values: true], else: []

      %Call{
        target: "exla_attention",
        config:
          [sizes: [rows, depth, length, columns]] ++ rounding ++ Target.kernel_config(target),
        replaces: [second | stores] ++ group.operations,
        factors: [
          {Factor.left(queries), :rows},
          {Factor.right(keys), :either},
          {Factor.right(values), :either}
        ],
        formula: formula,
        matrix: [rows, length],
        result: {written, [rows, columns]},
        batch: heads
      }
    else
      _other -> nil
    end
  end

  # Other weights may have either sign, and what they sum up may cancel.
  defp softmax?(group), do: Enum.any?(group.operations, &(&1.name == :exponential))

  defp narrow?(product, graph, target),
    do: target.weights != :exact or Enum.all?(product.operands, &bf16?(&1, graph))

  defp bf16?(factor, graph),
    do: Enum.any?(View.all(View.new(factor), graph), &(Value.type(&1.source) == {:bf, 16}))

  defp floats?(%{operands: operands, results: [result]}),
    do: Value.type(result) == {:f, 32} and Enum.all?(operands, &View.readable?/1)

  defp stack?(factor, value, heads, sizes) do
    {given, axes, given_sizes} = Factor.left(factor)

    {given, Factor.size(factor, :batch), given_sizes} == {value, heads, sizes} and
      View.new(value, axes) == View.new(value)
  end

  defp only_user(value, scope) do
    case Graph.users(scope.graph, value) do
      [%{results: [result]} = user] when is_map_key(scope.free, result.id) -> user
      _other -> nil
    end
  end

  # The kernel can round its result, and put the heads side by side, as it stores it.
  defp store(view, heads, sizes, scope) do
    with %{results: [result]} = user <- only_user(view.source, scope),
         %View{} = moved <- stored(view, user),
         batch when batch != nil <- View.batch([moved], heads),
         [_ | _] = strides <- View.strides(moved, batch ++ sizes),
         1 <- List.last(strides) do
      {written, stores} = store(%{moved | source: result}, heads, sizes, scope)
      {written, [user | stores]}
    else
      _other -> {view, []}
    end
  end

  defp stored(%{source: source} = view, %{name: :convert, results: [result]}),
    do: Value.type(source) == {:f, 32} and Value.type(result) in [bf: 16, f: 16] and view

  defp stored(view, %{name: :transpose, results: [result], attributes: [permutation: order]}) do
    back = for {_axis, place} <- Enum.sort(Enum.with_index(order)), do: place
    View.compose(view, View.new(result, back))
  end

  defp stored(_view, _other), do: nil
end
