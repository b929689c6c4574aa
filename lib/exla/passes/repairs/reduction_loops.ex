defmodule EXLA.Passes.Repairs.ReductionLoops do
  @moduledoc false
  # With more than arithmetic on scalars in the function of a reduction, XLA ends the process or
  # gives wrong numbers. Such a reduction becomes two loops: over its results, and over each window.

  use EXLA.Pass, operations: EXLA.Operations.with_trait(:scalar_function)

  import EXLA.StableHLO.Elementwise,
    only: [add: 2, multiply: 2, divide: 2, remainder: 2, compare: 3]

  alias EXLA.Graph.{Region, Scalar}
  alias EXLA.Pass
  alias EXLA.Pass.Sliding
  alias EXLA.StableHLO.{Constants, Control, Indexing, Shaping, Value}

  # Of all that a sort or a scatter might hold, these are what XLA dies of.
  @fatal [:select_and_scatter | EXLA.Operations.with_trait(:unfused)]

  @impl true
  def rewrite(%{regions: regions} = operation, _graph),
    do: not Enum.all?(regions, &Scalar.function?/1) and loops(operation)

  defp loops(%{name: :map, operands: inputs, results: results, regions: [function]}) do
    flat = Enum.map(inputs, &Shaping.reshape(&1, {Value.size(&1)}))
    tabulate(results, fn n -> Pass.inline(function, Enum.map(flat, &element(&1, [n]))) end)
  end

  defp loops(%{name: :reduce, results: results, regions: [function]} = operation) do
    {[first | _] = inputs, initial} = Enum.split(operation.operands, length(results))
    axes = operation.attributes[:dimensions]
    shape = {Value.size(hd(results)), Enum.product(Value.sizes!(first, axes))}
    order = (Value.axes(first) -- axes) ++ axes
    rows = Enum.map(inputs, &(&1 |> Shaping.transpose(order) |> Shaping.reshape(shape)))

    tabulate(results, fn row ->
      repeat(elem(shape, 1), initial, fn column, so_far ->
        Pass.inline(function, so_far ++ Enum.map(rows, &element(&1, [row, column])))
      end)
    end)
  end

  defp loops(%{name: :reduce_window, results: results, regions: [function]} = operation) do
    {inputs, initial} = Enum.split(operation.operands, length(results))
    axes = Sliding.axes(operation)
    sizes = Enum.map(axes, & &1.size)
    amounts = for axis <- axes, do: {axis.low, axis.high, axis.base_dilation - 1}
    padded = Enum.zip_with(inputs, initial, &Shaping.pad(&1, &2, amounts))

    tabulate(results, fn n ->
      corner = Enum.zip_with(unravel(n, Value.dims(hd(results))), axes, &multiply(&1, &2.stride))

      repeat(Enum.product(sizes), initial, fn k, so_far ->
        offsets = Enum.zip_with(unravel(k, sizes), axes, &multiply(&1, &2.window_dilation))
        place = Enum.zip_with(corner, offsets, &add/2)
        Pass.inline(function, so_far ++ Enum.map(padded, &element(&1, place)))
      end)
    end)
  end

  defp loops(%{regions: regions}) do
    unless Enum.all?(regions, &Region.all?(&1, fn operation -> operation.name not in @fatal end)),
      do:
        raise(
          ArgumentError,
          "the function of a sort or a scatter can only do arithmetic on scalars"
        )

    nil
  end

  # Tensors like `results`, of what `compute` gives for the number of each element.
  defp tabulate([first | _] = results, compute) do
    count = Value.size(first)

    count
    |> repeat(Enum.map(results, &Constants.constant(0, Value.type(&1), {count})), fn n, tables ->
      Enum.zip_with(
        tables,
        compute.(n),
        &Indexing.dynamic_update_slice(&1, Shaping.reshape(&2, {1}), [n])
      )
    end)
    |> Enum.map(&Shaping.reshape(&1, Value.shape(first)))
  end

  defp repeat(0, state, _step), do: state

  defp repeat(count, state, step) do
    [Constants.constant(0, {:s, 64}) | state]
    |> Control.while(&compare(hd(&1), :lt, count), fn [n | state] ->
      [add(n, 1) | step.(n, state)]
    end)
    |> tl()
  end

  defp element(x, place),
    do: x |> Indexing.dynamic_slice(place, Enum.map(place, fn _ -> 1 end)) |> Shaping.reshape({})

  defp unravel(n, dims) do
    {reversed, _rest} =
      Enum.map_reduce(Enum.reverse(dims), n, &{remainder(&2, &1), divide(&2, &1)})

    Enum.reverse(reversed)
  end
end
