defmodule Bench.Arrays.Linear do
  @moduledoc "The rows of the sweep for products, transforms, linear algebra and random numbers."

  import Bench.Arrays.Row, only: [row: 3]

  alias Nx.{LinAlg, Random}

  @spec rows() :: [Bench.Arrays.Row.t()]
  def rows, do: products() ++ transforms() ++ decompositions() ++ random()

  defp products do
    matrices = [p: "like(size(500), n := size(500))", q: "like(n, size(500))"]
    stacks = [q: "like(shape[0], shape[2], size(60))"]
    small = [p: "like(n := size(100_000), 3, 3)", q: "like(n, 3, 3)"]
    types = [:f32, :f64, :f16, :s8, :s32, :s64, :c64]

    [
      row(Nx.dot(p, q), "p @ q", where: matrices, types: types),
      row(Nx.dot(x, y), "x @ y", shapes: [:vector], types: [:f32, :f64, :s32]),
      row(Nx.dot(x, [a], v, [0]), "x @ v if a else v @ x",
        shapes: [:square, :tall, :wide],
        types: [:f32, :f64, :s32]
      ),
      row(Nx.dot(x, [0], y, [0]), "x.T @ y", shapes: [:tall], types: [:f32, :f64]),
      row(Nx.dot(x, [1], y, [1]), "x @ y.T", shapes: [:wide, :tiny]),
      row(Nx.dot(x, q), "x @ q", shapes: [:tall], where: [q: "like(shape[1], size(8))"]),
      row(Nx.dot(x, [2], [0], q, [1], [0]), "x @ q", shapes: [:batched], where: stacks),
      row(Nx.dot(p, [2], [0], q, [1], [0]), "p @ q", shapes: [:batched], where: small),
      row(Nx.outer(p, q), "p[:, None] * q", where: [p: "like(shape[0])", q: "like(shape[1])"]),
      row(Nx.conv(p, q), [torch: "F.conv2d(p, q)", jax: "jax.lax.conv(p, q, (1, 1), 'VALID')"],
        where: [p: "x[None, None]", q: "like(1, 1, 5, 5)"]
      ),
      row(
        Nx.conv(p, q),
        [torch: "F.conv1d(p, q)", numpy: "np.correlate(p[0, 0], q[0, 0])[None, None]"],
        shapes: [:vector],
        where: [p: "x[None, None]", q: "like(1, 1, size(60))"]
      )
    ]
  end

  defp transforms do
    complex = [types: [:c64, :c128]]
    powers = [where: [z: "like(size(2000), 1024)"], types: [:c64, :f32]]

    [
      row(
        Nx.fft(x, axis: a),
        "fft.fft(x, axis=a)",
        [shapes: [:square, :vector, :tall]] ++ complex
      ),
      row(Nx.fft(z), "fft.fft(z)", powers),
      row(Nx.ifft(x), "fft.ifft(x)", types: [:c64]),
      row(Nx.fft2(x), "fft.fft2(x)", types: [:c64, :f32]),
      row(Nx.ifft2(x), "fft.ifft2(x)", types: [:c64]),
      row(Nx.rfft(x), "fft.rfft(x)", shapes: [:square, :vector]),
      row(Nx.irfft(z), "fft.irfft(z)", where: [z: "np.fft.rfft(floats(size(2000), 1024))"])
    ]
  end

  # `g` is a general matrix, `s` a positive definite one, and `b` the right side of a system.
  defp decompositions do
    systems = [g: "regular()", s: "g @ g.mT", b: "like(*g.shape[:-1], 4)"]
    all = [where: systems, shapes: [:square, :batched, :tiny], types: [:f32, :f64]]
    single = [where: systems]
    tall = [where: [t: "like(size(20_000), size(40))", b: "like(len(t))"], shapes: [:tall]]
    uniform = [where: [u: "like(n := size(400), n)"]]

    [
      row(LinAlg.adjoint(x), "xp.conj(x.T)", types: [:c64]),
      row(LinAlg.norm(x), "xp.linalg.vector_norm(x)", types: [:f32, :f64], lean?: true),
      row(LinAlg.norm(x, axes: [a]), "xp.linalg.vector_norm(x, axis=a)",
        shapes: [:square, :tall],
        lean?: true
      ),
      row(LinAlg.cholesky(s), "xp.linalg.cholesky(s)", all),
      row(elem(LinAlg.qr(g), 1), "xp.linalg.qr(g)[1]", [check: "abs(r)"] ++ all),
      row(elem(LinAlg.qr(t), 0), "xp.linalg.qr(t)[0]", [check: "abs(r)"] ++ tall),
      row(
        elem(LinAlg.lu(g), 2),
        [torch: "torch.linalg.lu(g)[2]", jax: "jax.scipy.linalg.lu(g)[2]"],
        all
      ),
      row(elem(LinAlg.eigh(s), 0), "xp.linalg.eigh(s)[0]", [check: "np.sort(r)"] ++ all),
      row(elem(LinAlg.svd(g), 1), "xp.linalg.svd(g)[1]", all),
      row(elem(LinAlg.svd(u), 1), "xp.linalg.svd(u)[1]", uniform),
      row(
        elem(LinAlg.svd(t, full_matrices?: false), 1),
        "xp.linalg.svd(t, full_matrices=False)[1]",
        tall
      ),
      row(LinAlg.solve(g, b), "xp.linalg.solve(g, b)", all),
      row(
        LinAlg.triangular_solve(g, b),
        [
          torch: "torch.linalg.solve_triangular(g, b, upper=False)",
          jax: "jax.scipy.linalg.solve_triangular(g, b, lower=True)"
        ],
        all
      ),
      row(LinAlg.invert(g), "xp.linalg.inv(g)", all),
      row(LinAlg.determinant(g), "xp.linalg.det(g)", all),
      row(LinAlg.matrix_power(g, 5), "xp.linalg.matrix_power(g, 5)", single),
      row(LinAlg.matrix_rank(g), "xp.linalg.matrix_rank(g)", single),
      row(LinAlg.pinv(t), "xp.linalg.pinv(t)", tall),
      row(LinAlg.least_squares(t, b), "xp.linalg.lstsq(t, b[:, None])[0][:, 0]", tall)
    ]
  end

  # Each side has its own generator, so only the moments are compared.
  defp random do
    drawn = [check: "np.round([r.mean(), r.std()], 3) + 10"]
    floats = [types: [:f32, :f64]] ++ drawn
    normals = [where: [mean: "floats(8)", covariance: "np.eye(8, dtype='f4')"]] ++ drawn

    [
      row(
        elem(Random.uniform(key, shape: shape, type: Nx.type(x)), 0),
        [
          numpy: "rng.random(shape, x.dtype)",
          torch: "torch.rand_like(x)",
          jax: "jax.random.uniform(key, shape, x.dtype)"
        ],
        floats
      ),
      row(
        elem(Random.normal(key, shape: shape, type: Nx.type(x)), 0),
        [
          numpy: "rng.standard_normal(shape, x.dtype)",
          torch: "torch.randn_like(x)",
          jax: "jax.random.normal(key, shape, x.dtype)"
        ],
        floats
      ),
      row(
        elem(Random.randint(key, 0, 10, shape: shape), 0),
        [
          numpy: "rng.integers(0, 10, shape, 'i4')",
          torch: "torch.randint(10, shape, dtype=torch.int32)",
          jax: "jax.random.randint(key, shape, 0, 10, 'i4')"
        ],
        drawn
      ),
      row(
        elem(Random.gumbel(key, shape: shape), 0),
        [numpy: "rng.gumbel(size=shape)", jax: "jax.random.gumbel(key, shape, 'f4')"],
        drawn
      ),
      row(
        elem(Random.shuffle(key, x), 0),
        [numpy: "rng.permutation(x)", torch: "x[torch.randperm(len(x))]"],
        [shapes: [:vector, :square]] ++ drawn
      ),
      row(
        elem(Random.choice(key, x, samples: 500_000), 0),
        [numpy: "rng.choice(x, 500_000)", jax: "jax.random.choice(key, x, (500_000,))"],
        [shapes: [:vector]] ++ drawn
      ),
      row(
        elem(Random.multivariate_normal(key, mean, covariance, shape: {200_000}), 0),
        [
          numpy: "rng.multivariate_normal(mean, covariance, 200_000)",
          jax: "jax.random.multivariate_normal(key, mean, covariance, (200_000,), 'f4')"
        ],
        normals
      ),
      row(
        Random.split(Random.fold_in(key, 1), parts: 500_000),
        [jax: "jax.random.split(jax.random.fold_in(key, 1), 500_000)"],
        check: "np.mean(r / 2**32) + 10"
      )
    ]
  end
end
