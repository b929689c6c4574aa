defmodule EXLA.Passes.Convolutions.ChannelsLast do
  @moduledoc false
  # Convolutions are computed with their channels last. The operations that follow one are brought
  # to that layout too, each between two transposes, and `Transposes` then cancels those that meet.
  # So a network that has its channels first is transposed only at its ends.

  @behaviour EXLA.Pass

  alias EXLA.Pass
  alias EXLA.Pass.Convolution
  alias EXLA.StableHLO.{Shaping, Value}

  @elementwise EXLA.Operations.with_trait(:elementwise)
  @windows [:reduce_window, :select_and_scatter]
  @per_axis [:pad, :slice | @windows]
  @movable [:concatenate, :reduce | @elementwise ++ @per_axis]

  @impl true
  def run(graph, _target) do
    {_values, moves} =
      if :convolution in graph.names, do: plan(graph.body, {%{}, %{}}), else: {%{}, %{}}

    Pass.rewrite_each(graph, if(moves == %{}, do: [], else: @movable), __MODULE__, fn
      %{results: [first | _]} = operation, _graph ->
        if order = moves[first.id], do: move(operation, order)
    end)
  end

  # By ids: the order of axes in which a value is at hand, and in which an operation is to be done.
  defp plan(region, found), do: Enum.reduce(region.operations, found, &note/2)

  defp note(%{name: :convolution, results: [result]} = operation, {values, moves}) do
    with %Convolution{} = view <- Convolution.new(operation),
         false <- Convolution.kernel_gradient?(view),
         order = Convolution.plain_order(view.layout[:output]),
         false <- order == Value.axes(result) do
      {Map.put(values, result.id, order), moves}
    else
      _other -> {values, moves}
    end
  end

  defp note(%{name: name, results: [first | _]} = operation, {values, moves})
       when name in @movable do
    order = Enum.find_value(operation.operands, &values[&1.id])

    cond do
      order == nil or not same_sequence?(operation, order) ->
        {values, moves}

      name == :reduce ->
        {values, Map.put(moves, first.id, order)}

      true ->
        {Enum.into(operation.results, values, &{&1.id, order}), Map.put(moves, first.id, order)}
    end
  end

  defp note(%{name: name, regions: regions}, found) when name in [:while, :if, :case],
    do: Enum.reduce(regions, found, &plan/2)

  defp note(_other, found), do: found

  # A function that folds elements must go on meeting them in the same sequence.
  defp same_sequence?(%{name: :reduce, attributes: attributes}, order),
    do: ascending?(Enum.filter(order, &(&1 in attributes[:dimensions])))

  defp same_sequence?(%{name: name, attributes: attributes}, order) when name in @windows do
    extended? = &(Enum.at(attributes[:window_dimensions], &1) > 1)
    channels = List.last(order)

    ascending?(Enum.filter(order, extended?)) and not extended?.(channels)
  end

  defp same_sequence?(_other, _order), do: true

  defp ascending?(axes), do: axes == Enum.sort(axes)

  defp move(operation, order) do
    kept = kept_order(operation, order)

    operation
    |> Pass.again(
      operands: Enum.map(operation.operands, &transpose(&1, order)),
      typespecs: Enum.map(operation.results, &Value.resized(&1, Value.sizes!(&1, kept))),
      attributes: attributes(operation, order)
    )
    |> Enum.map(&Shaping.transpose(&1, Convolution.inverse(kept)))
  end

  defp transpose(%{typespec: %{shape: {}}} = scalar, _order), do: scalar
  defp transpose(value, order), do: Shaping.transpose(value, order)

  defp kept_order(%{name: :reduce, attributes: attributes}, order),
    do: (order -- attributes[:dimensions]) |> Convolution.inverse() |> Convolution.inverse()

  defp kept_order(_other, order), do: order

  defp attributes(%{name: :reduce, attributes: [dimensions: axes]}, order),
    do: [dimensions: for({axis, place} <- Enum.with_index(order), axis in axes, do: place)]

  defp attributes(%{name: :concatenate, attributes: [dimension: axis]}, order),
    do: [dimension: Enum.find_index(order, &(&1 == axis))]

  defp attributes(%{name: name, attributes: attributes}, order) when name in @per_axis,
    do: for({key, items} <- attributes, do: {key, Enum.map(order, &Enum.at(items, &1))})

  defp attributes(_elementwise, _order), do: []
end
