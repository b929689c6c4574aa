defmodule EXLA.DecompositionsTest do
  use EXLA.Case, async: true

  alias EXLA.Ops
  alias EXLA.Ops.Decompositions
  alias EXLA.StableHLO.Value

  @moduletag :decompositions

  @tolerances [{{:f, 32}, 5.0e-5}, {{:f, 64}, 1.0e-13}, {{:c, 64}, 1.0e-6}, {{:f, 16}, 1.0e-2}]
  # Each is a batch, and between them they reach every size at which the method changes.
  @squares [{3, 1, 1}, {5, 3, 3}, {600, 8, 8}, {2, 23, 23}, {1, 150, 150}]

  setup do
    :rand.seed(:exsss, 1)
    :ok
  end

  defp random({:c, _} = type, shape),
    do: fill(type, shape, fn -> {:rand.normal(), :rand.normal()} end)

  defp random(type, shape), do: fill(type, shape, &:rand.normal/0)

  defp fill(type, shape, draw),
    do: place(for(_ <- 1..Tuple.product(shape), do: draw.()), Typespec.tensor(type, shape))

  defp lower(name, [first | _] = operands, shapes),
    do: Decompositions.lower(name, operands, Enum.map(shapes, &%{first.typespec | shape: &1}))

  defp wide(%{typespec: %{type: {kind, _}}} = x),
    do: HLO.convert(x, if(kind == :c, do: {:c, 128}, else: {:f, 64}))

  defp times(x, y), do: HLO.dot(wide(x), wide(y), batch: {[0], [0]}, contract: {[2], [1]})
  defp adjoint(x), do: x |> HLO.transpose([0, 2, 1]) |> Ops.Unary.conjugate()
  defp eye(x), do: Ops.lower(:eye, x.typespec, [])
  defp narrow(x, like), do: HLO.convert(x, Value.type(like))

  defp scaled(x, values),
    do: HLO.multiply(wide(x), HLO.broadcast(wide(values), Value.shape(x), [0, 2]))

  defp orthonormal(q), do: then(times(adjoint(q), q), &{&1, eye(&1)})

  defp triangle(x, side) do
    [rows, columns] =
      for axis <- [1, 2], do: HLO.iota(Typespec.to_type(x.typespec, {:s, 32}), axis)

    {x, HLO.select(HLO.compare(rows, side, columns), x, 0)}
  end

  defp descending(values) do
    sizes = HLO.abs(wide(values))
    {sizes, HLO.sort(sizes, 1, &HLO.compare(&1, :gt, &2))}
  end

  # The matrix, and one of lower rank: its odd columns repeat the first.
  defp variants(a) do
    odd =
      HLO.compare(HLO.remainder(HLO.iota(Typespec.to_type(a.typespec, {:s, 32}), 2), 2), :eq, 1)

    [batch, rows, _columns] = Value.dims(a)

    [
      a,
      HLO.select(odd, HLO.slice(a, [0..(batch - 1), 0..(rows - 1), 0..0]), a),
      HLO.multiply(a, 0)
    ]
  end

  # `identities` gives pairs that must be equal, relative to their largest element.
  defp check(shapes, identities) do
    for {type, tolerance} <- @tolerances, shape <- shapes do
      errors = fn a ->
        for {x, y} <- identities.(a) do
          largest =
            &HLO.reduce(&1, HLO.constant(0, {:f, 64}), Value.axes(&1), fn a, b ->
              HLO.maximum(a, b)
            end)

          HLO.divide(
            largest.(HLO.abs(HLO.subtract(wide(x), wide(y)))),
            HLO.maximum(largest.(HLO.abs(wide(y))), 1)
          )
        end
      end

      input = random(type, shape)

      [errors] =
        Executable.run(compile([input.typespec], errors, platform: target().platform), [[input]])

      errors = Enum.flat_map(errors, &values/1)
      assert Enum.all?(errors, &(&1 < tolerance)), "#{input.typespec}: #{inspect(errors)}"
    end
  end

  test "QR = A, with Q orthonormal and R upper, reduced and complete" do
    check(@squares ++ [{2, 70, 40}, {2, 40, 70}, {3, 5, 2}], fn %{typespec: %{shape: {b, m, n}}} =
                                                                  a ->
      for a <- variants(a), k <- Enum.uniq([min(m, n), m]), reduce: [] do
        pairs ->
          [q, r] = lower(:qr, [a], [{b, m, k}, {b, k, n}])
          [{times(q, r), a}, orthonormal(q), triangle(r, :le) | pairs]
      end
    end)
  end

  test "AV = VW, with V orthonormal and the largest values first" do
    check(@squares, fn %{typespec: %{shape: {b, n, n}}} = a ->
      Enum.flat_map(variants(a), fn a ->
        a = HLO.add(a, adjoint(a))
        [w, v] = lower(:eigh, [a], [{b, n}, {b, n, n}])
        [{times(scaled(v, w), adjoint(v)), a}, orthonormal(v), descending(w)]
      end)
    end)
  end

  test "USVᴴ = A, with both orthonormal, thin and full" do
    check(@squares ++ [{2, 70, 20}, {2, 3, 9}], fn %{typespec: %{shape: {b, m, n}}} = a ->
      Enum.flat_map(variants(a), fn a ->
        k = min(m, n)
        [u, s, vh] = lower(:svd, [a], [{b, m, k}, {b, k}, {b, k, n}])
        [full_u, same, full_vh] = lower(:svd, [a], [{b, m, m}, {b, k}, {b, n, n}])

        [{times(scaled(u, s), vh), a}, {s, same}, descending(s)] ++
          Enum.map([u, adjoint(vh), full_u, full_vh], &orthonormal/1)
      end)
    end)
  end

  test "a singular value is zero where the rank ends, and not before" do
    for type <- [{:f, 32}, {:f, 64}, {:c, 64}],
        {b, m, n, rank} <- [{500, 3, 4, 2}, {9, 40, 8, 3}, {1, 150, 150, 75}] do
      [x, y] = inputs = [random(type, {b, m, rank}), random(type, {b, rank, n})]
      k = min(m, n)
      svd = &lower(:svd, [narrow(times(&1, &2), &1)], [{b, m, k}, {b, k}, {b, k, n}])
      [[_u, s, _vh]] = Executable.run(compile([x.typespec, y.typespec], svd), [inputs])

      ranks =
        for row <- Enum.chunk_every(values(s), k),
            do: Enum.count(row, &(&1 not in [0.0, {0.0, 0.0}]))

      assert Enum.uniq(ranks) == [rank]
    end
  end

  # The results for one matrix, whose elements `at` gives.
  defp decompose(name, type, {m, n}, at, opts \\ []) do
    k = min(m, n)
    shapes = %{svd: [{m, k}, {k}, {k, n}], eigh: [{n}, {n, n}], qr: [{m, k}, {k, n}]}
    typespecs = Enum.map(shapes[name], &Typespec.tensor(type, &1))
    elements = for i <- 0..(m - 1), j <- 0..(n - 1), do: at.(i, j)
    input = place(Enum.map(elements, &element(&1, type)), Typespec.tensor(type, {m, n}))

    fun =
      &Enum.map(Decompositions.lower(name, [&1], typespecs, opts), fn x -> HLO.abs(wide(x)) end)

    [sizes] = Executable.run(compile([input.typespec], fun), [[input]])
    Enum.map(sizes, &values/1)
  end

  defp element(number, {:c, _}), do: {number / 1, 0.0}
  defp element(number, _real), do: number

  defp assert_close(found, expected, tolerance) do
    assert length(found) == length(expected)
    close? = Enum.zip_with(found, expected, &(abs(&1 - &2) <= tolerance * &2))
    assert Enum.all?(close?), left: found, right: expected
  end

  test "Nx's default :eps leaves small numbers alone, and any other clears them" do
    hermitian = fn i, j -> if i == j, do: 3.0e-5, else: 1.0e-5 end
    general = &elem(elem({{3.0e-11, 1.0e-11}, {4.0e-11, 2.0e-11}}, &1), &2)

    for type <- [{:f, 32}, {:f, 64}, {:bf, 16}, {:c, 64}] do
      eigenvalues = &hd(decompose(:eigh, type, {2, 2}, hermitian, eps: &1))
      r = &List.last(decompose(:qr, type, {2, 2}, general, eps: &1))
      assert_close(eigenvalues.(1.0e-4), [4.0e-5, 2.0e-5], 0.02)
      assert_close(eigenvalues.(3.0e-5), [4.0e-5, 0], 0.02)
      assert_close(r.(1.0e-10), [5.0e-11, 2.2e-11, 0, 4.0e-12], 0.02)
      assert_close(r.(1.0e-11), [5.0e-11, 2.2e-11, 0, 0], 0.02)
    end
  end

  test "a constant matrix has one singular value, at any size and scale" do
    for {type, scale} <- [{{:f, 32}, 0.1}, {{:f, 32}, 1.0e30}, {{:f, 64}, 0.1}, {{:c, 64}, 7}],
        {m, n} <- [{200, 200}, {10_000, 4}, {4, 10_000}, {40, 30}, {3, 3}] do
      [_u, s, _vh] = decompose(:svd, type, {m, n}, fn _, _ -> scale end)
      assert_close(s, [scale * :math.sqrt(m * n) | List.duplicate(0, min(m, n) - 1)], 1.0e-6)
    end
  end

  test "an intercept depends on one-hot columns, also among empty rows and columns" do
    for type <- [{:f, 32}, {:f, 64}, {:f, 16}], {m, n} <- [{30_000, 4}, {600, 20}] do
      # The last column is empty, and so is every other row.
      at = fn i, j ->
        if rem(i, 2) == 1 and j in [0, rem(div(i, 2), n - 2) + 1], do: 1, else: 0
      end

      [_u, s, _vh] = decompose(:svd, type, {m, n}, at)
      assert Enum.count(s, &(&1 != 0)) == n - 2
    end
  end

  test "an empty row and an empty column leave exactly zero" do
    rows =
      {{0.6752982139587402, 0, 1.3780567646026611, -1.2412127256393433},
       {-0.8985267281532288, -0.0, -0.8671081066131592, 0.726145327091217}, {0, 0, 0, 0},
       {4.27712345123291, 0, 0.43214207887649536, -0.3295387923717499}}

    [_u, s, _vh] = decompose(:svd, {:f, 32}, {4, 4}, &elem(elem(rows, &1), &2))
    assert_close(s, [4.569926, 1.919936, 0.03058678, 0], 1.0e-5)
  end

  test "a large value hides no small ones" do
    for {type, large} <-
          [{{:f, 32}, 1.0e6}, {{:f, 32}, 1.0e12}, {{:f, 64}, 1.0e14}] ++
            [{{:bf, 16}, 2 ** 30}, {{:c, 64}, 1.0e9}],
        n <- [2, 8, 140] do
      expected = [large | List.duplicate(1, n - 1)]
      at = fn i, j -> if i == j, do: Enum.at(expected, i), else: 0 end
      assert_close(Enum.at(decompose(:svd, type, {n, n}, at), 1), expected, 1.0e-6)
      assert_close(hd(decompose(:eigh, type, {n, n}, at)), expected, 1.0e-6)
    end

    at = &elem(elem({{1.0e9, 0, 0}, {0, 2, 1}, {0, 1, 2}}, &1), &2)
    assert_close(hd(decompose(:eigh, {:f, 32}, {3, 3}, at)), [1.0e9, 3, 1], 1.0e-6)
    assert_close(Enum.at(decompose(:svd, {:f, 32}, {3, 3}, at), 1), [1.0e9, 3, 1], 1.0e-6)
  end

  test "a value that is kept comes before a larger one that was noise" do
    block = {{0.1, 0.3, 0}, {0.7, 2.1, 0}, {0, 0, 1.0e-11}}
    [u, s, vh] = decompose(:svd, {:f, 32}, {3, 3}, &elem(elem(block, &1), &2))
    assert_close(s, [:math.sqrt(5), 1.0e-11, 0], 1.0e-6)
    assert_close([Enum.at(u, 7), Enum.at(vh, 5)], [1, 1], 1.0e-6)
  end

  test "scaling a matrix by a power of two only scales its factors" do
    for {type, power} <- [{{:f, 32}, 90}, {{:bf, 16}, 90}, {{:f, 64}, 900}, {{:c, 128}, 900}],
        n <- [3, 9, 40] do
      {matrix, vector} = {{1, n, n}, {1, n}}
      x = random(type, matrix)

      fun = fn x, factor ->
        gram = HLO.divide(times(x, adjoint(x)), n)
        by = &HLO.multiply(&1, HLO.convert(factor, Value.type(&1)))
        back = &HLO.multiply(&1, HLO.convert(HLO.divide(1, factor), Value.type(&1)))
        a = by.(narrow(HLO.add(gram, eye(gram)), x))
        [q, r] = Decompositions.lower(:qr, [a], [a.typespec, a.typespec], eps: 1.0e-10)

        [[w, _v], [_u, s, _vh]] = [
          lower(:eigh, [a], [vector, matrix]),
          lower(:svd, [a], [matrix, vector, matrix])
        ]

        [[_p, l, u], [c]] = [
          lower(:lu, [a], [matrix, matrix, matrix]),
          lower(:cholesky, [a], [matrix])
        ]

        [solution] = lower(:solve, [a, by.(x)], [matrix])
        all = [q, l, solution | Enum.map([r, w, s, u, times(c, adjoint(c))], back)]
        Enum.map(all, &HLO.abs(wide(&1)))
      end

      scalar = Typespec.tensor({:f, 64}, {})
      executable = compile([x.typespec, scalar], fun)

      [plain | others] =
        for factor <- [1.0, 2.0 ** power, 2.0 ** -power] do
          [results] = Executable.run(executable, [[x, place([factor], scalar)]])
          Enum.map(results, &values/1)
        end

      tolerance = Map.get(%{{:f, 32} => 1.0e-4, {:bf, 16} => 0.04}, type, 1.0e-12)

      for other <- others,
          {{found, expected}, index} <- Enum.with_index(Enum.zip(other, plain)) do
        assert Enum.all?(
                 Enum.zip_with(found, expected, &(is_float(&1) and abs(&1 - &2) < tolerance))
               ),
               "result #{index} of #{x.typespec}"
      end
    end
  end

  test "a tall matrix whose columns are nearly parallel keeps what sets them apart" do
    {tall, square} = {{1, 50_000, 4}, {1, 4, 4}}
    input = fill({:f, 32}, tall, fn -> 1 + 0.01 * :rand.normal() end)

    errors = fn a ->
      [u, s, vh] = lower(:svd, [a], [tall, {1, 4}, square])
      [q, r] = lower(:qr, [a], [tall, square])

      for product <- [times(scaled(u, s), vh), times(q, r)],
          do: HLO.abs(HLO.subtract(product, wide(a)))
    end

    [errors] = Executable.run(compile([input.typespec], errors), [[input]])
    for error <- errors, do: assert(Enum.max(values(error)) < 3.0e-4)
  end

  test "PLU = A, also where A is singular" do
    check(@squares, fn a ->
      Enum.flat_map(variants(a), fn a ->
        [p, l, u] = lower(:lu, [a], List.duplicate(Value.shape(a), 3))
        [{times(p, times(l, u)), a}, orthonormal(p), triangle(l, :ge), triangle(u, :le)]
      end)
    end)
  end

  test "Cholesky's factor is XLA's, and AX = B" do
    check(@squares, fn %{typespec: %{shape: {b, n, n}}} = rhs ->
      gram = HLO.divide(times(rhs, adjoint(rhs)), n)
      a = narrow(HLO.add(gram, eye(gram)), rhs)
      {_, plain} = triangle(HLO.cholesky(wide(a)), :ge)
      column = HLO.slice(rhs, [0..(b - 1), 0..(n - 1), 0..0])
      [[l], [x]] = [lower(:cholesky, [a], [{b, n, n}]), lower(:solve, [a, rhs], [{b, n, n}])]
      [vector] = lower(:solve, [a, HLO.reshape(column, {b, n})], [{b, n}])
      [{l, plain}, {times(a, x), rhs}, {times(a, HLO.reshape(vector, {b, n, 1})), column}]
    end)
  end

  test "NaN, infinite, huge and singular matrices give an answer, and spoil no neighbour" do
    for n <- [3, 9, 140], bad <- [:nan, :infinity, 3.0e38, 0] do
      {matrices, vectors} = {{2, n, n}, {2, n}}
      identity = for i <- 1..n, j <- 1..n, do: if(i == j, do: 1, else: 0)
      input = place(List.duplicate(bad, n * n) ++ identity, f32(matrices))

      all = fn a ->
        [qr: [matrices, matrices], eigh: [vectors, matrices], svd: [matrices, vectors, matrices]]
        |> Enum.concat(lu: [matrices, matrices, matrices], cholesky: [matrices])
        |> Enum.flat_map(fn {name, shapes} -> lower(name, [a], shapes) end)
        |> Enum.concat(lower(:solve, [a, a], [matrices]))
      end

      [outputs] = Executable.run(compile([input.typespec], all), [[input]])

      for output <- outputs,
          {first, second} =
            Enum.split(values(output), div(Tuple.product(output.typespec.shape), 2)) do
        assert Enum.sum(Enum.map(second, &abs/1)) == n

        if bad == :nan and output.typespec.shape == vectors,
          do: assert(Enum.uniq(first) == [:nan])
      end
    end
  end

  test "the second difference of 200 points has the eigenvalues 2 - 2cos(kπ/201)" do
    elements = for i <- 1..200, j <- 1..200, do: Map.get(%{0 => 2, 1 => -1}, abs(i - j), 0)
    eigh = &Decompositions.lower(:eigh, [&1], [f32({200}), f32({200, 200})], eps: 1.0e-4)

    [[found, _vectors]] =
      Executable.run(compile([f32({200, 200})], eigh), [[buffer(elements, f32({200, 200}))]])

    for {value, k} <- Enum.zip(values(found), 200..1//-1),
        do: assert_in_delta(value, 2 - 2 * :math.cos(k * :math.pi() / 201), 1.0e-5)
  end
end
