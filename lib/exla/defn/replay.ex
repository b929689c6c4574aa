defmodule EXLA.Defn.Replay do
  @moduledoc false
  # To differentiate a block, Nx builds its default function again, beside the block, and writes
  # the gradient in terms of that copy's results. A kernel may give eigenvectors of other signs than
  # the copy, and the gradient would be another function's. So the copy reads from the block instead.

  alias EXLA.Defn.{InlinedBlocks, Nodes, Pattern}
  alias Nx.Defn.Expr
  alias Nx.Tensor, as: T

  @doc "Whether Nx has taken a gradient among these nodes."
  @spec gradient?(Nodes.sorted()) :: boolean()
  def gradient?(sorted) do
    Enum.any?(sorted, fn {%T{data: data}, _uses} ->
      match?(%{op: :metadata, args: [_, %{Nx.Defn.Grad => _}]}, data)
    end)
  end

  @doc "`sorted` is what `results` need. The context is the plan's."
  @spec substitutes([T.t()], Nodes.sorted(), map()) :: Nodes.substitutes()
  def substitutes(results, sorted, context) do
    sort = &Nodes.sort(results, &1, context.hooks)
    blocks = for {node, _uses} <- sorted, context.kernel?.(node), do: node
    substitutes = redirect(blocks, sorted, %{}, sort)

    if context.gradient? do
      sorted = if substitutes == %{}, do: sorted, else: sort.(substitutes)
      inlined = Enum.filter(InlinedBlocks.find(sorted), context.kernel?)
      redirect(inlined, sorted, substitutes, sort)
    else
      substitutes
    end
  end

  defp redirect([], _sorted, substitutes, _sort), do: substitutes

  defp redirect(blocks, sorted, substitutes, sort) do
    index = Pattern.index(sorted)
    copies = Enum.map(blocks, &copy(&1, index))
    all = Enum.reduce(copies, substitutes, &Map.merge(&2, &1.reads))
    left = Map.new(sort.(all), fn {node, _uses} -> {node.data.id, true} end)

    Enum.reduce(copies, substitutes, fn %{block: block} = copy, substitutes ->
      # If the gradient goes through the default function's steps, the block has to take them too.
      if Enum.any?(
           copy.steps,
           &(&1.data.op in [:while, :block] and is_map_key(left, &1.data.id))
         ),
         do: Map.put(substitutes, block.data.id, by_default(block)),
         else: Map.merge(substitutes, copy.reads)
    end)
  end

  defp by_default(%T{data: %Expr{args: [_struct | rest]}} = block),
    do: Nodes.redefine(block, :block, [:default | rest])

  # `reads` stand in for the results of the block's copies, and `steps` are what computes those.
  defp copy(block, index) do
    case Nodes.differentiated(block) do
      [] ->
        default = Nodes.sort(hd(Nodes.bodies(block)), %{}, %{})
        loops = for {%T{data: %Expr{op: :while}} = loop, _uses} <- default, do: loop
        steps = for loop <- loops, {node, _match} <- exact(loop, block, index), do: node
        %{block: block, reads: %{}, steps: steps}

      results ->
        for {result, position} <- Enum.with_index(results),
            {node, match} <- exact(result, block, index),
            reduce: %{block: block, reads: %{}, steps: []} do
          copy ->
            copy =
              put_in(copy.reads[node.data.id], Nodes.redefine(node, :elem, [block, position]))

            %{copy | steps: Map.values(match.nodes) ++ copy.steps}
        end
    end
  end

  defp exact(pattern, %T{data: %Expr{args: [_struct, inputs | _]}}, index) do
    found = Pattern.find(pattern, index, Map.new(Enum.with_index(inputs, &{&2, &1})))
    Enum.filter(found, fn {_node, match} -> match.numbers == %{} end)
  end
end
