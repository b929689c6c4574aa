defmodule Bench.Arrays.Reductions do
  @moduledoc "The rows of the sweep that reduce, scan or sort."

  import Bench.Arrays.Row, only: [row: 2, row: 3]

  @shapes [:square, :tall, :wide, :batched]
  @some [shapes: [:square, :tall]]
  @near_one [where: [z: "(1 + (x - 0.5) / 1000)"]]

  @spec rows() :: [Bench.Arrays.Row.t()]
  def rows, do: reductions() ++ windows() ++ orders()

  defp reductions do
    every = [shapes: @shapes, types: [:f32, :f64, :s32, :u8]]
    masks = [types: [:mask], shapes: [:square, :tall]]

    [
      row(Nx.sum(x), "xp.sum(x)",
        types: [:f32, :f64, :s32, :mask, :c64],
        shapes: [:square, :tiny]
      ),
      row(Nx.sum(x, axes: [a]), "xp.sum(x, axis=a)",
        shapes: @shapes,
        types: [:f32, :f64, :f16, :s32, :mask, :c64]
      ),
      row(Nx.sum(x, axes: [0, 2]), "xp.sum(x, axis=(0, 2))", shapes: [:batched]),
      row(Nx.mean(x, axes: [a]), "xp.mean(x, axis=a)"),
      row(Nx.product(z, axes: [a]), "xp.prod(z, axis=a)", @some ++ @near_one),
      row(Nx.reduce_max(x), "xp.max(x)", types: [:f32, :s32]),
      row(Nx.reduce_max(x, axes: [a]), "xp.max(x, axis=a)", every),
      row(Nx.reduce_min(x, axes: [a]), "xp.min(x, axis=a)"),
      row(Nx.argmax(x), "xp.argmax(x)"),
      row(Nx.argmax(x, axis: a), "xp.argmax(x, axis=a)", every),
      row(Nx.argmin(x, axis: a), "xp.argmin(x, axis=a)"),
      row(Nx.all(x, axes: [a]), "xp.all(x, axis=a)", masks),
      row(Nx.any(x, axes: [a]), "xp.any(x, axis=a)", types: [:mask]),
      row(Nx.all_close(x, y), "xp.all(xp.isclose(x, y))"),
      row(Nx.variance(x, axes: [a]), "xp.var(x, axis=a)",
        shapes: @shapes,
        types: [:f32, :f64],
        lean?: true
      ),
      row(Nx.standard_deviation(x), "xp.std(x)", lean?: true),
      row(Nx.weighted_mean(x, y, axes: [a]), "xp.sum(x * y, axis=a) / xp.sum(y, axis=a)",
        lean?: true
      ),
      row(Nx.logsumexp(x, axes: [a]), "special.logsumexp(x, axis=a)", @some),
      row(Nx.covariance(x), "xp.cov(x.T) * (1 - 1 / len(x))", shapes: [:tall]),
      row(Nx.reduce(x, 0, [axes: [a]], &Nx.add/2), "xp.sum(x, axis=a)"),
      row(Nx.cumulative_sum(x, axis: a), "xp.cumulative_sum(x, axis=a)",
        shapes: @shapes,
        types: [:f32, :f64, :s32]
      ),
      row(Nx.cumulative_product(z, axis: a), "xp.cumulative_prod(z, axis=a)", @near_one),
      row(Nx.cumulative_max(x, axis: a),
        numpy: "np.maximum.accumulate(x, a)",
        torch: "x.cummax(a)[0]",
        jax: "jax.lax.cummax(x, a)"
      ),
      row(Nx.cumulative_min(x, axis: a),
        numpy: "np.minimum.accumulate(x, a)",
        torch: "x.cummin(a)[0]",
        jax: "jax.lax.cummin(x, a)"
      )
    ]
  end

  defp windows do
    scattered = [where: [s: "floats(shape[0] // 2, shape[1] // 2)"]]

    [
      row(Nx.window_sum(x, {3, 3}),
        jax: "window(x, 0.0, jax.lax.add, (3, 3))",
        torch: "F.avg_pool2d(x[None], 3, 1, divisor_override=1)[0]"
      ),
      row(
        Nx.window_mean(x, {50}),
        [
          jax: "window(x, 0.0, jax.lax.add, (50,)) / 50",
          numpy: "np.convolve(x, np.full(50, 0.02, 'f4'), 'valid')"
        ],
        shapes: [:vector]
      ),
      row(Nx.window_max(x, {2, 2}, strides: [2, 2]),
        jax: "window(x, -np.inf, jax.lax.max, (2, 2), (2, 2))",
        torch: "F.max_pool2d(x[None], 2)[0]"
      ),
      row(Nx.window_min(x, {1, 20}),
        jax: "window(x, np.inf, jax.lax.min, (1, 20))",
        torch: "-F.max_pool1d(-x, 20, 1)"
      ),
      row(Nx.window_product(x, {2, 2}), jax: "window(x, 1.0, jax.lax.mul, (2, 2))"),
      row(Nx.window_reduce(x, 0, {2, 2}, &Nx.max/2), jax: "window(x, 0.0, jax.lax.max, (2, 2))"),
      row(
        Nx.window_scatter_max(x, s, 0, {2, 2}, strides: [2, 2]),
        [jax: "jax.vjp(lambda x: window(x, -np.inf, jax.lax.max, (2, 2), (2, 2)), x)[1](s)[0]"],
        scattered ++ [check: "r.sum(1)[:-1:2] + r.sum(1)[1::2]"]
      ),
      row(
        Nx.window_scatter_min(x, s, 0, {2, 2}, strides: [2, 2]),
        [jax: "jax.vjp(lambda x: window(x, np.inf, jax.lax.min, (2, 2), (2, 2)), x)[1](s)[0]"],
        scattered ++ [check: "r.sum(1)[:-1:2] + r.sum(1)[1::2]"]
      )
    ]
  end

  defp orders do
    every = [shapes: [:square, :vector, :tall], types: [:f32, :f64, :s32]]

    [
      row(Nx.sort(x, axis: a), "xp.sort(x, axis=a, stable=False)", every),
      row(Nx.argsort(x, axis: a), "xp.argsort(x, axis=a, stable=False)",
        shapes: [:square, :vector, :tall],
        types: [:f32, :f64],
        check: "np.take_along_axis(x, r, a)"
      ),
      row(elem(Nx.top_k(x, k: 2), 0), [torch: "x.topk(2)[0]", jax: "jax.lax.top_k(x, 2)[0]"],
        shapes: [:square, :tall, :wide]
      ),
      row(
        Nx.median(x, axis: a),
        [all: "xp.median(x, axis=a)", torch: "x.quantile(0.5, a)"],
        @some
      ),
      row(Nx.mode(x, axis: a), [torch: "x.mode(a)[0]"], types: [:s32])
    ]
  end
end
