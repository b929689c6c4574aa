defmodule EXLA.CliffsTest do
  # Everyday array work that once took far more memory or time than it needs.
  use EXLA.NxCase, async: true

  @moduletag :host

  defp uniform(shape, seed \\ 1),
    do: EXLA.jit_apply(&elem(Nx.Random.uniform(&1, shape: shape), 0), [Nx.Random.key(seed)])

  # After each pass that changes it.
  defp graphs(fun, shapes) do
    observe = fn pass, graph -> send(self(), {:graph, {pass, graph}}) end
    EXLA.compile(fun, Enum.map(shapes, &Nx.template(&1, :f32)), observe: observe, cache: false)

    Enum.take_while(
      Stream.repeatedly(fn -> receive(do: ({:graph, x} -> x), after: (0 -> nil)) end),
      & &1
    )
  end

  defp temporaries(fun, shapes) do
    text = fun |> graphs(shapes) |> List.last() |> elem(1) |> EXLA.Graph.Printer.text()

    EXLA.Executable.memory_analysis(EXLA.Executable.compile(EXLA.Client.fetch!(:host), text)).temporaries
  end

  defp assert_lean(fun, small, large) do
    inputs = Enum.with_index(small, &Nx.backend_copy(uniform(&1, &2), Nx.BinaryBackend))
    assert_as_evaluated(fun, inputs, thresholds: :lowered)
    assert temporaries(fun, large) <= 4 * Enum.sum(Enum.map(large, &Tuple.product/1))
  end

  defp pairs(x, y), do: Nx.subtract(Nx.new_axis(x, 1), Nx.new_axis(y, 0))

  test "a sum of squares writes no terms" do
    fun = &Nx.sum(Nx.multiply(&1, &1), axes: [1])
    assert_lean(fun, [{9, 40}], [{100_000, 384}])
    assert temporaries(fun, [{100_000, 384}]) == 0
  end

  test "the distances of all pairs take no more than their points" do
    assert_lean(&Nx.sum(Nx.pow(pairs(&1, &1), 2), axes: [2]), [{9, 40}], [{1000, 64}])
  end

  test "the variances of all pairs take no more than their means" do
    fun = &Nx.variance(pairs(&1, &2), axes: [2])
    inputs = [Nx.iota({5, 40}, type: :f32), Nx.sin(Nx.iota({6, 40}))]
    assert_as_evaluated(fun, inputs, thresholds: :lowered)

    # Shorter rows are not fused whole, and keep their sums too.
    for {depth, matrices} <- [{20, 2}, {32, 1}, {100, 1}],
        do: assert(temporaries(fun, [{5000, depth}, {5000, depth}]) <= matrices * 101_000_000)
  end

  test "a norm reads a scale for each sequence where it lies" do
    norm = fn x, scale ->
      centred = Nx.subtract(x, Nx.mean(x, axes: [2], keep_axes: true))
      deviation = Nx.standard_deviation(x, axes: [2], keep_axes: true)
      Nx.multiply(Nx.divide(centred, deviation), scale)
    end

    assert_lean(norm, [{2, 3, 40}, {2, 1, 40}], [{16, 1024, 512}, {16, 1, 512}])
    assert temporaries(norm, [{16, 1024, 512}, {16, 1, 512}]) <= 1_000_000
  end

  test "a Euclidean norm takes one pass, unless a square overflows or underflows" do
    for type <- [:f32, :f64, :c64], opts <- [[], [axes: [0]], [axes: [1], keep_axes: true]] do
      norm = EXLA.jit(&Nx.LinAlg.norm(&1, opts), thresholds: :lowered)
      huge = if type == :f64, do: 1.0e200, else: 1.0e30

      for scale <- [1, 0, huge, 1 / huge] do
        real = [type: Nx.Type.to_real(Nx.Type.normalize!(type)), backend: Nx.BinaryBackend]
        x = Nx.as_type(Nx.tensor([[3 * scale, -4 * scale], [5, 12]], real), type)
        found = Nx.backend_transfer(norm.(x))

        assert Nx.to_number(Nx.all_close(found, Nx.LinAlg.norm(x, opts), atol: 0, rtol: 1.0e-6)) ==
                 1
      end
    end

    assert List.keymember?(graphs(&Nx.LinAlg.norm/1, [{1000, 1000}]), :norms, 0)
    refute List.keymember?(graphs(&Nx.LinAlg.norm(&1, ord: 3), [{1_000_000}]), :norms, 0)
  end

  test "the distances of all pairs by a product write only their result" do
    distances = fn x, y ->
      squares = &Nx.sum(Nx.pow(&1, 2), axes: [1])
      both = Nx.add(Nx.new_axis(squares.(x), 1), squares.(y))
      Nx.subtract(both, Nx.multiply(2, Nx.dot(x, [1], y, [1])))
    end

    assert_lean(distances, [{9, 40}, {35, 40}], [{500, 128}, {50_000, 128}])
  end

  test "irfft reads half a spectrum, of any length and along any axis" do
    z = Nx.backend_transfer(EXLA.jit_apply(&Nx.complex/2, [uniform({6, 5}), uniform({6, 5}, 2)]))

    for opts <- [[], [length: 9], [length: 4], [axis: 0, length: 13]],
        do: assert_as_evaluated(&Nx.irfft(&1, opts), [z], thresholds: :lowered)

    assert temporaries(&Nx.irfft(Nx.rfft(&1)), [{1000, 1024}]) <= 1000 * 513 * 8
  end

  test "to compare two tensors writes no floats" do
    assert_lean(&Nx.all_close/2, [{9, 40}, {9, 40}], [{2000, 1000}, {2000, 1000}])
    assert temporaries(&Nx.all_close/2, [{2000, 1000}, {2000, 1000}]) <= 2_100_000
  end

  test "a few queries meet many keys in two products, unless there is a mask" do
    attention = fn queries, keys, mask ->
      weights = Nx.exp(Nx.add(Nx.dot(queries, [1], keys, [1]), mask))
      weights |> Nx.divide(Nx.sum(weights, axes: [1], keep_axes: true)) |> Nx.dot(keys)
    end

    unmasked = &attention.(&1, &2, 0.5)
    taken? = &List.keymember?(graphs(&1, &2), :attention, 0)
    refute taken?.(unmasked, [{8, 64}, {400_000, 64}])
    assert taken?.(unmasked, [{80, 64}, {400_000, 64}])
    assert taken?.(attention, [{8, 64}, {400_000, 64}, {400_000}])
  end

  test "positions in short rows, and the attention of many tiny heads, are XLA's" do
    attention = fn x ->
      weights = Nx.exp(Nx.dot(x, [2], [0], x, [2], [0]))

      weights
      |> Nx.divide(Nx.sum(weights, axes: [2], keep_axes: true))
      |> Nx.dot([2], [0], x, [1], [0])
    end

    for {pass, fun, left, taken} <- [
          {:reduce, &Nx.argmax(&1, axis: 1), {1_000_000, 10}, {100_000, 100}},
          {:attention, attention, {100_000, 8, 16}, {100, 8, 16}}
        ] do
      refute List.keymember?(graphs(fun, [left]), pass, 0)
      assert List.keymember?(graphs(fun, [taken]), pass, 0)
    end
  end

  if Code.ensure_loaded?(Scholar.Cluster.KMeans) do
    test "k-means finds its clusters, in no more than three times its input" do
      fit = &Scholar.Cluster.KMeans.fit(&1, num_clusters: &2, num_runs: &3, key: Nx.Random.key(1))
      centres = Nx.multiply(Nx.eye(8), 100)
      points = EXLA.jit_apply(&Nx.add(&1, Nx.tile(centres, [200, 1])), [uniform({1600, 8})])

      assert_in_delta Nx.to_number(EXLA.jit_apply(&fit.(&1, 8, 2).inertia, [points])),
                      1600 * 8 / 12,
                      30

      assert temporaries(&fit.(&1, 50, 1), [{50_000, 128}]) <= 3 * 4 * 50_000 * 128
      assert temporaries(&fit.(&1, 10, 10), [{60_000, 784}]) <= 3 * 4 * 60_000 * 784
    end
  end

  test "the qr of a tall matrix has the factors of f64's reflections, whatever its rank and signs" do
    a = uniform({1500, 6})
    scaled = EXLA.jit_apply(&Nx.multiply/2, [a, Nx.tensor([1, 1.0e-9, 1, 1.0e9, -1, 1])])
    on_axis = EXLA.jit_apply(&Nx.put_slice(&1, [0, 0], Nx.negate(Nx.eye({1500, 1}))), [a])
    repeated = EXLA.jit_apply(&Nx.tile(&1, [1, 2]), [a])

    errors = fn a ->
      {q, r} = Nx.LinAlg.qr(a)
      {exact, _r} = Nx.LinAlg.qr(Nx.as_type(a, :f64))

      for difference <- [
            Nx.divide(Nx.subtract(Nx.dot(q, r), a), Nx.reduce_max(Nx.abs(a), axes: [0])),
            Nx.subtract(Nx.dot(q, [0], q, [0]), Nx.eye(Nx.shape(r))),
            Nx.subtract(q, exact)[[.., 0..5]]
          ] do
        Nx.reduce_max(Nx.abs(difference))
      end
      |> Nx.stack()
    end

    for a <- [a, scaled, on_axis, repeated],
        do: assert(Enum.max(Nx.to_flat_list(EXLA.jit_apply(errors, [a]))) < 2.0e-5)
  end

  test "a determinant has the sign of its swaps, and does not overflow on the way" do
    for n <- [4, 5, 40, 70] do
      pivots = Nx.tensor([1.0e30, 1.0e30, 1.0e-30, 3.0e-30] ++ List.duplicate(1.0, n - 4))
      determinant = &Nx.LinAlg.determinant(Nx.reverse(Nx.make_diagonal(&1), axes: [0]))
      sign = -1 ** div(n, 2)
      assert_in_delta Nx.to_number(EXLA.jit_apply(determinant, [pivots])), 3 * sign, 1.0e-5
    end
  end

  describe "svd" do
    defp assert_factors(a) do
      wide = &Nx.as_type(&1, :f64)

      errors = fn a ->
        {u, s, vt} = Nx.LinAlg.svd(a, full_matrices?: false)
        {_u, exact, _vt} = Nx.LinAlg.svd(wide.(a), full_matrices?: false)
        identity = Nx.eye(Nx.size(s))
        [u, vt] = Enum.map([u, vt], wide)

        Nx.stack(
          for difference <- [
                Nx.divide(Nx.subtract(Nx.dot(Nx.multiply(u, s), vt), a), s[0]),
                Nx.subtract(Nx.dot(u, [0], u, [0]), identity),
                Nx.subtract(Nx.dot(vt, [1], vt, [1]), identity),
                Nx.divide(Nx.subtract(s, exact), s[0])
              ],
              do: Nx.reduce_max(Nx.abs(difference))
        )
      end

      assert Enum.max(Nx.to_flat_list(EXLA.jit_apply(errors, [a]))) < 2.0e-5
      Nx.to_flat_list(elem(EXLA.jit_apply(&Nx.LinAlg.svd(&1, full_matrices?: false), [a]), 1))
    end

    test "of a matrix that is far from centred keeps its smallest values" do
      assert Enum.min(assert_factors(uniform({200, 200}))) > 0
    end

    test "of a tall matrix is right however its columns are scaled, and finds a low rank" do
      for last <- [1, 1.0e-3, 1.0e-6] do
        scales = Nx.tensor(List.duplicate(1.0, 11) ++ [last])

        assert Enum.min(
                 assert_factors(EXLA.jit_apply(&Nx.multiply/2, [uniform({3001, 12}), scales]))
               ) > 10 * last
      end

      for columns <- 1..5, do: assert(Enum.min(assert_factors(uniform({4500, columns}))) > 0)

      repeated = EXLA.jit_apply(&Nx.tile(&1, [1, 2]), [uniform({3001, 6})])
      assert Enum.drop(assert_factors(repeated), 6) == List.duplicate(0.0, 6)
    end
  end
end
