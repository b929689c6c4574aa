defmodule EXLA.Direct.Rows do
  @moduledoc false
  # The steps of reductions, windows, scans and sorts. The NIF works along rows, so each first moves
  # its axes to the end.

  import EXLA.Direct.Steps

  alias EXLA.Direct.{Elementwise, Indexed, Movement, Steps}
  alias EXLA.Ops.{Aggregate, Types, Windows}
  alias EXLA.Typespec

  @reducing %{sum: :sum, product: :product, reduce_max: :max, reduce_min: :min}
  @testing %{all: :min, any: :max}
  @sliding Windows.sliding()
  @growing Windows.growing()

  @spec names() :: [atom()]
  def names do
    ~w(argmax argmin sort argsort top_k_indices)a ++
      Enum.flat_map([@reducing, @testing, @sliding, @growing], &Map.keys/1)
  end

  @spec plan(atom(), Typespec.t(), [term()]) :: Steps.t()
  def plan(name, out, [x, opts]) when is_map_key(@reducing, name),
    do: reduce(worked(x, out.type), opts[:axes] || others(x, []), @reducing[name], out)

  def plan(name, out, [x, opts]) when is_map_key(@testing, name),
    do: reduce(Elementwise.truth(x), opts[:axes] || others(x, []), @testing[name], out)

  def plan(name, out, [x, opts]) when name in [:argmax, :argmin] do
    axis = Aggregate.searched_axis(x.shape, out.shape, opts[:axis])
    along = if axis, do: [axis], else: others(x, [])
    rows = rows(worked(x), along)
    step = {:position, rows.step, count(x, along), name == :argmax, opts[:tie_break] == :high}
    new(step, {:s, 64}, out.shape, [rows], 3 * count(x))
  end

  def plan(name, out, [x, window, opts]) when is_map_key(@sliding, name) do
    x = worked(x, out.type)
    monoid = @sliding[name]
    amounts = for {low, high} <- opts[:padding], do: {low, high, 0}
    padded = Movement.pad(x, scalar(identity(monoid, out.type), x.type), amounts)
    corners = stepping(padded, out.shape, opts[:strides])
    inside = stepping(padded, window, opts[:window_dilations])

    # The compiled operation explains a window that does not fit.
    for {{size, stride}, reach} <-
          Enum.zip(axes(padded), Enum.zip_with(corners, inside, &reach/2)),
        reach >= size * stride,
        do: throw(:unsupported)

    windows = view(padded, 0, corners ++ inside)
    reduce(windows, others(windows, others(x, [])), monoid, out)
  end

  def plan(name, out, [x, opts]) when is_map_key(@growing, name) do
    monoid = @growing[name]
    axis = opts[:axis]
    turn = &if(opts[:reverse], do: Movement.reverse(&1, [axis]), else: &1)
    rows = x |> worked(out.type) |> turn.() |> rows([axis])
    scan = &new({:scan, &1.step, count(x, [axis]), monoid}, &1.type, &1.shape, [&1], 4 * count(x))
    rows |> accumulating(monoid, scan) |> back(axis) |> turn.()
  end

  def plan(:sort, _out, [%{shape: {}} = x, _opts]), do: x
  def plan(:argsort, out, [%{shape: {}}, _opts]), do: scalar(0, out.type)

  def plan(:sort, out, [x, opts]),
    do: Indexed.plan(:take_along_axis, out, [x, plan(:argsort, out, [x, opts]), opts])

  def plan(:argsort, _out, [x, opts]) do
    rows = rows(worked(x), [opts[:axis]])
    length = count(x, [opts[:axis]])
    step = {:argsort, rows.step, length, opts[:direction] == :desc}
    work = count(x) * round(5 + 3 * :math.log2(length))
    step |> new({:s, 64}, rows.shape, [rows], work) |> back(opts[:axis])
  end

  # Those of `EXLA.Ops.Ordering.top_k/2`.
  def plan(:top_k_indices, out, [x]) do
    order = plan(:argsort, out, [x, [axis: tuple_size(x.shape) - 1, direction: :desc]])
    view(order, 0, stepping(order, out.shape, List.duplicate(1, tuple_size(x.shape))))
  end

  defp reduce(x, along, monoid, out) do
    reduce =
      &new({:reduce, &1.step, count(x, along), monoid}, &1.type, out.shape, [&1], 2 * count(x))

    accumulating(rows(x, along), monoid, reduce)
  end

  defp accumulating(rows, monoid, step) when monoid in [:sum, :product],
    do: accumulated(rows, step)

  defp accumulating(rows, _monoid, step), do: rounded(step.(rows))

  defp rows(x, along), do: transpose(x, others(x, along) ++ along)

  defp back(%{shape: shape} = rows, axis) do
    last = tuple_size(shape) - 1
    transpose(rows, List.insert_at(others(rows, [last]), axis, last))
  end

  defp identity(:sum, _type), do: 0
  defp identity(:product, _type), do: 1
  defp identity(:max, type), do: Types.lowest(type)
  defp identity(:min, type), do: Types.highest(type)

  defp stepping(x, shape, steps) do
    Enum.zip_with([axes(x), Tuple.to_list(shape), steps], fn [{_size, stride}, count, step] ->
      {count, stride * step}
    end)
  end

  defp reach({corners, stride}, {size, dilation}),
    do: (corners - 1) * stride + (size - 1) * dilation
end
