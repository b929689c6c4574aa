defmodule Bench.Arrays.Movement do
  @moduledoc "The rows of the sweep that make, move or look up elements."

  import Bench.Arrays.Row, only: [row: 2, row: 3]

  @shapes [shapes: [:square, :tall, :batched]]
  @some [shapes: [:square, :tall]]

  @spec rows() :: [Bench.Arrays.Row.t()]
  def rows, do: creation() ++ shaping() ++ indexing()

  defp creation do
    diagonal = [where: [d: "floats(min(shape))"]]

    [
      row(
        Nx.iota(shape, type: :f32),
        "xp.reshape(xp.arange(math.prod(shape), dtype=xp.float32), shape)"
      ),
      row(Nx.eye(shape), "xp.eye(*shape, dtype=xp.int32)"),
      row(Nx.tri(elem(shape, 0), elem(shape, 1)), "xp.tril(xp.ones(shape, dtype=xp.uint8))"),
      row(Nx.linspace(0, 1, n: elem(shape, 0)), "xp.linspace(0, 1, shape[0], dtype=xp.float32)",
        shapes: [:vector]
      ),
      row(Nx.fill(x, 2.0), "xp.full_like(x, 2)"),
      row(Nx.tril(x), "xp.tril(x)"),
      row(Nx.triu(x), "xp.triu(x)"),
      row(Nx.make_diagonal(d), "xp.diag(d)", diagonal),
      row(Nx.take_diagonal(x), "xp.diagonal(x)"),
      row(
        Nx.put_diagonal(x, d),
        [
          jax: "x.at[xp.arange(len(d)), xp.arange(len(d))].set(d)",
          torch: "x.diagonal_scatter(d)"
        ],
        diagonal
      )
    ]
  end

  defp shaping do
    [
      row(Nx.transpose(x), "xp.permute_dims(x, tuple(range(x.ndim))[::-1])",
        shapes: [:square, :tall, :wide, :batched, :tiny],
        types: [:f32, :f64, :u8, :c64]
      ),
      row(Nx.transpose(x, axes: [0, 2, 1]), "xp.permute_dims(x, (0, 2, 1))", shapes: [:batched]),
      row(Nx.transpose(x, axes: [1, 0, 2]), "xp.permute_dims(x, (1, 0, 2))", shapes: [:batched]),
      row(Nx.flatten(x), "xp.reshape(x, (-1,))"),
      row(Nx.squeeze(Nx.reshape(x, {1, :auto})), "xp.reshape(x, (-1,))"),
      row(Nx.broadcast(v, shape, axes: [a]), "xp.broadcast_to(along(v), shape)", @some),
      row(Nx.tile(x, [2, 2]), "xp.tile(x, (2, 2))", @some),
      row(Nx.reverse(x, axes: [a]), "xp.flip(x, axis=a)", @shapes),
      row(Nx.concatenate([x, y], axis: a), "xp.concat([x, y], axis=a)", @shapes),
      row(Nx.stack([x, y], axis: -1), "xp.stack([x, y], axis=-1)", types: [:f32, :u8]),
      row(elem(Nx.split(x, 0.5, axis: a), 1), "cut(x, a, slice(-(shape[a] // 2), None))"),
      row(Nx.slice(x, [1, 1], [elem(shape, 0) - 1, elem(shape, 1) - 1]), "x[1:, 1:]", @some),
      row(
        Nx.slice_along_axis(x, 0, elem(shape, a), axis: a, strides: 2),
        "cut(x, a, slice(0, None, 2))",
        @some
      ),
      row(Nx.diff(x, axis: a), "xp.diff(x, axis=a)", @some),
      row(
        Nx.pad(x, 0, [{2, 2, 0}, {2, 2, 0}]),
        [all: "xp.pad(x, 2)", torch: "F.pad(x, [2] * 4)"],
        @some
      ),
      row(Nx.pad_outer(x, :replicate, [{2, 2}, {2, 2}]),
        all: "xp.pad(x, 2, 'edge')",
        torch: "F.pad(x[None], [2] * 4, 'replicate')[0]"
      ),
      row(Nx.pad_outer(x, :reflect, [{2, 2}, {2, 2}]),
        all: "xp.pad(x, 2, 'reflect')",
        torch: "F.pad(x[None], [2] * 4, 'reflect')[0]"
      )
    ]
  end

  defp indexing do
    points = [p: "points(500_000)", u: "floats(500_000)"]
    distinct = [p: "points(500_000, distinct=True)", u: "floats(500_000)"]
    rows = [p: "indices(shape[0], shape[0], 1)"]
    bins = [h: "floats(256) * 0", p: "indices(256, *shape, 1)"]

    [
      row(Nx.take(x, i, axis: a), [all: "xp.take(x, i, axis=a)", torch: "x.index_select(a, i)"],
        shapes: [:square, :tall, :vector, :batched]
      ),
      row(
        Nx.take_along_axis(x, j, axis: a),
        [all: "xp.take_along_axis(x, j, axis=a)", torch: "x.gather(a, j)"],
        @some
      ),
      row(Nx.gather(x, p), "x[p[:, 0], p[:, 1]]", where: points),
      row(
        Nx.put_slice(x, [3, 3], s),
        [
          jax: "jax.lax.dynamic_update_slice(x, s, (3, 3))",
          all: "assigned(x, (slice(3, 503),) * 2, s)"
        ],
        where: [s: "floats(500, 500)"]
      ),
      row(
        Nx.indexed_put(x, p, u),
        [jax: "x.at[p[:, 0], p[:, 1]].set(u)", all: "assigned(x, (p[:, 0], p[:, 1]), u)"],
        where: distinct
      ),
      row(
        Nx.indexed_add(x, p, u),
        [jax: "x.at[p[:, 0], p[:, 1]].add(u)", torch: "x.index_put((p[:, 0], p[:, 1]), u, True)"],
        where: points
      ),
      row(
        Nx.indexed_add(x, p, y, axes: [0]),
        [jax: "x.at[p[:, 0]].add(y)", torch: "x.index_add(0, p[:, 0], y)"],
        [where: rows] ++ @some
      ),
      row(
        Nx.indexed_add(h, p, x),
        [jax: "h.at[p[:, 0]].add(x)", all: "xp.bincount(p[:, 0], x, minlength=256)"],
        where: bins,
        shapes: [:vector],
        types: [:f32]
      )
    ]
  end
end
