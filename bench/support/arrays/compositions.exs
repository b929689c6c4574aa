defmodule Bench.Arrays.Compositions do
  @moduledoc "The rows of the sweep that put a few operations together, as people write them."

  import Bench.Arrays.Row, only: [row: 2, row: 3]
  import Nx, only: [new_axis: 2, sum: 1, sum: 2]

  @lean [lean?: true]
  @some [shapes: [:square, :tall], lean?: true]

  @spec rows() :: [Bench.Arrays.Row.t()]
  def rows, do: reduced() ++ pairwise() ++ others()

  defp reduced do
    every = [shapes: [:square, :tall, :wide, :batched], types: [:f32, :f64, :s32]] ++ @lean

    [
      row(
        sum(x * y),
        [all: "xp.sum(x * y)", all: "x.ravel() @ y.ravel()"],
        [types: [:f32, :f64, :c64]] ++ @lean
      ),
      row(
        sum(x * y, axes: [a]),
        [all: "xp.sum(x * y, axis=a)", all: "xp.vecdot(x, y, axis=a)"],
        every
      ),
      row(
        sum((x - y) ** 2, axes: [a]),
        "xp.sum((x - y) ** 2, axis=a)",
        [types: [:f32, :f64]] ++ @some
      ),
      row(Nx.mean(Nx.abs(x - y)), "xp.mean(abs(x - y))", @lean),
      row(Nx.reduce_max(Nx.abs(x - y), axes: [a]), "xp.max(abs(x - y), axis=a)", @some),
      row(Nx.argmin(Nx.abs(x - y), axis: a), "xp.argmin(abs(x - y), axis=a)", @lean),
      row(sum(x > y, axes: [a]), "xp.sum(x > y, axis=a)", @some),
      row(Nx.mean(x == y), "xp.mean(xp.astype(x == y, xp.float32))", [types: [:s32]] ++ @lean),
      row(Nx.any(Nx.is_nan(x)), "xp.any(xp.isnan(x))", @lean),
      row(sum(Nx.select(m, x, 0), axes: [a]), "xp.sum(xp.where(m, x, 0), axis=a)", @lean),
      row(sum(x * Nx.log(y), axes: [a]), "xp.sum(x * xp.log(y), axis=a)", @some),
      row(sum(Nx.sin(x) * Nx.cos(y)), "xp.sum(xp.sin(x) * xp.cos(y))", @lean)
    ]
  end

  # `p` and `q` are sets of points.
  defp pairwise do
    points = [where: [p: "like(size(700), n := size(60))", q: "like(size(700), n)"]] ++ @lean

    plane =
      [where: [p: "like(size(2000), 3)", q: "like(size(2000), 3)"], shapes: [:tall]] ++ @lean

    squared = [
      all: "xp.sum((p[:, None] - q) ** 2, axis=2)",
      torch: "torch.cdist(p, q, compute_mode='donot_use_mm_for_euclid_dist') ** 2"
    ]

    [
      row(sum((new_axis(p, 1) - q) ** 2, axes: [2]), squared, [types: [:f32, :f64]] ++ points),
      row(sum((new_axis(p, 1) - q) ** 2, axes: [2]), squared, plane),
      row(
        sum(Nx.abs(new_axis(p, 1) - q), axes: [2]),
        [all: "xp.sum(abs(p[:, None] - q), axis=2)", torch: "torch.cdist(p, q, 1)"],
        points
      ),
      row(Nx.variance(new_axis(p, 1) - q, axes: [2]), "xp.var(p[:, None] - q, axis=2)", points),
      row(sum(new_axis(p, 1) * q, axes: [2]), "p @ q.T", points),
      row(Nx.reduce_min(new_axis(p, 1) + q, axes: [2]), "xp.min(p[:, None] + q, axis=2)", points),
      row(
        sum(Nx.exp(-sum((new_axis(p, 1) - q) ** 2, axes: [2])), axes: [1]),
        "xp.sum(xp.exp(-xp.sum((p[:, None] - q) ** 2, axis=2)), axis=1)",
        Keyword.delete(plane, :lean?)
      )
    ]
  end

  defp others do
    shapes = [shapes: [:square, :tall]]

    [
      row(2 * x * x + 3 * x * y - y, "2 * x * x + 3 * x * y - y", shapes: [:square, :tiny]),
      row(Nx.exp(-x * x) * Nx.tanh(y), "xp.exp(-x * x) * xp.tanh(y)"),
      row(Nx.select(x > 0.5, x, 0.1 * x), "xp.where(x > 0.5, x, 0.1 * x)"),
      row(
        Nx.exp(x) / sum(Nx.exp(x), axes: [a], keep_axes: true),
        [all: "xp.exp(x) / xp.sum(xp.exp(x), axis=a, keepdims=True)", torch: "x.softmax(a)"],
        shapes
      ),
      row(
        (x - Nx.mean(x, axes: [a], keep_axes: true)) /
          Nx.standard_deviation(x, axes: [a], keep_axes: true),
        "(x - xp.mean(x, axis=a, keepdims=True)) / xp.std(x, axis=a, keepdims=True)",
        shapes
      ),
      row(
        x / Nx.LinAlg.norm(x, axes: [a], keep_axes: true),
        "x / xp.linalg.vector_norm(x, axis=a, keepdims=True)",
        shapes
      ),
      row(x + Nx.transpose(z), "x + z.T", where: [z: "like(*shape[::-1])"]),
      row(new_axis(z, 1) == Nx.iota({1, 50}), "z[:, None] == xp.arange(50)",
        where: [z: "indices(50, size(100_000))"]
      ),
      row(
        x[[0..-3//1, 1..-2//1]] + x[[2..-1//1, 1..-2//1]] + x[[1..-2//1, 0..-3//1]] +
          x[[1..-2//1, 2..-1//1]],
        "x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]"
      ),
      row(Nx.take(x, Nx.argsort(x[[.., 0]], stable: true)), "x[xp.argsort(x[:, 0], stable=True)]",
        shapes: [:tall]
      ),
      row(
        Nx.devectorize(Nx.dot(Nx.vectorize(x, :rows), Nx.vectorize(y, :rows))),
        "xp.vecdot(x, y)",
        shapes
      )
    ]
  end
end
