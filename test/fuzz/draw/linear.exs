defmodule EXLA.Fuzz.Draw.Linear do
  @moduledoc "Moves of linear algebra: products, convolutions, transforms and solvers."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1, edges: 1, size: 0]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Tensor, only: [axes: 1, count: 1, dims: 1, rank: 1]

  alias EXLA.Fuzz.Tensor

  def dot(x) do
    batch = Enum.take(axes(x), random([0, 0, 0, 1, 2]))
    contracted = Enum.take_random(axes(x) -- batch, random([0, 1, 1, 1, 1, 2]))
    free = for _ <- 1..random([0, 1, 1, 2])//1, do: {nil, size()}
    free = if count(x) > 1000 and chance?(0.5), do: [{nil, 32}], else: free
    sized = &for(axis <- &1, do: {axis, elem(x.shape, axis)})
    {roles, dims} = Enum.unzip(sized.(batch) ++ Enum.shuffle(sized.(contracted) ++ free))
    spec = %{type: type_near(x), shape: List.to_tuple(dims)}
    other = if chance?(0.3), do: conform(grow(like(spec)), spec), else: like(spec)
    matching = for axis <- contracted, do: Enum.find_index(roles, &(&1 == axis))
    emit(:dot, Enum.concat(Enum.shuffle([[x, contracted, batch], [other, matching, batch]])))
  end

  def conv(x) when tuple_size(x.shape) < 3 do
    added = for _ <- 1..(random(3..4) - rank(x)), do: random([1, 2, 3, 8])
    shape = List.to_tuple(added ++ dims(x))
    conv(emit(:multiply, [x, fresh(%{x | shape: shape})]))
  end

  def conv(x) do
    ensure(count(x) < 300)
    plain? = chance?(0.4)
    layout = fn -> if plain? or chance?(0.4), do: axes(x), else: Enum.shuffle(axes(x)) end
    [input, kernel, output] = for _ <- 1..3, do: layout.()
    [batch, channels | spatial] = Enum.map(input, &elem(x.shape, &1))
    [groups, batch_groups] = random([[1, 1], [1, 1], [divisor(channels), 1], [1, divisor(batch)]])
    pointwise? = chance?(0.35)
    window = Enum.map(spatial, &if(pointwise?, do: 1, else: min(&1, random([1, 2, 3, &1]))))
    sizes = [groups * batch_groups * random(1..3), div(channels, groups) | window]
    shape = kernel |> Enum.zip(sizes) |> Enum.sort() |> Enum.map(&elem(&1, 1)) |> List.to_tuple()
    each = &Enum.map(spatial, fn _ -> random(&1) end)
    dilation = fn -> each.(if plain? or chance?(0.5), do: [1], else: [1, 2, 3]) end

    opts = [
      strides: dilation.(),
      padding: if(chance?(0.1), do: :same, else: edges(length(spatial))),
      input_dilation: dilation.(),
      kernel_dilation: dilation.(),
      feature_group_size: groups,
      batch_group_size: batch_groups,
      input_permutation: input,
      kernel_permutation: kernel,
      output_permutation: output
    ]

    emit(:conv, [x, like(%{type: type_near(x), shape: shape}), opts])
  end

  defp divisor(n), do: random(for d <- 1..n, rem(n, d) == 0, do: d)

  def fourier(x) do
    ensure(count(x) < 100)
    axis = axis(x)
    length = random([elem(x.shape, axis), random(1..8)])

    if chance?(0.8),
      do:
        emit(random([:fft, :fft, :ifft, :ifft, :rfft, :irfft]), [x, [length: length, axis: axis]]),
      else: emit(random([:fft2, :ifft2]), [x])
  end

  def solve(x) do
    ensure(rank(x) in 1..2 and count(x) < 30)
    left? = chance?(0.6)
    system = dominant(if(left?, do: hd(dims(x)), else: List.last(dims(x))), x.type)
    transform = random([:none, :transpose, :conjugate])
    opts = [lower: chance?(0.5), left_side: left?, transform_a: transform]

    if left? and chance?(0.3),
      do: emit(:solve, [system, x]),
      else: emit(:triangular_solve, [system, x, opts])
  end

  def decompose(x) do
    ensure(count(x) < 30)
    matrix = if rank(x) in 2..3, do: x, else: conform(x, %{x | shape: {2, 2}})

    case random(~w(qr qr lu svd eigh cholesky invert determinant matrix_power adjoint pinv)a) do
      op when op in [:cholesky, :invert, :pinv] ->
        emit(:dot, [emit(op, [dominant(hd(dims(matrix)), x.type)]), matrix])

      :matrix_power ->
        emit(:matrix_power, [matrix, random(0..3)])

      op ->
        random(emit_all(op, [matrix]))
    end
  end

  @doc "A symmetric matrix that is far from singular."
  def dominant(n, type) do
    type = if elem(type, 0) == :c or type == {:f, 64}, do: type, else: {:f, 32}
    entries = Map.new(for i <- 1..n, j <- 1..i, do: {{i, j}, random(-2..2) / 2})
    entry = &if(&1 == &2, do: 2.0 * n, else: entries[{max(&1, &2), min(&1, &2)}])
    values = for i <- 1..n, j <- 1..n, do: EXLA.Fuzz.Number.nearest(entry.(i, j), type)
    input(Tensor.new(values, %{type: type, shape: {n, n}}))
  end
end
