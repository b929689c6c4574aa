defmodule EXLA.Fusion.View do
  @moduledoc false
  # A tensor as strides into another, so that a kernel reads it where it lies. Reshapes,
  # transposes, broadcasts and exact conversions then cost nothing.

  alias EXLA.Graph
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  @enforce_keys [:source, :factors]
  defstruct @enforce_keys

  @type stride :: integer()
  @typedoc "The factors are nested loops over the source's elements, the outermost first."
  @type t :: %__MODULE__{source: Value.t(), factors: [{size :: pos_integer(), stride()}]}

  @bytes [s: 8, u: 8, pred: 8]
  @halves [bf: 16, f: 16]

  @doc "Whether the kernels read this type. Each of its values is also an f32."
  @spec readable?(Value.t()) :: boolean()
  def readable?(value), do: Value.type(value) in [{:f, 32} | @halves ++ @bytes]

  @doc "Whether a conversion to `to` keeps every value of `from`, and both are readable."
  @spec widening?(Value.t(), Value.t()) :: boolean()
  def widening?(from, to) do
    case {Value.type(from), Value.type(to)} do
      {{:pred, 8}, _any} -> readable?(to)
      {narrow, {:f, 32}} -> narrow in @halves or narrow in @bytes
      {narrow, wide} -> narrow in @bytes and wide in @halves
    end
  end

  @doc "A value that is not empty, with its axes in this order."
  @spec new(Value.t(), [Value.axis()]) :: t()
  def new(value, axes) do
    dense = List.to_tuple(dense(Value.dims(value)))
    %__MODULE__{source: value, factors: merged(Enum.map(axes, &elem(dense, &1)))}
  end

  @spec new(Value.t()) :: t()
  def new(value), do: new(value, Value.axes(value))

  @doc "By these loops, of which any that follow on from each other are merged."
  @spec of(Value.t(), [{pos_integer(), stride()}]) :: t()
  def of(source, factors), do: %__MODULE__{source: source, factors: merged(factors)}

  @doc "The factors by which what is left after reducing `axes` of a value is spread back over it."
  @spec spread([pos_integer()], [Value.axis()]) :: [{pos_integer(), stride()}]
  def spread(dims, axes) do
    kept = dense(Enum.with_index(dims, &if(&2 in axes, do: 1, else: &1)))

    Enum.zip(dims, kept)
    |> Enum.with_index(fn {dim, {_one, stride}}, axis ->
      {dim, if(axis in axes, do: 0, else: stride)}
    end)
    |> merged()
  end

  @doc "This view and those into what its source is made from, the deepest first."
  @spec all(t(), Graph.t()) :: [t(), ...]
  def all(view, graph) do
    view
    |> Stream.unfold(&(&1 && {&1, through(&1, Graph.producer(graph, &1.source))}))
    |> Enum.reverse()
  end

  @doc "The view into the operand of the operation that makes its source, if there is one."
  @spec through(t(), Operation.t() | nil) :: t() | nil
  def through(view, %{name: :reshape, operands: [x]}), do: %{view | source: x}

  def through(view, %{name: :convert, operands: [x], results: [result]}),
    do: if(widening?(x, result), do: %{view | source: x})

  def through(view, %{name: :transpose, operands: [x], attributes: [permutation: order]}),
    do: compose(view, new(x, order))

  def through(view, %{name: :broadcast_in_dim, operands: [x], results: [result]} = broadcast) do
    places = Enum.zip(broadcast.attributes[:broadcast_dimensions], dense(Value.dims(x)))
    strides = for {axis, {size, stride}} <- places, size > 1, into: %{}, do: {axis, stride}
    factors = Enum.with_index(Value.dims(result), &{&1, Map.get(strides, &2, 0)})
    compose(view, of(x, factors))
  end

  def through(_view, _other), do: nil

  @doc "A stride for each of these sizes, if it takes no more than that."
  @spec strides(t(), [pos_integer()]) :: [stride()] | nil
  def strides(view, sizes), do: strides(view.factors, sizes, [])

  defp strides([], [], found), do: Enum.reverse(found)
  defp strides(factors, [1 | sizes], found), do: strides(factors, sizes, [0 | found])

  defp strides([{whole, stride} | factors], [size | sizes], found) when rem(whole, size) == 0 do
    rest = div(whole, size)
    strides(merged([{rest, stride} | factors]), sizes, [rest * stride | found])
  end

  defp strides(_factors, _sizes, _found), do: nil

  @doc "Sizes that multiply to `count`, and give the outermost loops of each view a stride."
  @spec batch([t()], pos_integer()) :: [pos_integer()] | nil
  def batch(views, count) do
    cuts = Enum.flat_map(views, fn view -> Enum.scan(view.factors, 1, &(elem(&1, 0) * &2)) end)
    cuts = Enum.sort(Enum.uniq([1, count | Enum.filter(cuts, &(&1 < count))]))
    pairs = Enum.zip(tl(cuts), cuts)

    if Enum.all?(pairs, fn {cut, before} -> rem(cut, before) == 0 end),
      do: Enum.map(pairs, fn {cut, before} -> div(cut, before) end)
  end

  @doc "These sizes, cut so that the view has a stride for each, and those strides."
  @spec refine(t(), [pos_integer()]) :: {[pos_integer()], [stride()]} | nil
  def refine(view, sizes) do
    so_far = %{view | factors: Enum.map(sizes, &{&1, 0})}

    with [_ | _] = finer <- batch([so_far, view], Enum.product(sizes)),
         [_ | _] = strides <- strides(view, finer),
         do: {finer, strides},
         else: (_other -> nil)
  end

  @doc "The view into the source of `inner`, which is a view of the source of `view`."
  @spec compose(t(), t()) :: t() | nil
  def compose(view, inner) do
    digits = Enum.zip(dense(Enum.map(inner.factors, &elem(&1, 0))), inner.factors)
    factors = Enum.flat_map(view.factors, &cut(&1, digits))
    if nil not in factors, do: %{inner | factors: merged(factors)}
  end

  # A factor is cut wherever one of the inner view ends within it.
  defp cut({_size, 0} = repeated, _digits), do: [repeated]

  defp cut({size, stride}, digits) do
    for {{count, unit}, {_count, new_stride}} <- digits,
        {low, high} = {max(stride, unit), min(size * stride, count * unit)},
        low < high do
      multiples = [{low, stride}, {low, unit}, {high, low}, {size * stride, high}]

      if Enum.all?([{count * unit, high} | multiples], fn {a, b} -> rem(a, b) == 0 end),
        do: {div(high, low), div(low, unit) * new_stride}
    end
  end

  defp dense(dims), do: elem(List.foldr(dims, {[], 1}, &outer/2), 0)
  defp outer(dim, {inner, stride}), do: {[{dim, stride} | inner], dim * stride}

  defp merged(factors) do
    List.foldr(factors, [], fn
      {1, _stride}, inner -> inner
      {size, step}, [{n, stride} | inner] when step == n * stride -> [{size * n, stride} | inner]
      factor, inner -> [factor | inner]
    end)
  end
end
