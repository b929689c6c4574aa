defmodule EXLA.Defn.Layers do
  @moduledoc false
  # Which layer of a model each node of an expression belongs to, for profiles and for `:debug_nans`.
  #
  # Axon marks a layer's result with the kind of the layer, and not with its name. So the name comes
  # from the keys of the weights that are nearest, which also serves a gradient and a plain `defn`.

  alias EXLA.Defn.{Nodes, Paths, Plan}
  alias Nx.Defn.Expr
  alias Nx.Tensor, as: T

  defstruct [:name, :kind, :weight]

  @typedoc "A layer has a `:kind` if Axon says so, and a `:name` if there is a `:weight` near it."
  @type t :: %__MODULE__{name: String.t() | nil, kind: atom(), weight: Paths.t() | nil}

  # A weight is still that weight after one of these.
  @views ~w(metadata as_type reshape squeeze transpose broadcast)a

  # Axon's kinds for a function of the user's, which say nothing.
  @vague [:custom, :nx, :container]

  @doc "The layers of the nodes that have one, those of loops and blocks included, by their ids."
  @spec of(Plan.t(), %{non_neg_integer() => Paths.t()}) :: %{reference() => t()}
  def of(plan, paths) do
    # A batch is an argument too, but it lies less deep than a model's weights.
    depths = Enum.group_by(Map.values(paths), &elem(&1, 0), &min(length(elem(&1, 1)), 2))
    deepest = depths |> Map.values() |> Enum.concat() |> Enum.max(fn -> 0 end)
    models = for {position, own} <- depths, deepest > 0 and deepest in own, do: position

    axon =
      for {_index, {_position, steps}} <- paths,
          [{:key, name}, {:field, :data}] <- Enum.chunk_every(steps, 2, 1),
          into: MapSet.new(),
          do: name

    weights =
      for {id, index} <- plan.arguments,
          {position, _steps} = path <- [paths[index]],
          position in models,
          into: %{},
          do: {id, %__MODULE__{name: name(path, axon), weight: path}}

    place(plan, weights, nil)
  end

  defp place(%{sorted: sorted} = plan, weights, outer) do
    weights = Enum.reduce(sorted, weights, &follow/2)
    reads = Map.new(for {node, uses} <- sorted, do: {node.data.id, read(node, uses, weights)})
    marked = marked(sorted, reads)
    own = Map.filter(reads, &elem(&1, 1))

    known =
      own
      |> Map.merge(marked, fn _id, own, marked -> %{own | kind: marked.kind} end)
      |> with_gradients(sorted, marked)
      |> with_feeders(sorted)
      |> with_followers(sorted, outer)

    for {node, _uses} <- sorted, body <- Map.get(plan.bodies, node.data.id, []), reduce: known do
      known -> Map.merge(place(body, entering(node, weights), known[node.data.id]), known)
    end
  end

  defp follow({%T{data: %Expr{id: id, op: op}}, [{%{data: %{id: of}}, _scope}]}, weights)
       when op in @views and is_map_key(weights, of),
       do: Map.put(weights, id, weights[of])

  defp follow(_other, weights), do: weights

  # A loop takes the weights that it uses as a part of its state.
  defp entering(%T{data: %Expr{op: :while, args: [initial, state | _]}}, weights) do
    for {outside, inside} <- Enum.zip(Nodes.leaves(initial), Nodes.leaves(state)),
        weight = weights[outside.data.id],
        into: weights,
        do: {inside.data.id, weight}
  end

  defp entering(_node, weights), do: weights

  defp read(%T{data: %Expr{op: op}}, _uses, _weights) when op in [:while, :cond], do: nil

  # Integers are data, and a scalar is a setting.
  defp read(_node, uses, weights) do
    read =
      for {%T{type: {kind, _bits}, shape: shape} = operand, _scope} <- uses,
          kind not in [:s, :u] and shape != {},
          weight = weights[operand.data.id],
          do: weight

    deepest(read)
  end

  defp deepest(weights), do: Enum.max_by(weights, &length(elem(&1.weight, 1)), fn -> nil end)

  # Each of Axon's marks takes what leads to it, back to the marks before.
  defp marked(sorted, reads) do
    uses = Map.new(sorted, fn {node, uses} -> {node.data.id, uses} end)

    {marked, _unclaimed} =
      for {%T{data: %Expr{op: :metadata, id: id, args: [_, %{axon_layer: kind}]}}, _} <- sorted,
          reduce: {%{}, uses} do
        {marked, unclaimed} ->
          {members, unclaimed} = claim([id], unclaimed, [])
          weight = deepest(for member <- members, weight = reads[member], do: weight)
          layer = %{(weight || %__MODULE__{}) | kind: if(kind not in @vague, do: kind)}
          {Enum.into(members, marked, &{&1, layer}), unclaimed}
      end

    marked
  end

  defp claim([], unclaimed, members), do: {members, unclaimed}

  defp claim([id | rest], unclaimed, members) do
    case Map.pop(unclaimed, id) do
      {nil, unclaimed} -> claim(rest, unclaimed, members)
      {uses, unclaimed} -> claim(ids(uses) ++ rest, unclaimed, [id | members])
    end
  end

  # Only a layer's own gradient reads what the layer has computed on the way to its result.
  defp with_gradients(known, sorted, marked) do
    for {%T{data: %Expr{id: id}}, uses} <- sorted,
        not is_map_key(known, id),
        {%T{data: %Expr{op: op, id: inner}}, _scope} <- uses,
        op != :metadata and is_map_key(marked, inner),
        into: known,
        do: {id, marked[inner]}
  end

  # What only one layer uses is that layer's, as is the gradient of its weights.
  defp with_feeders(known, sorted) do
    {known, _readers} =
      List.foldr(sorted, {known, %{}}, fn {%T{data: %Expr{id: id}}, uses}, {known, readers} ->
        layer = known[id] || only(readers[id])
        known = if layer, do: Map.put(known, id, layer), else: known

        {known,
         Enum.reduce(ids(uses), readers, &Map.update(&2, &1, [layer], fn l -> [layer | l] end))}
      end)

    known
  end

  defp only([%{name: name} = layer | others]) when name != nil,
    do: if(Enum.all?(others, &match?(%{name: ^name}, &1)), do: layer)

  defp only(_none), do: nil

  # The rest, such as an activation, goes with the nearest weight that comes before it.
  defp with_followers(known, sorted, outer) do
    {known, _nearest} =
      Enum.reduce(sorted, {known, %{}}, fn {%T{data: %Expr{id: id}}, uses}, {known, nearest} ->
        own = known[id]
        before = nearest |> Map.take(ids(uses)) |> Map.values()

        {steps, layer} =
          cond do
            own && own.weight -> {0, own}
            before != [] -> Enum.min_by(before, &elem(&1, 0))
            true -> {nil, outer}
          end

        layer = if layer && own, do: %{layer | kind: own.kind}, else: layer || own

        {if(layer, do: Map.put(known, id, layer), else: known),
         if(steps, do: Map.put(nearest, id, {steps + 1, %{layer | kind: nil}}), else: nearest)}
      end)

    known
  end

  defp ids(uses), do: for({node, _scope} <- uses, do: node.data.id)

  # An optimizer keeps its state under the same keys as the model, so both get one name.
  defp name({position, steps} = path, axon) do
    keys = for {:key, key} when is_binary(key) <- Enum.reverse(steps), do: key

    cond do
      List.first(keys) in axon -> hd(keys)
      length(keys) > 1 -> keys |> Enum.drop(-1) |> Enum.join(".")
      length(steps) > 1 -> Paths.code({position, tl(steps)})
      true -> Paths.code(path)
    end
  end
end
