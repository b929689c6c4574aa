defmodule EXLA.Test.Draw do
  @moduledoc "Draws operations of Nx at random, each as `{name, arguments}`."

  import Enum, only: [random: 1]

  @integers for kind <- [:s, :u], bits <- [2, 4, 8, 16, 32, 64], do: {kind, bits}
  @floats [f: 32, f: 32, f: 64, f: 16, bf: 16, f: 8, f8_e4m3fn: 8]
  @reals @integers ++ @floats ++ @floats
  @all @reals ++ [c: 64, c: 64, c: 128]

  @analytic ~w(exp expm1 log log1p sigmoid sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sqrt rsqrt)a

  def families, do: ~w(unary binary integer movement indexing aggregate window ordering linear)a

  def operation(:unary) do
    case random(1..4) do
      1 ->
        {random(@analytic ++ ~w(cbrt erf erfc)a),
         [tensor(shape(), @reals, random([:tame, :special]))]}

      2 ->
        {random(~w(negate abs real imag conjugate is_nan is_infinity logical_not)a),
         [tensor(shape(), @all, :wild)]}

      3 ->
        {random(~w(floor ceil round sign)a), [tensor(shape(), @reals, :extreme)]}

      4 ->
        {:as_type, [tensor(shape(), @all, :wild), random(@all)]}
    end
  end

  def operation(:binary) do
    shape = shape()
    pair = &Enum.shuffle([tensor(shape, &1, &2), tensor(narrower(shape), &1, &2)])

    case random(1..6) do
      1 ->
        {random(~w(add subtract multiply)a), pair.(@reals, :wild)}

      2 ->
        {random(~w(add subtract multiply divide)a),
         List.update_at(pair.(@all, :tame), 1, &nonzero/1)}

      3 ->
        {random(~w(equal not_equal less less_equal greater greater_equal)a), pair.(@reals, :wild)}

      4 ->
        {random(~w(logical_and logical_or logical_xor min max)a), pair.(@reals -- [u: 64], :wild)}

      5 ->
        {random(~w(remainder atan2 pow)a), pair.(@reals, :tame)}

      6 ->
        random(
          select: for(_ <- 1..3, do: tensor(shape, @reals, :wild)),
          clip: for(s <- [shape, {}, {}], do: tensor(s, @reals, :special))
        )
    end
  end

  def operation(:integer) do
    {shape, type} = {shape(), random(@integers)}
    x = tensor(shape, [type], :extreme)
    amounts = fill(shape, {:u, 8}, fn -> random([0, 1, 3, 7, 8, 31, 33, 64, 100]) end)

    case random(1..5) do
      1 ->
        {random(~w(bitwise_and bitwise_or bitwise_xor)a), [x, tensor(shape, @integers, :extreme)]}

      2 ->
        {random(~w(quotient remainder)a), [x, tensor({}, [type], :extreme)]}

      3 ->
        {random(~w(left_shift right_shift pow)a), [x, amounts]}

      4 ->
        {random(~w(bitwise_not population_count count_leading_zeros)a), [x]}

      5 ->
        {:bitcast, [x, {random([:s, :u]), elem(type, 1)}]}
    end
  end

  def operation(:movement) do
    x = tensor(shape(1), @all, :wild)
    others = fn -> for _ <- 1..random(1..2), do: tensor(x.shape, @all, :special) end

    random(
      transpose: [x, [axes: Enum.shuffle(Nx.axes(x))]],
      reverse: [x, [axes: some_axes(x)]],
      reshape: [x, {Nx.size(x)}],
      broadcast: [x, Tuple.insert_at(x.shape, 0, 2)],
      pad: [
        x,
        tensor({}, [x.type], :wild),
        for(_ <- Nx.axes(x), do: {random(-1..2), random(1..2), random(0..2)})
      ],
      concatenate: [[x | others.()], [axis: random(Nx.axes(x))]],
      stack: [[x | others.()], [axis: random(Nx.axes(x))]]
    )
  end

  def operation(:indexing) do
    x = tensor(shape(1), @all, :special)
    {dims, axis, axes} = {Tuple.to_list(x.shape), random(Nx.axes(x)), some_axes(x)}
    lengths = Enum.map(dims, &random(1..&1))
    starts = for _ <- dims, do: random([random(-1..4), tensor({}, @integers, :extreme)])
    index_type = random(for {_, bits} = type <- @integers, bits >= 4, do: type)
    along = &fill(&1, index_type, fn -> random(0..(elem(x.shape, axis) - 1)) end)

    points =
      Nx.tensor(for(_ <- 1..3, do: Enum.map(axes, &random(0..(elem(x.shape, &1) - 1)))),
        type: index_type
      )

    rows = List.to_tuple([3 | for({dim, a} <- Enum.with_index(dims), a not in axes, do: dim)])

    random(
      slice: [x, starts, lengths, [strides: Enum.map(dims, fn _ -> random(1..2) end)]],
      put_slice: [x, starts, tensor(List.to_tuple(lengths), @all, :tame)],
      take: [x, along.(shape()), [axis: axis]],
      take_along_axis: [x, along.(put_elem(x.shape, axis, 2)), [axis: axis]],
      gather: [x, points, [axes: axes]],
      indexed_add: [x, points, tensor(rows, [x.type], :tame), [axes: axes]],
      indexed_put: [x, points, tensor(rows, @all, :tame), [axes: axes]]
    )
  end

  def operation(:aggregate) do
    x = tensor(shape(1), @reals, :wild)
    opts = [axes: some_axes(x), keep_axes: random([true, false])]

    case random(1..5) do
      1 ->
        {random(~w(reduce_max reduce_min all any)a), [x, opts]}

      2 ->
        {random(~w(sum product)a), [tensor(x.shape, @all, random([:tame, :special])), opts]}

      3 ->
        {random(~w(sum product)a), [tensor(x.shape, @integers, :extreme), opts]}

      4 ->
        {random(~w(argmax argmin)a),
         [x, [axis: random([nil | Nx.axes(x)]), tie_break: random([:low, :high])]]}

      5 ->
        {:reduce,
         [
           tensor(random([x.shape, {70}]), [s: 32, u: 8], :tame),
           random(1..3),
           [],
           &Nx.add(&1, Nx.multiply(&2, 3))
         ]}
    end
  end

  def operation(:window) do
    x = tensor(shape(1), @reals, :special)
    window = x.shape |> Tuple.to_list() |> Enum.map(&random(1..min(&1, 2))) |> List.to_tuple()
    each = &Enum.map(Nx.axes(x), fn _ -> &1.() end)
    padding = random([:valid, :same, each.(fn -> {random(0..2), random(0..1)} end)])
    opts = [padding: padding, strides: each.(fn -> random(1..2) end)]
    plain = tensor(x.shape, [s: 32, f: 32], :tame)
    source = tensor(Nx.window_sum(plain, window, opts).shape, [plain.type], :tame)

    case random(1..4) do
      1 ->
        {random(~w(window_sum window_product window_max window_min)a),
         [x, window, opts ++ [window_dilations: random(1..2)]]}

      2 ->
        {:window_reduce, [plain, random(1..3), window, opts, &Nx.subtract(&1, &2)]}

      3 ->
        {random(~w(window_scatter_max window_scatter_min)a),
         [plain, source, random(0..2), window, opts]}

      4 ->
        {random(~w(cumulative_sum cumulative_product cumulative_max cumulative_min)a),
         [
           tensor(x.shape, @integers ++ [f: 32, f: 64], :special),
           [axis: random(Nx.axes(x)), reverse: random([true, false])]
         ]}
    end
  end

  def operation(:ordering) do
    x = tensor(random([shape(1), {40}]), @reals, :wild)
    opts = [axis: random(Nx.axes(x)), direction: random([:asc, :desc]), stable: true]
    random(sort: [x, opts], argsort: [x, opts], top_k: [x, [k: random(1..Nx.axis_size(x, -1))]])
  end

  def operation(:linear) do
    [b, m, k, n] = for _ <- 1..4, do: random(1..3)
    [groups, batch_groups] = random([[1, 1], [2, 1], [1, 2]])

    permutations =
      for key <- ~w(input_permutation kernel_permutation output_permutation)a,
          do: {key, Enum.shuffle(0..2)}

    laid_out =
      &Nx.transpose(tensor(&1, @all, :tame),
        axes: Enum.map(0..2, fn a -> Enum.find_index(permutations[&2], fn p -> p == a end) end)
      )

    geometry =
      [strides: random(1..2), padding: random([:valid, :same, [{1, 2}]])] ++
        random([[], [input_dilation: 2], [kernel_dilation: 2]])

    system = Nx.add(tensor({b, m, m}, [f: 32, c: 64], :tame), Nx.multiply(Nx.eye(m), 9))
    left? = random([true, false])

    random(
      dot: [tensor({b, m, k}, @all, :tame), [2], [0], tensor({b, n, k}, @all, :tame), [2], [0]],
      dot: [
        tensor({k, m, n}, @integers, :extreme),
        [2, 0],
        tensor({n, k}, @integers, :extreme),
        [0, 1]
      ],
      conv: [
        laid_out.({2, 2 * groups, 5}, :input_permutation),
        laid_out.({2 * n, 2, 2}, :kernel_permutation),
        [feature_group_size: groups, batch_group_size: batch_groups] ++ permutations ++ geometry
      ],
      triangular_solve: [
        system,
        tensor(random([{b, m}, if(left?, do: {b, m, 4}, else: {b, 4, m})]), [f: 32, s: 8], :tame),
        [
          lower: random([true, false]),
          left_side: left?,
          transform_a: random([:none, :transpose, :conjugate])
        ]
      ],
      fft: [tensor({m, 4}, @all, :tame), [length: random(1..7), axis: random(0..1)]],
      ifft: [tensor({m, 4}, @all, :tame), [length: random(1..7), axis: random(0..1)]]
    )
  end

  defp shape(least_rank \\ 0),
    do: List.to_tuple(for _ <- 1..random(least_rank..3)//1, do: random(1..4))

  defp narrower(shape),
    do:
      shape
      |> Tuple.to_list()
      |> Enum.drop(random(0..1))
      |> Enum.map(&random([1, &1, &1]))
      |> List.to_tuple()

  # The binary backend does not follow IEEE 754 in dividing a complex number by zero.
  defp nonzero(x), do: Nx.as_type(Nx.add(x, Nx.equal(x, 0)), x.type)

  defp some_axes(x), do: x |> Nx.axes() |> Enum.take_random(random(1..Nx.rank(x))) |> Enum.sort()

  # `:tame` numbers are small, `:special` adds NaN and the infinities,
  # `:extreme` adds the ends of each integer type, and `:wild` adds both.
  defp tensor(shape, types, range) do
    type = random(types)
    fill(shape, type, fn -> number(type, range) end)
  end

  defp fill(shape, type, draw) do
    for(_ <- 1..Tuple.product(shape), do: draw.()) |> Nx.tensor(type: type) |> Nx.reshape(shape)
  end

  defp number({:c, _}, range), do: Complex.new(number({:f, 32}, range), number({:f, 32}, range))

  defp number({kind, bits}, range) when kind in [:s, :u] do
    {low, high} =
      if kind == :s, do: {-(2 ** (bits - 1)), 2 ** (bits - 1) - 1}, else: {0, 2 ** bits - 1}

    if range in [:extreme, :wild] and random(1..3) == 1,
      do: random([low, high, high - 1]),
      else: random(max(low, -4)..min(high, 4))
  end

  defp number(_float, range) do
    if range in [:special, :wild] and random(1..6) == 1,
      do: random([:nan, :infinity, :neg_infinity]),
      else: random(-7..7) / 2
  end
end
