defmodule EXLA.Fuzz.Ops.Signature do
  @moduledoc """
  What Nx does before it calls a backend: works out the result's type and shape, and puts the
  options in their place. This does so for the primitive operations, on operands of one type.
  """

  import EXLA.Fuzz.Number, only: [is_integral: 1, is_complex: 1]
  import EXLA.Fuzz.Tensor, only: [axes: 1, dims: 1]

  alias EXLA.Fuzz.Bounds.Elementwise

  @on_floats [:divide, :sqrt, :floor, :ceil, :round | Elementwise.functions() -- [:pow]]
  @on_integers ~w(quotient bitwise_and bitwise_or bitwise_xor bitwise_not left_shift right_shift
                  population_count count_leading_zeros)a
  @on_any ~w(add subtract multiply negate abs sign min max remainder pow clip)a
  @predicates ~w(equal not_equal less less_equal greater greater_equal logical_and logical_or
                 logical_xor is_nan is_infinity)a
  @scans ~w(cumulative_sum cumulative_product cumulative_max cumulative_min)a
  @windows ~w(window_sum window_product window_max window_min)a

  @doc "The result and the arguments of `EXLA.Ops.lower/3`, or `nil`. Operands need a type and a shape."
  def of(_op, [%{type: type} | _]) when is_complex(type), do: nil

  def of(op, [%{type: type} | _] = args)
      when op in @on_any or (op in @on_floats and not is_integral(type)) or
             (op in @on_integers and is_integral(type)),
      do: uniform(args) && {spec(type, broadcast(args)), args}

  def of(op, args) when op in @predicates,
    do: uniform(args) && {spec({:u, 8}, broadcast(args)), args}

  def of(:select, [_predicate, x, y] = args),
    do: uniform([x, y]) && {spec(x.type, broadcast(args)), args}

  def of(op, [x, type]) when op in [:as_type, :bitcast] and not is_complex(type),
    do: {spec(type, dims(x)), [x]}

  def of(:iota, [shape, opts]), do: {spec(opts[:type], Tuple.to_list(shape)), [opts[:axis]]}
  def of(:reshape, [x, shape]), do: {spec(x.type, Tuple.to_list(shape)), [x]}
  def of(:reverse, [x, opts]), do: {spec(x.type, dims(x)), [x, opts[:axes]]}
  def of(:transpose, [x, opts]), do: {spec(x.type, sizes(x, opts[:axes])), [x, opts[:axes]]}

  def of(:broadcast, [x, shape, opts]),
    do: {spec(x.type, Tuple.to_list(shape)), [x, shape, opts[:axes]]}

  def of(:pad, [x, filler, amounts] = args) do
    dims =
      Enum.zip_with(dims(x), amounts, fn dim, {low, high, gap} ->
        low + high + dim + max(dim - 1, 0) * gap
      end)

    uniform([x, filler]) && {spec(x.type, dims), args}
  end

  def of(:concatenate, [[x | _] = all, [axis: axis]]) do
    length = all |> Enum.map(&elem(&1.shape, axis)) |> Enum.sum()
    uniform(all) && {spec(x.type, List.replace_at(dims(x), axis, length)), [all, axis]}
  end

  def of(:stack, [[x | _] = all, [axis: axis]]),
    do: uniform(all) && {spec(x.type, List.insert_at(dims(x), axis, length(all))), [all, axis]}

  def of(:slice, [x, starts, lengths, [strides: strides]]),
    do:
      {spec(x.type, Enum.zip_with(lengths, strides, &(div(&1 - 1, &2) + 1))),
       [x, starts, lengths, strides]}

  def of(:put_slice, [x, starts, update] = args) do
    fits? =
      length(starts) == length(dims(x)) and length(starts) == length(dims(update)) and
        Enum.all?(Enum.zip_with(dims(update), dims(x), &<=/2))

    fits? && uniform([x, update]) && {spec(x.type, dims(x)), args}
  end

  def of(:take, [x, indices, [axis: axis]] = args),
    do: {spec(x.type, List.flatten(List.replace_at(dims(x), axis, dims(indices)))), args}

  def of(:take_along_axis, [x, indices, _opts] = args), do: {spec(x.type, dims(indices)), args}

  def of(:gather, [x, indices, [axes: axes]] = args),
    do: {spec(x.type, Enum.drop(dims(indices), -1) ++ sizes(x, axes(x) -- axes)), args}

  def of(op, [x, _indices, updates, _opts] = args) when op in [:indexed_add, :indexed_put],
    do: uniform([x, updates]) && {spec(x.type, dims(x)), args}

  def of(op, [x, opts] = args) when op in ~w(sum product reduce_max reduce_min all any)a,
    do:
      {spec(
         if(op in [:all, :any], do: {:u, 8}, else: x.type),
         reduced(x, opts[:axes], opts[:keep_axes])
       ), args}

  def of(op, [x, opts] = args) when op in [:argmax, :argmin],
    do:
      {spec(
         {:s, 32},
         reduced(x, if(opts[:axis], do: [opts[:axis]], else: axes(x)), opts[:keep_axis])
       ), args}

  def of(:reduce, [x, _initial, opts, _fun] = args),
    do: {spec(x.type, reduced(x, opts[:axes], opts[:keep_axes])), args}

  def of(op, [x, _opts] = args) when op == :sort or op in @scans,
    do: {spec(x.type, dims(x)), args}

  def of(:argsort, [x, _opts] = args), do: {spec({:s, 32}, dims(x)), args}

  def of(op, [x, window, opts]) when op in @windows do
    opts = Keyword.put_new(opts, :window_dilations, Enum.map(dims(x), fn _ -> 1 end))

    is_list(opts[:padding]) &&
      {spec(x.type, slid(dims(x), Tuple.to_list(window), opts)), [x, window, opts]}
  end

  def of(:window_reduce, [x, _initial, window, opts, _fun] = args),
    do: with({out, _args} <- of(:window_sum, [x, window, opts]), do: {out, args})

  def of(op, [x, _source, _initial, _window, opts] = args)
      when op in [:window_scatter_max, :window_scatter_min],
      do: is_list(opts[:padding]) && uniform(Enum.take(args, 3)) && {spec(x.type, dims(x)), args}

  def of(:dot, [x, x_contract, batch, y, y_contract, batch] = args) do
    free = &sizes(&1, axes(&1) -- (&2 ++ batch))

    uniform([x, y]) &&
      {spec(x.type, sizes(x, batch) ++ free.(x, x_contract) ++ free.(y, y_contract)), args}
  end

  def of(:conv, [%{type: type} = x, kernel, opts] = args) when not is_integral(type) do
    [batch, _channels | spatial] = sizes(x, opts[:input_permutation])
    [filters, _channels | window] = sizes(kernel, opts[:kernel_permutation])

    if is_list(opts[:padding]) and uniform([x, kernel]) do
      dilated = Enum.zip_with(spatial, opts[:input_dilation], &((&1 - 1) * &2 + 1))
      spatial = slid(dilated, window, [window_dilations: opts[:kernel_dilation]] ++ opts)

      placed =
        Enum.zip(opts[:output_permutation], [
          div(batch, opts[:batch_group_size]),
          filters | spatial
        ])

      {spec(type, placed |> Enum.sort() |> Enum.map(&elem(&1, 1))), args}
    end
  end

  def of(_op, _args), do: nil

  defp spec(type, dims), do: %{type: type, shape: List.to_tuple(dims)}
  defp sizes(x, axes), do: Enum.map(axes, &elem(x.shape, &1))
  defp uniform([x | others]), do: Enum.all?(others, &(&1.type == x.type))

  # Shapes that do not go together get a negative size, which no program keeps.
  defp broadcast(operands) do
    rank = operands |> Enum.map(&tuple_size(&1.shape)) |> Enum.max()

    operands
    |> Enum.map(&(List.duplicate(1, rank - tuple_size(&1.shape)) ++ dims(&1)))
    |> Enum.zip_with(&if(length(Enum.uniq([1 | &1])) > 2, do: -1, else: Enum.max(&1)))
  end

  defp reduced(x, axes, keep?) do
    for {dim, axis} <- Enum.with_index(dims(x)),
        keep? or axis not in axes,
        do: if(axis in axes, do: 1, else: dim)
  end

  defp slid(dims, window, opts) do
    dilations = opts[:window_dilations] || Enum.map(dims, fn _ -> 1 end)

    Enum.zip_with([dims, window, opts[:padding], opts[:strides], dilations], fn
      [dim, size, {low, high}, stride, dilation] ->
        Integer.floor_div(low + dim + high - (size - 1) * dilation - 1, stride) + 1
    end)
  end
end
