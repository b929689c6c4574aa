defmodule EXLA.Fuzz.Draw.Shaping do
  @moduledoc "Moves that rearrange elements."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1, size: 0]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Tensor, only: [axes: 1, count: 1, dims: 1, rank: 1]

  def transpose(x),
    do: ensure(rank(x) > 1) && emit(:transpose, [x, [axes: Enum.shuffle(axes(x))]])

  def reverse(x), do: emit(:reverse, [x, [axes: some_axes(x)]])

  def new_axis(x),
    do: emit(:reshape, [x, Tuple.insert_at(x.shape, random(0..rank(x)), 1)])

  def reshape(x) do
    dims =
      random([
        List.insert_at(dims(x), random(0..rank(x)), 1),
        Enum.reject(dims(x), &(&1 == 1)),
        Enum.shuffle(dims(x)),
        factors(count(x))
      ])

    ensure(dims != dims(x))
    emit(:reshape, [x, List.to_tuple(dims)])
  end

  defp factors(count) do
    factor = random(for n <- 1..count, rem(count, n) == 0, do: n)
    if chance?(0.4), do: [count], else: [factor | factors(div(count, factor))]
  end

  def broadcast(x) do
    new = random(0..rank(x))
    dims = x |> dims() |> Enum.map(&if(&1 == 1, do: random([1, size()]), else: &1))
    shape = dims |> List.insert_at(new, size()) |> List.to_tuple()
    emit(:broadcast, [x, shape, [axes: Enum.to_list(0..rank(x)) -- [new]]])
  end

  def pad(x) do
    ensure(rank(x) > 0)
    edge = fn -> random([0, 0, 0, 1, 1, 2, -1, -1, -2]) end
    amounts = for _ <- dims(x), do: {edge.(), edge.(), random([0, 0, 0, 0, 1, 2])}
    filler = if chance?(0.5), do: constant(0, x.type), else: scalar(type_near(x))
    emit(:pad, [x, filler, amounts])
  end

  def concatenate(x) do
    axis = axis(x)

    others =
      for _ <- 1..random([1, 1, 2, 3]) do
        length = random([1, 2, elem(x.shape, axis)])
        like(%{type: type_near(x), shape: put_elem(x.shape, axis, length)})
      end

    emit(:concatenate, [Enum.shuffle([x | others]), [axis: axis]])
  end

  def stack(x) do
    others = for _ <- 1..random(1..2), do: like(%{x | type: type_near(x)})
    emit(:stack, [Enum.shuffle([x | others]), [axis: random(0..rank(x))]])
  end

  @doc "Cuts `x` in two, and joins the parts in either order."
  def rejoin(x) do
    axis = axis(x)
    {dim, zeros} = {elem(x.shape, axis), Enum.map(dims(x), fn _ -> 0 end)}
    cut = ensure(dim > 1) && random(1..(dim - 1))

    parts =
      for {start, length} <- [{0, cut}, {cut, dim - cut}] do
        ranges = [List.replace_at(zeros, axis, start), List.replace_at(dims(x), axis, length)]
        emit(:slice, [x | ranges] ++ [[strides: Enum.map(zeros, &(&1 + 1))]])
      end

    emit(:concatenate, [Enum.shuffle(parts), [axis: axis]])
  end

  @doc "Pads an axis away, which is how Nx comes by an empty tensor, and goes on from there."
  def empty(x) do
    axis = axis(x)
    amounts = &Enum.map(axes(x), fn other -> if other == axis, do: &1, else: {0, 0, 0} end)
    none = emit(:pad, [x, scalar(x.type), amounts.({-elem(x.shape, axis), 0, 0})])

    case random(1..3) do
      1 -> emit(:pad, [none, scalar(x.type), amounts.({1, 1, 0})])
      2 -> emit(:concatenate, [Enum.shuffle([none, x]), [axis: axis]])
      3 -> emit(random([:sum, :product]), [none, [axes: [axis], keep_axes: false]])
    end
  end

  def composite(x) do
    case random(1..13) do
      1 ->
        emit(:tile, [x, for(_ <- 0..rank(x), do: random(1..2))])

      2 ->
        emit(random([:tril, :triu]), [x, [k: random(-1..1)]])

      3 ->
        emit(random([:take_diagonal, :make_diagonal]), [x, [offset: random(-1..1)]])

      4 ->
        emit(:reflect, [x, [padding_config: for(_ <- dims(x), do: {random(0..2), random(0..2)})]])

      5 ->
        random(emit_all(:split, [x, 1, [axis: axis(x)]]))

      6 ->
        emit(:diff, [x, [axis: axis(x), order: random(1..2)]])

      7 ->
        emit(:multiply, [x, emit(:eye, [x.shape, [type: x.type]])])

      8 ->
        emit(:put_diagonal, [x, like(%{x | shape: {Enum.min(dims(x), fn -> 1 end)}})])

      9 ->
        emit(random([:squeeze, :flatten]), [x])

      10 ->
        emit(:outer, [x, like(x)])

      11 ->
        emit(:add, [x, emit(:fill, [x, scalar(x.type)])])

      12 ->
        emit(:linspace, [x, like(x), [n: size() + 1]])

      13 ->
        emit(:pad_outer, [
          x,
          random([:cyclic, :reflect, :mirror, :replicate]),
          for(_ <- dims(x), do: {random(0..2), random(0..2)})
        ])
    end
  end
end
