defmodule EXLA.Fusion.Loop do
  @moduledoc false
  # A call of the kernel for elementwise work of any type, with perhaps one reduction at its end.

  alias EXLA.Fusion.Loop.{Cone, Operand}
  alias EXLA.Fusion.View
  alias EXLA.Graph
  alias EXLA.StableHLO.{Kernels, Value}

  @typep axis :: {size :: pos_integer(), reduced? :: boolean(), strides :: [integer()]}

  # A row of a reduction has to be this long to repay adding up the lanes of its vectors.
  @long_row 128
  @least_columns 64

  @doc "Adds the call for `result`. `how` are the attributes of its reduction along `axes`, if it has one."
  @spec emit(Cone.t(), Value.t(), {[Value.axis()], Kernels.config()} | nil, Graph.t()) ::
          Value.t()
  def emit(cone, result, reduction, graph) do
    {axes, how} = reduction || {[], nil}
    spread = %View{source: result, factors: View.spread(Value.dims(cone.root), axes)}

    {operands, sizes} =
      Enum.map_reduce(cone.leaves, Enum.map(spread.factors, &elem(&1, 0)), fn leaf, sizes ->
        Enum.find_value(Operand.all(leaf, graph), &fit(&1, sizes))
      end)

    strides = Enum.map([spread | Enum.map(operands, & &1.view)], &View.strides(&1, sizes))

    axes =
      Enum.zip_with([sizes | strides], fn [size, cell | strides] -> {size, cell == 0, strides} end)

    {axes, sources} = arrange(axes, Enum.map(operands, &{Operand.source(&1), &1.start}))
    call(axes, sources, result.typespec, [steps: steps(cone)] ++ reduced(axes, how))
  end

  @doc "Adds a call that copies a value."
  @spec copy(Value.t()) :: Value.t()
  def copy(value),
    do: call([{Value.size(value), false, [1]}], [{value, 0}], value.typespec, steps: "")

  # The operand, and sizes that give it a stride for each. The shallowest always fits.
  defp fit(operand, sizes) do
    with {finer, _strides} <- View.refine(operand.view, sizes), do: {operand, finer}
  end

  # The reduced axes come together, before the kept ones that are innermost.
  @spec arrange([axis()], [source]) :: {[axis()], [source]} when source: {Value.t(), integer()}
  defp arrange(axes, sources) do
    {inner, rest} = axes |> Enum.reverse() |> Enum.split_while(&(not elem(&1, 1)))
    {reduced, outer} = rest |> Enum.reverse() |> Enum.split_with(&elem(&1, 1))

    inner = Enum.reverse(inner)

    cond do
      inner == [] and turns?(outer, reduced) ->
        {last, outer} = List.pop_at(outer, -1)
        Enum.reduce(0..(length(sources) - 1), {outer ++ reduced ++ [last], sources}, &with_rows/2)

      reduced != [] and inner != [] and across?(inner) and not across?(reduced) ->
        {outer ++ inner ++ reduced, sources}

      true ->
        {outer ++ reduced ++ inner, sources}
    end
  end

  # Whether the innermost of these axes goes across the rows of an operand, as in a transpose.
  defp across?(axes), do: Enum.any?(elem(List.last(axes), 2), &(abs(&1) > 1))

  # Short rows, as in the distances between all pairs of points, become columns if small copies will do.
  defp turns?([], _reduced), do: false

  defp turns?(outer, reduced) do
    {columns, _reduced?, strides} = List.last(outer)
    axes = outer ++ reduced

    (count(reduced) < @long_row or across?(reduced)) and columns >= @least_columns and
      Enum.all?(Enum.with_index(strides), fn {stride, index} ->
        stride in 0..1 or 8 * count(moving(axes, index)) <= count(axes)
      end)
  end

  defp with_rows(index, {axes, sources}) do
    {_size, _reduced?, last} = List.last(axes)
    if Enum.at(last, index) in 0..1, do: {axes, sources}, else: turn(index, axes, sources)
  end

  defp turn(index, axes, sources) do
    {value, _start} = source = Enum.at(sources, index)

    own =
      for {size, _, strides} <- moving(axes, index), do: {size, false, [Enum.at(strides, index)]}

    copy = call(own, [source], Value.resized(value, [count(own)]), steps: "")

    {axes, 1} =
      Enum.map_reduce(axes, count(own), fn {size, reduced?, strides} = axis, left ->
        if Enum.at(strides, index) == 0,
          do: {axis, left},
          else:
            {{size, reduced?, List.replace_at(strides, index, div(left, size))}, div(left, size)}
      end)

    {axes, List.replace_at(sources, index, {copy, 0})}
  end

  defp moving(axes, index), do: Enum.filter(axes, &(Enum.at(elem(&1, 2), index) != 0))
  defp count(axes), do: Enum.product(Enum.map(axes, &elem(&1, 0)))

  defp reduced(_axes, nil), do: []

  defp reduced(axes, how) do
    first = Enum.find_index(axes, &elem(&1, 1))
    [reduced: [first, first + Enum.count(axes, &elem(&1, 1))]] ++ how
  end

  defp steps(%{leaves: leaves, steps: steps}) do
    indices = Map.new(Enum.with_index(leaves, &{&1.id, &2}))

    {texts, _numbered} =
      Enum.flat_map_reduce(steps, {indices, length(leaves)}, fn
        {%{operands: [x], results: [result]}, :same}, {indices, next} ->
          {[], {Map.put(indices, result.id, indices[x.id]), next}}

        {%{operands: operands, results: [result]}, name}, {indices, next} ->
          text = Enum.join([name | Enum.map(operands, &indices[&1.id])], " ")
          {[text], {Map.put(indices, result.id, next), next + 1}}
      end)

    Enum.join(texts, ",")
  end

  defp call(axes, sources, typespec, config) do
    {values, starts} = Enum.unzip(sources)
    strides = axes |> Enum.map(&elem(&1, 2)) |> Enum.zip_with(& &1) |> Enum.concat()
    layout = [sizes: Enum.map(axes, &elem(&1, 0)), starts: starts, strides: strides]
    name = if config[:reduced], do: if(config[:position], do: "position", else: "reduce")
    hd(Kernels.call("exla_loop", values, [typespec], layout ++ config, name))
  end
end
