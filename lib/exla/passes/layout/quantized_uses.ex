defmodule EXLA.Passes.Layout.QuantizedUses do
  @moduledoc false
  # A quantized matrix that no kernel has taken is widened where it is used: only the rows that a lookup
  # asks for, and for a product not before the other factor is there. So a model is never wide all at once.

  use EXLA.Pass, operations: [:gather, :dot_general]

  alias EXLA.{Graph, Panels, Pass}
  alias EXLA.StableHLO.{Control, Elementwise, Shaping, Value}

  @steps [:convert, :reshape, :transpose]

  @impl true
  def rewrite(%{name: :gather, operands: [table, indices], results: [rows]} = gather, graph) do
    with {panels, %{axis: 1} = layout, steps} <- origin(graph, table, []),
         true <-
           Enum.all?(steps, &(&1.name == :convert)) and rows?(gather) and Value.size(rows) > 0,
         {:s, bits} when bits >= 32 <- Value.type(indices) do
      indices = Shaping.reshape(indices, {Value.size(indices)})

      found =
        Panels.columns(panels, layout, Elementwise.clamp(0, indices, hd(Value.dims(table)) - 1))

      steps
      |> Enum.reduce(found, &Elementwise.convert(&2, Value.type(hd(&1.results))))
      |> Shaping.reshape(Value.shape(rows))
    else
      _other -> nil
    end
  end

  def rewrite(%{name: :dot_general, operands: factors} = product, graph) do
    origins = Enum.map(factors, &origin(graph, &1, []))

    if Enum.any?(origins) do
      narrow = Enum.zip_with(origins, factors, &if(&1, do: elem(&1, 0), else: &2))
      factors = Enum.zip_with(origins, Control.optimization_barrier(narrow), &widen/2)
      Pass.again(product, operands: factors)
    end
  end

  defp widen(nil, factor), do: factor

  defp widen({_panels, layout, steps}, panels),
    do: Enum.reduce(steps, Panels.matrix(panels, layout), &hd(Pass.again(&1, operands: [&2])))

  # The panels that a value is made from, their layout, and the steps from their matrix to the value.
  defp origin(graph, value, steps) do
    case {Panels.of(graph, value), Graph.producer(graph, value)} do
      {{panels, layout}, _composite} ->
        {panels, layout, steps}

      {nil, %{name: name} = step} when name in @steps ->
        origin(graph, hd(step.operands), [step | steps])

      _other ->
        nil
    end
  end

  defp rows?(%{operands: [table, _indices], results: [rows], attributes: attributes}) do
    numbers = attributes[:dimension_numbers]

    attributes[:slice_sizes] == [1, List.last(Value.dims(table))] and
      {numbers[:collapsed_slice_dims], numbers[:start_index_map]} == {[0], [0]} and
      numbers[:offset_dims] == [List.last(Value.axes(rows))]
  end
end
