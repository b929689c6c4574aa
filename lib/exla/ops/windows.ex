defmodule EXLA.Ops.Windows do
  @moduledoc false
  # Reductions over windows, and cumulative ones.

  import EXLA.Ops.Types

  alias EXLA.Ops.Aggregate
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.{Builder, Value, Window}
  alias EXLA.Typespec

  @sliding %{window_sum: :sum, window_product: :product, window_max: :max, window_min: :min}
  @growing %{
    cumulative_sum: :sum,
    cumulative_product: :product,
    cumulative_max: :max,
    cumulative_min: :min
  }
  @scattering %{window_scatter_max: :ge, window_scatter_min: :le}

  @doc "What each operation on windows combines their elements with."
  @spec sliding() :: %{atom() => atom()}
  def sliding, do: @sliding

  @doc "The same for the cumulative operations."
  @spec growing() :: %{atom() => atom()}
  def growing, do: @growing

  @spec names() :: [atom()]
  def names, do: [:window_reduce | Enum.flat_map([@sliding, @growing, @scattering], &Map.keys/1)]

  @spec lower(atom(), Typespec.t(), [term()]) :: Value.t()
  def lower(name, out, [x, window, opts]) when is_map_key(@sliding, name) do
    check_fit!(x, window, opts)
    {identity, combine} = Aggregate.monoid(@sliding[name], out.type)
    geometry = Keyword.take(opts, [:padding, :strides, :window_dilations])

    HLO.reduce_window(
      cast(x, working(out.type)),
      identity,
      Tuple.to_list(window),
      geometry,
      combine
    )
  end

  def lower(name, out, [x, opts]) when is_map_key(@growing, name) do
    x = cast(x, working(out.type))
    monoid = @growing[name]
    attributes = [operation: monoid, axis: opts[:axis], reverse: !!opts[:reverse]]

    # A complex minimum or maximum has no identity, and Nx allows it only of one element.
    if is_complex_type(out.type) and Value.sizes!(x, [opts[:axis]]) == [1],
      do: x,
      else: Builder.composite(:scan, [x], attributes, fn -> grow(x, monoid, out.type, opts) end)
  end

  # Here and below, Nx pads with the initial value, which then takes part like any element.
  def lower(:window_reduce, out, [x, initial, window, opts, fun]) do
    check_fit!(x, window, opts)
    [x, initial] = Enum.map([x, initial], &cast(&1, storage(out.type)))
    geometry = Keyword.take(opts, [:strides, :window_dilations])
    reduce = &HLO.reduce_window(&1, &2, Tuple.to_list(window), geometry, &3)

    Aggregate.fold(
      pad(x, initial, opts[:padding]),
      initial,
      Tuple.product(window),
      out,
      fun,
      reduce
    )
  end

  def lower(name, out, [x, source, initial, window, opts]) do
    [x, source, initial] = Enum.map([x, source, initial], &cast(&1, working(out.type)))

    if fits?(x, window, opts),
      do: HLO.add(scatter(x, source, initial, window, opts, @scattering[name]), initial),
      else: HLO.broadcast(initial, out.shape)
  end

  defp scatter(x, source, initial, window, opts, beats) do
    keep? = &HLO.bitwise_not(HLO.compare(&2, beats, &1))
    zero = HLO.constant(0, Value.type(x))

    x
    |> pad(initial, opts[:padding])
    |> HLO.select_and_scatter(
      source,
      zero,
      Tuple.to_list(window),
      [strides: opts[:strides]],
      keep?
    )
    |> pad(zero, for({low, high} <- opts[:padding], do: {-low, -high}))
  end

  # Nx counts one position for a window that is too large by less than its stride.
  defp fits?(x, window, opts) do
    geometry = Window.new(tuple_size(window), Keyword.take(opts, [:padding, :window_dilations]))
    0 not in Window.positions(geometry, Value.dims(x), Tuple.to_list(window))
  end

  defp check_fit!(x, window, opts) do
    unless fits?(x, window, opts) do
      raise ArgumentError,
            "the window #{inspect(window)} does not fit in #{x.typespec} " <>
              "with the padding #{inspect(opts[:padding])}"
    end
  end

  defp grow(x, monoid, type, opts) do
    {identity, combine} = Aggregate.monoid(monoid, type)
    sizes = Enum.with_index(Value.dims(x), &if(&2 == opts[:axis], do: &1, else: 1))
    padding = for size <- sizes, do: if(opts[:reverse], do: {0, size - 1}, else: {size - 1, 0})
    HLO.reduce_window(x, identity, sizes, [padding: padding], combine)
  end

  defp pad(x, filler, pairs),
    do: HLO.pad(x, filler, for({low, high} <- pairs, do: {low, high, 0}))
end
