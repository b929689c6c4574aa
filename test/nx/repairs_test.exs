defmodule EXLA.RepairsTest do
  # Small, ordinary programs that the plugin gets wrong. test/runtime/passes has each kind in full.
  use EXLA.NxCase, async: true

  defp compiled(fun, args, opts \\ []), do: numbers(EXLA.jit_apply(fun, args, opts))
  defp iota(shape), do: Nx.iota(shape, type: :f32)

  defnp(shifted(b), do: b |> Nx.put_slice([1], b[0..3]) |> Nx.new_axis(0))

  test "a shifted put_slice" do
    assert compiled(&shifted/1, [Nx.iota({5})]) == [0, 0, 1, 2, 3]
    assert_as_evaluated(&Nx.put_slice(Nx.flatten(&1), [1], &1[0]), [iota({2, 3})])
  end

  defnp(columns,
    do:
      Nx.tensor([[10, 20, 30], [40, 50, 60]])
      |> Nx.take(Nx.tensor([2, 0, 1]), axis: 1)
      |> Nx.add(1)
  )

  defnp(positive, do: Nx.tensor([0, -20, 30]) > 10)

  test "operations on constants" do
    assert compiled(&columns/0, []) == [31, 11, 21, 61, 41, 51]
    assert compiled(&positive/0, []) == [0, 0, 1]
  end

  test "negative padding and huge strides, eagerly" do
    assert numbers(Nx.window_sum(device(iota({3, 2})), {1, 1}, padding: [{-1, 0}, {0, 0}])) == [
             2,
             3,
             4,
             5
           ]

    conv = &numbers(Nx.conv(device(iota({1, 8, 2, 2})), Nx.broadcast(1.0, {1, 8, 1, 1}), &1))
    assert conv.(padding: [{0, 0}, {-1, 1}]) == [120, 0, 136, 0]
    assert conv.(strides: [2 ** 32, 1], padding: [{2 ** 32, 0}, {0, 0}]) == [0, 0, 112, 120]
  end

  test "padding that leaves no window" do
    opts = [strides: [2], padding: [{-2, 0}]]

    assert_as_evaluated(&Nx.window_scatter_max(&1, &2, 4, {2}, opts), [
      iota({3}),
      Nx.tensor([5.0])
    ])

    assert_raise ArgumentError, ~r/window \{2\} does not fit in f32\[3\]/, fn ->
      Nx.window_sum(device(iota({3})), {2}, opts)
    end
  end

  defnp log_add(a, b) do
    {hi, lo} = if a > b, do: {a, b}, else: {b, a}
    hi + Nx.log1p(Nx.exp(lo - hi))
  end

  defnp(log_sum(x), do: Nx.reduce(x, -1.0e9, &log_add/2))

  defnp norm(a, b) do
    {_q, r} = Nx.LinAlg.qr(Nx.reshape(Nx.stack([a, b]), {2, 1}))
    Nx.abs(r[0][0])
  end

  defnp(norms(x), do: {Nx.reduce(x, 0.0, &norm/2), Nx.window_reduce(x, 0.0, {2}, &norm/2)})

  test "a branch or a decomposition in a reducer" do
    assert [sum] = compiled(&log_sum/1, [Nx.tensor([1.0, 2.0, 3.0])])
    assert_in_delta sum, 3.4076, 1.0e-4

    for {found, right} <-
          Enum.zip(compiled(&norms/1, [Nx.tensor([3.0, 4.0, 12.0])]), [13, 5, :math.sqrt(160)]),
        do: assert_in_delta(found, right, 1.0e-5)
  end

  defnp maybe_double(x, flag) do
    t = Nx.transpose(x)
    if flag, do: t + t, else: t
  end

  test "a sub-byte tensor in a branch" do
    for type <- [:s4, :u4, :u2],
        do:
          assert(
            compiled(&maybe_double/2, [Nx.tensor([[1, 0, 1], [0, 1, 1]], type: type), 1]) == [
              2,
              0,
              0,
              2,
              2,
              2
            ]
          )
  end

  test "vectorized updates of some axes" do
    add = &Nx.indexed_add(&1, Nx.tensor([[1], [3]]), iota({2, 2}), axes: [1])
    x = iota({2, 2, 4})
    assert compiled(add, [Nx.vectorize(x, :rows)]) == numbers({add.(x[0]), add.(x[1])})
  end

  test "the position of an extreme in a whole vectorized tensor, with its axes kept" do
    data = [3, 9, 1, 4, 2, 5, 8, 2, 6, 7, 0, 1]

    for shape <- [{2, 6}, {2, 2, 3}, {2, 1, 6}, {2, 6, 1}, {2, 3, 1, 2}],
        {name, expected} <- [argmax: [1, 0], argmin: [2, 4]],
        find = &Nx.devectorize(apply(Nx, name, [&1, [keep_axis: true]])),
        way <- [find, EXLA.jit(find)] do
      x = data |> Nx.tensor(backend: EXLA.Backend) |> Nx.reshape(shape) |> Nx.vectorize(:rows)
      assert Nx.to_flat_list(way.(x)) == expected
    end
  end

  @tag :cpu
  test "random integers compile in silence" do
    code = """
    Application.ensure_all_started(:nx)
    EXLA.jit_apply(&Nx.Random.randint(&1, &2, &3, shape: {10}), [Nx.Random.key(1), 0, 50], cache: false, disabled_passes: OFF)
    """

    assert EXLA.Case.in_new_vm(String.replace(code, "OFF", "[]")) == {"", 0}
    assert {noise, 0} = EXLA.Case.in_new_vm(String.replace(code, "OFF", "[:repairs, :powers]"))
    assert noise =~ "circular simplification"
  end

  test "a quotient by a constant" do
    assert compiled(&Nx.floor(Nx.divide(&1, 41)), [Nx.tensor([41.0, 82.0, 164.0])]) == [1, 2, 4]
    assert compiled(&Nx.divide(&1, 1.0e38), [Nx.tensor([1.0e38, 2.0e38])]) == [1, 2]
  end

  @tag :devices
  test "a sharded program has the repairs too" do
    fun = &{Nx.floor(Nx.divide(&1, 41)), Nx.window_sum(&1, {1, 1}, padding: [{0, 0}, {-1, 0}])}
    mesh = %Nx.Mesh{name: "rows", shape: {2}}
    sharded = EXLA.shard_jit(fun, mesh, client: :two_devices, input_shardings: [%{0 => [0]}])
    results = sharded.([[Nx.tensor([[41.0, 82.0]])], [Nx.tensor([[164.0, 41.0]])]])
    assert Enum.map(results, &numbers/1) == [[1, 2, 82], [4, 1, 41]]
  end

  test "a float is held to the range of an integer type" do
    x = Nx.tensor([300.7, -300.7, 1.9, :nan, :infinity, 1.0e30])
    convert = &compiled(fn x -> Nx.as_type(x, &1) end, [x])

    assert convert.(:u8) == [255, 0, 1, 0, 255, 255]
    assert convert.(:s4) == [7, -8, 1, 0, 7, 7]
    assert convert.(:s64) == [300, -300, 1, 0, 2 ** 63 - 1, 2 ** 63 - 1]
  end
end
