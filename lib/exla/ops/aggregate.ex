defmodule EXLA.Ops.Aggregate do
  @moduledoc false
  # Reductions over whole axes.

  import EXLA.Ops.Types

  alias EXLA.Ops.Movement
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.{Builder, Value}
  alias EXLA.Typespec

  @type monoid :: :sum | :product | :max | :min
  @type reducer :: (element :: Value.t(), accumulator :: Value.t() -> Value.t())

  @monoids %{sum: :sum, product: :product, reduce_max: :max, reduce_min: :min}

  @spec names() :: [atom()]
  def names, do: Map.keys(@monoids) ++ ~w(all any argmax argmin reduce)a

  @spec lower(atom(), Typespec.t(), [term()]) :: Value.t()
  def lower(name, out, [x, opts]) when is_map_key(@monoids, name) do
    {identity, combine} = monoid(@monoids[name], out.type)
    HLO.reduce(cast(x, working(out.type)), identity, axes(x, opts), combine)
  end

  def lower(:all, _out, [x, opts]),
    do: HLO.reduce(truth(x), HLO.constant(true, {:pred, 8}), axes(x, opts), &HLO.bitwise_and/2)

  def lower(:any, _out, [x, opts]),
    do: HLO.reduce(truth(x), HLO.constant(false, {:pred, 8}), axes(x, opts), &HLO.bitwise_or/2)

  def lower(name, out, [x, opts]) when name in [:argmax, :argmin] do
    axis = searched_axis(Value.shape(x), out.shape, opts[:axis])
    position(worked(x), if(name == :argmax, do: :gt, else: :lt), axis, opts[:tie_break])
  end

  def lower(:reduce, out, [x, initial, opts, fun]) do
    axes = axes(x, opts)
    fold(x, initial, Enum.product(Value.sizes!(x, axes)), out, fun, &HLO.reduce(&1, &2, axes, &3))
  end

  @doc "The identity and the operation, in the working type of `type`."
  @spec monoid(monoid(), Typespec.type()) :: {Value.t(), reducer()}
  def monoid(:sum, type), do: {HLO.constant(0, working(type)), &HLO.add/2}
  def monoid(:product, type), do: {HLO.constant(1, working(type)), &HLO.multiply/2}
  def monoid(:max, type), do: {HLO.constant(lowest(type), working(type)), &HLO.maximum/2}
  def monoid(:min, type), do: {HLO.constant(highest(type), working(type)), &HLO.minimum/2}

  @doc """
  Folds `count` elements into each result with a user's function. `reduce` says which elements.
  XLA drops the function from a reduction of single elements, so those are mapped instead.
  """
  @spec fold(Value.t(), Value.t(), pos_integer(), Typespec.t(), reducer(), function()) ::
          Value.t()
  def fold(x, initial, count, %{type: type} = out, fun, reduce) do
    [x, initial] = Enum.map([x, initial], &cast(&1, storage(type)))

    step = fn element, acc ->
      fun.(cast(element, type), cast(acc, type)) |> cast(type) |> stored()
    end

    in_order = &Builder.composite(:fold, [x, initial], [], fn -> reduce.(x, initial, &1) end)

    if count == 1 do
      elements = HLO.reshape(in_order.(fn _acc, element -> element end), out.shape)
      map([elements, HLO.broadcast(initial, out.shape)], step)
    else
      in_order.(&step.(&2, &1))
    end
  end

  defp map([first | _] = values, fun) do
    region = Builder.region(Enum.map(values, &Value.resized(&1, [])), &apply(fun, &1))
    Builder.op(:map, values, first.typespec, [dimensions: Value.axes(first)], [region])
  end

  @doc """
  The axis along which `argmax` or `argmin` searches. For a whole vectorized tensor with `:keep_axis`,
  Nx flattens it into its last axis, but names the first of the kept ones.
  """
  @spec searched_axis(tuple(), tuple(), Value.axis() | nil) :: Value.axis() | nil
  def searched_axis(shape, out_shape, axis) when elem(shape, axis) == 1,
    do:
      if(Tuple.product(shape) == Tuple.product(out_shape), do: axis, else: tuple_size(shape) - 1)

  def searched_axis(_shape, _out_shape, axis), do: axis

  defp axes(x, opts), do: opts[:axes] || Value.axes(x)

  defp position(x, better, nil, tie),
    do: position(HLO.reshape(x, {Tuple.product(Value.shape(x))}), better, 0, tie)

  defp position(x, better, axis, tie) do
    attributes = [of: if(better == :gt, do: :max, else: :min), axis: axis, last: tie == :high]
    Builder.composite(:position, [x], attributes, fn -> search(x, better, axis, tie) end)
  end

  # The last NaN wins over everything, as in `Nx.BinaryBackend`.
  defp search(x, better, axis, tie) do
    type = Value.type(x)
    indices = Movement.positions(Value.shape(x), axis)
    worst = if better == :gt, do: lowest(type), else: highest(type)
    {nowhere, closer} = if tie == :high, do: {-1, :gt}, else: {highest(Value.type(indices)), :lt}
    initial = [HLO.constant(worst, type), HLO.constant(nowhere, Value.type(indices))]

    [_best, index] =
      HLO.reduce([x, indices], initial, [axis], fn [a, i], [b, j] ->
        by_value =
          HLO.select(HLO.compare(a, :eq, b), HLO.compare(i, closer, j), HLO.compare(a, better, b))

        first? = HLO.select(nan?(a), HLO.select(nan?(b), HLO.compare(i, :gt, j), true), by_value)
        [HLO.select(first?, a, b), HLO.select(first?, i, j)]
      end)

    index
  end
end
