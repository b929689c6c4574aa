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

  def lower(:argmax, _out, [x, opts]), do: position(worked(x), :gt, opts[:axis], opts[:tie_break])
  def lower(:argmin, _out, [x, opts]), do: position(worked(x), :lt, opts[:axis], opts[:tie_break])

  def lower(:reduce, out, [x, initial, opts, fun]) do
    axes = axes(x, opts)
    sizes = Enum.with_index(Value.dims(x), &if(&2 in axes, do: &1, else: 1))

    reduce =
      if Builder.platform() == :host,
        do: &in_order(&1, &2, sizes, [strides: sizes], &3),
        else: &HLO.reduce(&1, &2, axes, &3)

    fold(x, initial, Enum.product(sizes), out, fun, reduce)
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

    if count == 1 do
      elements = x |> reduce.(initial, fn _acc, element -> element end) |> HLO.reshape(out.shape)
      map([elements, HLO.broadcast(initial, out.shape)], step)
    else
      reduce.(x, initial, &step.(&2, &1))
    end
  end

  @doc """
  `reduce_window` that meets each element in turn, and the initial value once.

  XLA takes the initial value for an identity. It would drop padding made of it, and turn a window
  with no stride that covers an axis into a tree of reductions that each start from it.
  """
  @spec in_order(Value.t(), Value.t(), [pos_integer()], keyword(), function()) :: Value.t()
  def in_order(x, initial, sizes, geometry, fun) do
    strides =
      Enum.zip_with([Value.dims(x), sizes, geometry[:strides]], fn [dim, size, stride] ->
        if size == dim, do: dim, else: stride
      end)

    [x] = HLO.optimization_barrier([x])
    HLO.reduce_window(x, initial, sizes, Keyword.put(geometry, :strides, strides), fun)
  end

  defp map([first | _] = values, fun) do
    region = Builder.region(Enum.map(values, &Value.resized(&1, [])), &apply(fun, &1))

    hd(
      Builder.emit("stablehlo.map", values, [first.typespec], [dimensions: Value.axes(first)], [
        region
      ])
    )
  end

  defp axes(x, opts), do: opts[:axes] || Value.axes(x)

  defp position(x, better, nil, tie),
    do: position(HLO.reshape(x, {Tuple.product(Value.shape(x))}), better, 0, tie)

  # The last NaN wins over everything, as in `Nx.BinaryBackend`.
  defp position(x, better, axis, tie) do
    {type, indices} = {Value.type(x), Movement.positions(Value.shape(x), axis)}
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
