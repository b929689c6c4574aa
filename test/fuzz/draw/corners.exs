defmodule EXLA.Fuzz.Draw.Corners do
  @moduledoc "Moves that each aim at a pass or a kernel which the other moves seldom or never reach."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1, size: 0]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Tensor, only: [dims: 1, rank: 1]

  alias EXLA.Fuzz.Draw.{Data, Linear, Reducing}
  alias EXLA.Fuzz.Tensor

  @doc "A window whose stride does not fit 32 bits."
  def huge_stride(x) do
    [window, opts] = Reducing.geometry(x)
    strides = List.replace_at(opts[:strides], axis(x), random([2 ** 31, 2 ** 32 + 1]))

    emit(random([:window_sum, :window_max]), [
      x,
      window,
      Keyword.replace!(opts, :strides, strides)
    ])
  end

  @doc "A product over an axis that has been padded away."
  def empty_product(x) do
    axis = axis(x)
    amounts = Enum.with_index(dims(x), &if(&2 == axis, do: {-&1, 0, 0}, else: {0, 0, 0}))
    none = emit(:pad, [x, scalar(x.type), amounts])
    emit(:dot, [none, [axis], [], none, [axis], []])
  end

  @doc "More triangular systems than XLA solves by blocks."
  def many_systems(x) do
    size = random(2..4)
    matrix = Linear.dominant(size, x.type)
    systems = emit(:broadcast, [matrix, {9, size, size}, [axes: [1, 2]]])
    opts = [lower: chance?(0.5), left_side: true, transform_a: random([:none, :transpose])]
    emit(:triangular_solve, [systems, fresh(%{matrix | shape: {9, size, size()}}), opts])
  end

  def transposed_product(x) do
    ensure(rank(x) == 2)
    other = fresh(%{x | shape: {elem(x.shape, 1), size()}})
    emit(:transpose, [emit(:dot, [x, [1], [], other, [0], []]), [axes: [1, 0]]])
  end

  @doc "A reduction whose function has a branch of plain arithmetic."
  def branching_fold(x) do
    ensure(Tensor.count(x) <= 80 and get(:depth) == 0)
    scalar = %{x | shape: {}}

    reducer =
      function([scalar, scalar], :closed, fn pair ->
        side = fn -> function([], :open, fn [] -> [emit(random(~w(add max min)a), pair)] end) end
        [conform(emit(:if, [emit(:less, pair), side.(), side.()]), scalar)]
      end)

    emit(:reduce, [x, scalar(x.type), Reducing.over_axes(x), reducer])
  end

  @doc "One row of a broadcast, at an index that the compiler does not know."
  def repeated_row(x) do
    repeated =
      emit(:broadcast, [x, Tuple.insert_at(x.shape, 0, 3), [axes: Enum.to_list(1..rank(x)//1)]])

    index = argument(Tensor.new([random(-1..3)], %{type: {:s, 32}, shape: {}}))
    starts = [index | Enum.map(dims(x), fn _ -> 0 end)]
    emit(:slice, [repeated, starts, [1 | dims(x)], [strides: Enum.map(starts, fn _ -> 1 end)]])
  end

  @doc "Rows of a table in bf16."
  def embedding(x) do
    ensure(rank(x) > 0)
    indices = Data.tensor_of(%{type: {:s, 32}, shape: {size()}}, fn -> random(-1..5) end)
    emit(:take, [emit(:as_type, [x, {:bf, 16}]), input(indices), [axis: 0]])
  end

  @doc """
  A factor of a matrix, or of several, in any type that has a kernel. An observer sees only
  a graph that some pass has changed, so the program also computes one value twice.
  """
  def factor(_x) do
    factor = factor_in(random(f: 16, bf: 16, f: 32, f: 64, c: 64, c: 128))
    emit(:add, [emit(:negate, [factor]), emit(:negate, [factor])])
  end

  defp factor_in(type) do
    size = random(2..6)

    case random(~w(qr qr qr eigh eigh eigh svd lu cholesky determinant)a) do
      op when op in [:eigh, :cholesky] ->
        random(emit_all(op, [emit(:as_type, [Linear.dominant(size, type), type])]))

      :determinant ->
        emit(:determinant, [emit(:as_type, [Linear.dominant(max(size, 4), type), type])])

      op ->
        shape = random([{size, size}, {2, size, size}, {size + 2, size}])
        random(emit_all(op, [input(Data.tensor(%{type: type, shape: shape}, :small))]))
    end
  end

  @doc "A product with weights. Either factor may have outliers, or a scale near an end of f32."
  def weigh(_x) do
    depth = random([2, 5, 16, 33, 70])
    axis = random(0..1)
    columns = random([1, 2, 7, 17])
    scale = random([1, 1, 1, 1.0e30, 1.0e-30])
    data = scaled([random([1, 2, 7, 20]), depth], scale)
    weights = scaled(List.insert_at([columns], axis, depth), random([1, 1 / scale]))
    emit(:dot, [data, [1], [], weights, [axis], []])
  end

  def weigh_windows(_x) do
    channels = random([3, 32, 32, 64])
    scale = random([1, 1, 1, 1.0e30, 1.0e-12, 1.0e-30])
    images = scaled([random(1..2), random(3..4), random(3..5), channels], scale)
    window = [random(1..2), random(2..3), channels, random([2, 7, 33])]

    opts = [
      strides: [1, random([1, 1, 2])],
      padding: Enum.map(1..2, fn _axis -> {random(0..1), random(0..1)} end),
      input_dilation: [1, 1],
      kernel_dilation: [1, random([1, 1, 2])],
      feature_group_size: 1,
      batch_group_size: 1,
      input_permutation: [0, 3, 1, 2],
      kernel_permutation: [3, 2, 0, 1],
      output_permutation: [0, 3, 1, 2]
    ]

    emit(:conv, [images, scaled(window, random([1, 1 / scale])), opts])
  end

  defp scaled(dims, scale) do
    draw =
      random([
        fn -> :rand.normal() end,
        fn -> random([0, 1, 1, -1]) end,
        fn -> if chance?(0.1), do: 1000, else: :rand.uniform() end
      ])

    spec = %{type: {:f, 32}, shape: List.to_tuple(dims)}
    argument(Data.tensor_of(spec, fn -> scale * draw.() end))
  end
end
