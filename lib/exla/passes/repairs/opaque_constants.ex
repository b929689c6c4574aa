defmodule EXLA.Passes.Repairs.OpaqueConstants do
  @moduledoc false
  # XLA folds constants while it reads a program, and no option stops that. It compares signed
  # integers as unsigned, drops NaN from a maximum, loses the sign of zero, and dies of a division
  # by zero. So a barrier, which costs nothing at run time, hides what it must not compute with.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass}
  alias EXLA.StableHLO.{Control, Value}

  # It folds these rightly, and may need only one of their operands for that.
  @movement EXLA.Operations.with_trait(:moves) ++
              ~w(slice concatenate dynamic_update_slice real imag complex)a

  @impl true
  def run(graph, _target) do
    {_known, hidden} = scan(graph.body, {%{}, %{}}, graph)
    names = for {_id, {name, _operands}} <- hidden, uniq: true, do: name

    Pass.rewrite_each(graph, names, __MODULE__, fn %{results: [result | _]} = operation, _graph ->
      with {_name, operands} <- hidden[result.id] do
        opaque = Map.new(operands, &{&1, hd(Control.optimization_barrier([&1]))})
        Pass.again(operation, operands: Enum.map(operation.operands, &Map.get(opaque, &1, &1)))
      end
    end)
  end

  # Finds the values that XLA may come to know, and the operands to hide from each operation.
  defp scan(region, state, graph), do: Enum.reduce(region.operations, state, &note(&1, &2, graph))

  # It sees through the state that a loop leaves unchanged.
  defp note(%{name: :while, regions: [condition, body]} = loop, {known, hidden}, graph) do
    unchanged =
      for {first, next, asked, given, last} <-
            Enum.zip([
              loop.operands,
              body.results,
              condition.parameters,
              body.parameters,
              loop.results
            ]),
          is_map_key(known, first.id) and (next == given or may_be_constant?(next, known, graph)),
          value <- [asked, given, last],
          do: value

    Enum.reduce(loop.regions, {learn(known, unchanged), hidden}, &scan(&1, &2, graph))
  end

  defp note(%{regions: [function | _]} = operation, state, graph) do
    {known, hidden} = Enum.reduce(operation.regions, state, &scan(&1, &2, graph))
    sources = Enum.take(operation.operands, 1) ++ function.results
    constant? = Enum.any?(sources, &(is_map_key(known, &1.id) or empty?(&1)))
    {if(constant?, do: learn(known, operation.results), else: known), hidden}
  end

  defp note(%{name: name, results: results} = operation, {known, hidden} = state, graph) do
    case verdict(operation, Enum.map(operation.operands, &is_map_key(known, &1.id)), graph) do
      :unknown ->
        state

      :known ->
        {learn(known, results), hidden}

      :hide ->
        {known,
         Map.put(
           hidden,
           hd(results).id,
           {name, Enum.filter(operation.operands, &is_map_key(known, &1.id))}
         )}
    end
  end

  defp verdict(%{name: :iota, results: [result], attributes: [iota_dimension: axis]}, [], _graph),
    do: known_if(elem(Value.shape(result), axis) == 1)

  defp verdict(%{name: name}, [], _graph), do: known_if(name == :constant)

  defp verdict(%{name: name, operands: [x | _] = operands, results: results}, seen, graph) do
    any? = true in seen
    all? = false not in seen

    cond do
      name == :pad and empty?(x) ->
        :known

      # It may turn out to be `x - x`.
      name == :subtract and integral?(x) and not Enum.any?(operands, &Graph.splat(graph, &1)) ->
        :known

      not any? or name in [:optimization_barrier, :custom_call, :outfeed] ->
        :unknown

      name in @movement or (name in [:multiply, :and, :or] and integral?(x)) ->
        :known

      name in [:dynamic_slice, :gather, :pad] ->
        known_if(hd(seen))

      name == :select ->
        known_if(hd(seen) or false not in tl(seen))

      name in [:add, :subtract] and integral?(x) ->
        known_if(all?)

      name == :convert and Graph.splat(graph, hd(results)) != nil ->
        :known

      all? ->
        :hide

      # It drops a zero that is added, though -0.0 + 0.0 is 0.0.
      name in [:add, :subtract] and not Enum.any?(operands, &nonzero?(Graph.splat(graph, &1))) ->
        :hide

      true ->
        :unknown
    end
  end

  defp known_if(known?), do: if(known?, do: :known, else: :unknown)
  defp learn(known, values), do: Enum.reduce(values, known, &Map.put(&2, &1.id, true))

  defp may_be_constant?(value, known, graph),
    do: is_map_key(known, value.id) or Graph.splat(graph, value) != nil

  defp empty?(value), do: Value.size(value) == 0
  defp integral?(value), do: elem(Value.type(value), 0) in [:s, :u, :pred]

  # A smaller number may round to zero in a narrow type.
  defp nonzero?(scalar), do: is_number(scalar) and abs(scalar) >= 0.01
end
