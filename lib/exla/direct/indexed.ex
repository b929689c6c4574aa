defmodule EXLA.Direct.Indexed do
  @moduledoc false
  # The steps of the operations of `EXLA.Ops.Indexed`. Each reads or writes windows of one layout,
  # which begin at their origins, moved on by their indices.

  import EXLA.Direct.Steps

  alias EXLA.Direct.{Elementwise, Movement, Steps}
  alias EXLA.Ops.Types
  alias EXLA.{Sums, Typespec}

  @index {:s, 64}
  @per_window 15

  @spec names() :: [atom()]
  def names, do: EXLA.Ops.Indexed.names()

  @spec plan(atom(), Typespec.t(), [term()]) :: Steps.t()
  def plan(:slice, out, [x, starts, lengths, steps]) do
    window =
      Enum.zip_with([Tuple.to_list(out.shape), axes(x), steps], fn [size, {_, stride}, step] ->
        {size, stride * step}
      end)

    case corner(x, starts, lengths) do
      {start, nil, []} -> view(x, start, window)
      {start, indices, indexed} -> gather(x, out, {start, [], indices, indexed, window, true})
    end
  end

  def plan(:put_slice, out, [x, starts, update]) do
    x = convert(x, out.type)
    update = convert(update, out.type)
    lengths = Tuple.to_list(update.shape)
    window = Enum.zip_with(lengths, axes(x), &{&1, elem(&2, 1)})

    case corner(x, starts, lengths) do
      {start, nil, []} -> write(x, [{update, start, window}])
      {start, at, indexed} -> scatter(x, update, {start, [], at, indexed, window, true}, false)
    end
  end

  def plan(:take, out, [x, indices, opts]) do
    {outer, [indexed | inner]} = Enum.split(axes(x), opts[:axis])
    repeated = view(index(indices), 0, still(outer) ++ [{count(indices), 1}])
    gather(x, out, {0, outer ++ [{count(indices), 0}], repeated, [indexed], inner, true})
  end

  def plan(:take_along_axis, out, [x, indices, opts]) do
    axis = opts[:axis]
    indexed = Enum.fetch!(axes(x), axis)
    origins = List.replace_at(axes(x), axis, {elem(out.shape, axis), 0})
    gather(x, out, {0, origins, index(indices), [indexed], [], true})
  end

  def plan(:gather, out, [x, indices, opts]), do: gather(x, out, windows(x, indices, opts, true))

  def plan(:indexed_put, %{type: type}, [x, indices, updates, opts]),
    do: scatter(convert(x, type), convert(updates, type), windows(x, indices, opts, false), false)

  def plan(:indexed_add, %{type: type}, [x, indices, updates, opts]) do
    windows = windows(x, indices, opts, false)
    x = worked(x, type)
    add = &scatter(&1, updates |> worked(type) |> convert(&1.type), windows, true)
    if Sums.long?(elem(indices.shape, 0)), do: accumulated(x, add), else: rounded(add.(x))
  end

  defp windows(x, indices, opts, clamp?) do
    indexed = pick(axes(x), opts[:axes])
    rest = pick(axes(x), others(x, opts[:axes]))
    if indexed == [], do: throw(:unsupported)
    {0, [{div(count(indices), length(indexed)), 0}], index(indices), indexed, rest, clamp?}
  end

  # The offset that the starts which are integers give, and the others as indices with their axes.
  defp corner(x, starts, lengths) do
    ranges = Enum.zip_with(axes(x), lengths, fn {size, stride}, n -> {size - n + 1, stride} end)
    {fixed, moving} = starts |> Enum.zip(ranges) |> Enum.split_with(&is_integer(elem(&1, 0)))

    start =
      Enum.sum(for {at, {size, stride}} <- fixed, do: (at |> min(size - 1) |> max(0)) * stride)

    {indices, indexed} = Enum.unzip(moving)
    row = %Typespec{type: @index, shape: {length(indices)}}

    {start, if(moving != [], do: Movement.plan(:stack, row, [Enum.map(indices, &index/1), 0])),
     indexed}
  end

  defp gather(x, out, {_, _, indices, _, _, _} = windows) do
    step = {:gather, x.step, put_elem(windows, 2, indices.step)}
    new(step, x.type, out.shape, [x, indices], 2 * count(out) + @per_window * count(indices))
  end

  defp scatter(x, updates, {_, _, indices, _, _, _} = windows, add?) do
    step = {:scatter, x.step, updates.step, put_elem(windows, 2, indices.step), add?}
    work = count(x) + 2 * count(updates) + @per_window * count(indices)
    new(step, x.type, x.shape, [x, indices, updates], work)
  end

  defp still(axes), do: for({size, _stride} <- axes, do: {size, 0})

  defp index(%{type: {:u, 64}} = x),
    do: convert(Elementwise.map(:min, [x, scalar(Types.highest(@index), x.type)], x), @index)

  defp index(x), do: convert(x, @index)
end
