defmodule EXLA.StableHLO.Reduction do
  @moduledoc """
  Reductions, windows and sorting.

  These take a value and a function of two scalars, or a list of values and a function
  of two lists of scalars. The function cannot use values from outside it.
  """

  alias EXLA.StableHLO.{Builder, Constants, Elementwise, Value, Window}
  alias EXLA.Typespec

  @type values :: Value.t() | [Value.t()]
  @type combiner :: (values(), values() -> values())

  @doc """
  Folds `axes` away, in any order, starting from the scalar `initial`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[[1, 2], [3, 4]], 0], &HLO.reduce(&1, &2, [1], fn a, b -> HLO.maximum(a, b) end))
      [2, 4]
  """
  @spec reduce(values(), values(), [Value.axis()], combiner()) :: values()
  def reduce(values, initial, axes, fun) do
    [first | _] = List.wrap(values)
    Value.sizes!(first, axes)
    dims = Value.sizes!(first, Value.axes(first) -- axes)
    fold(:reduce, values, initial, dims, [dimensions: Enum.sort(axes)], fun)
  end

  @doc """
  Adds up `axes`, by default all.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[[1, 2], [3, 4]]], &HLO.sum(&1, [0]))
      [4, 6]
  """
  @spec sum(Value.t(), [Value.axis()] | nil) :: Value.t()
  def sum(x, axes \\ nil) do
    reduce(x, Constants.constant(0, Value.type(x)), axes || Value.axes(x), &Elementwise.add/2)
  end

  @doc """
  Folds each position of a window with the given `sizes`.

  The options `:strides`, `:padding` (pairs), `:base_dilations` and `:window_dilations`
  have an entry for each axis.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[1, 2, 3], 0], &HLO.reduce_window(&1, &2, [2], [], fn a, b -> HLO.add(a, b) end))
      [3, 5]
  """
  @spec reduce_window(values(), values(), [pos_integer()], keyword(), combiner()) :: values()
  def reduce_window(values, initial, sizes, opts, fun) do
    dims = values |> List.wrap() |> hd() |> Value.dims()
    window = Window.new(length(dims), opts)

    attributes = [
      window_dimensions: sizes,
      window_strides: window.strides,
      base_dilations: window.base_dilations,
      window_dilations: window.window_dilations,
      padding: window.padding
    ]

    positions = Window.positions(window, dims, sizes)
    fold(:reduce_window, values, initial, positions, attributes, fun)
  end

  @doc """
  Picks an element of each window of `x`, and adds that window's element of `source` at its
  place in a tensor of `initial`. `keep?` says whether its first argument beats its second.

  The options are `:strides` and `:padding`.

      iex> alias EXLA.StableHLO, as: HLO
      iex> greater? = &HLO.compare(&1, :ge, &2)
      iex> EXLA.Lists.run([[1, 9, 3], [5, 1], 0], &HLO.select_and_scatter(&1, &2, &3, [2], [], greater?))
      [0, 6, 0]
  """
  @spec select_and_scatter(
          Value.t(),
          Value.t(),
          Value.t(),
          [pos_integer()],
          keyword(),
          combiner()
        ) ::
          Value.t()
  def select_and_scatter(x, source, initial, sizes, opts, keep?) do
    window = Window.new(length(sizes), Keyword.validate!(opts, [:strides, :padding]))
    scalars = [initial.typespec, initial.typespec]
    regions = for fun <- [keep?, &Elementwise.add/2], do: Builder.region(scalars, &apply(fun, &1))

    attributes = [
      window_dimensions: sizes,
      window_strides: window.strides,
      padding: window.padding
    ]

    Builder.op(:select_and_scatter, [x, source, initial], x.typespec, attributes, regions)
  end

  @doc """
  Sorts along `axis`, keeping ties in order. `before?` must be a strict order.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[2, 3, 1]], &HLO.sort(&1, 0, fn a, b -> HLO.compare(a, :lt, b) end))
      [1, 2, 3]
  """
  @spec sort(values(), Value.axis(), combiner()) :: values()
  def sort(values, axis, before?) do
    list = List.wrap(values)
    Value.sizes!(hd(list), [axis])
    scalars = for value <- list, _side <- 1..2, do: Value.resized(value, [])

    region =
      Builder.region(scalars, fn pairs ->
        before?.(like(Enum.take_every(pairs, 2), values), like(Enum.drop_every(pairs, 2), values))
      end)

    Builder.expect!(region.results, [Typespec.tensor({:pred, 8}, {})], "the comparison to return")
    attributes = [dimension: axis, is_stable: true]

    :sort
    |> Builder.emit(list, Enum.map(list, & &1.typespec), attributes, [region])
    |> like(values)
  end

  @doc """
  The `k` largest elements along the last axis, and their `{:s, 32}` indices.

      iex> alias EXLA.StableHLO, as: HLO
      iex> EXLA.Lists.run([[2, 3, 1]], &HLO.top_k(&1, 2))
      [[3, 2], [1, 0]]
  """
  @spec top_k(Value.t(), non_neg_integer()) :: [Value.t()]
  def top_k(x, k) do
    typespec = Value.resized(x, List.replace_at(Value.dims(x), -1, k))
    Builder.emit(:top_k, [x], [typespec, Typespec.to_type(typespec, {:s, 32})], k: k)
  end

  defp fold(name, values, initial, dims, attributes, fun) do
    list = List.wrap(values)
    initial = List.wrap(initial)
    scalars = Enum.map(list, &Value.resized(&1, []))
    Builder.expect!(initial, scalars, "to start from")

    region =
      Builder.region(scalars ++ scalars, fn parameters ->
        {left, right} = Enum.split(parameters, length(list))
        fun.(like(left, values), like(right, values))
      end)

    Builder.expect!(region.results, scalars, "the reduction's function to return")

    name
    |> Builder.emit(list ++ initial, Enum.map(list, &Value.resized(&1, dims)), attributes, [
      region
    ])
    |> like(values)
  end

  defp like([single], %Value{}), do: single
  defp like(list, _values), do: list
end
