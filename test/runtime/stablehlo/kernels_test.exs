defmodule EXLA.KernelsTest do
  use EXLA.Case, async: true

  alias EXLA.Ops

  @moduletag :host

  setup do
    :rand.seed(:exsss, 1)
    :ok
  end

  defp draw({:u, bits}), do: Enum.random([0, 1, 2 ** bits - 1, :rand.uniform(2 ** bits) - 1])
  defp draw({:s, bits}), do: draw({:u, bits}) - Enum.random([0, 2 ** (bits - 1)])

  defp draw(_float) do
    special = [:nan, :infinity, :neg_infinity, 0.0, -0.0, 1.5]
    if :rand.uniform(4) == 1, do: Enum.random(special), else: :rand.normal()
  end

  defp random(type, shape, draw \\ &draw/1),
    do: place(for(_ <- 1..Tuple.product(shape), do: draw.(type)), Typespec.tensor(type, shape))

  @cases [
    {{:f, 32}, {40_000}, 0},
    {{:f, 64}, {7, 300, 9}, 1},
    {{:bf, 16}, {65, 3}, 0},
    {{:s, 8}, {3, 70}, 1},
    {{:s, 64}, {20_000}, 0},
    {{:u, 32}, {1, 90}, 0},
    {{:u, 64}, {2, 70}, 1}
  ]

  test "sort and argsort keep the order of ties, zeros and NaN, in both directions" do
    for {type, shape, axis} <- @cases, direction <- [:asc, :desc] do
      assert_as_plain("exla_argsort", [random(type, shape)], fn [x] ->
        for {name, type} <- [sort: type, argsort: {:s, 64}],
            do:
              Ops.lower(name, Typespec.tensor(type, shape), [
                x,
                [axis: axis, direction: direction]
              ])
      end)
    end
  end

  test "argsort tells apart keys that differ only in their lowest bits" do
    for {type, far} <- [{{:f, 64}, 1.0e300}, {{:s, 64}, 2 ** 62}],
        shape <- [{3, 300}, {1, 40_000}],
        direction <- [:asc, :desc] do
      step = if is_float(far), do: far * 2.0 ** -52, else: 1

      near =
        for _ <- 1..Tuple.product(shape), do: Enum.random([far, -far]) + step * :rand.uniform(900)

      assert_as_plain("exla_argsort", [place(near, Typespec.tensor(type, shape))], fn [x] ->
        [Ops.lower(:argsort, s32(shape), [x, [axis: 1, direction: direction]])]
      end)
    end
  end

  test "rows that repeat at the end are each sorted" do
    [first, second] = for _ <- 1..2, do: for(_ <- 1..70, do: draw({:f, 32}))
    near = List.replace_at(second, -1, 9.0)

    for rows <- [
          [first, second, second, second],
          [second, second, second, second],
          [second, near, second, near]
        ] do
      assert_as_plain("exla_argsort", [place(Enum.concat(rows), f32({4, 70}))], fn [x] ->
        for {name, type} <- [sort: {:f, 32}, argsort: {:s, 32}],
            do: Ops.lower(name, Typespec.tensor(type, {4, 70}), [x, [axis: 1]])
      end)
    end
  end

  test "sort keeps the bits of each NaN" do
    data =
      for bits <- [0xFFC0_0001, 0x3F80_0000, 0x7FC0_0002], into: <<>>, do: <<bits::32-native>>

    sort = compile([f32({3})], &Ops.lower(:sort, &1.typespec, [&1, [axis: 0]]), platform: :host)
    [[sorted]] = Executable.run(sort, [[BinaryBuffer.from_binary(data, f32({3}))]])

    assert Data.decode(DeviceBuffer.read(sorted), {:u, 32}) == [
             0x3F80_0000,
             0xFFC0_0001,
             0x7FC0_0002
           ]
  end

  test "top_k finds the first of the greatest" do
    rising = place(1..5000, f32({5000}))

    for x <- [rising | for({type, shape, _axis} <- @cases, do: random(type, shape))],
        width = List.last(Tuple.to_list(x.typespec.shape)),
        k <- Enum.uniq([1, min(width, 50)]),
        do: assert_as_plain("exla_top_k", [x], &Ops.Ordering.top_k(hd(&1), k), &(&1 == &2))
  end

  test "scans go along any axis, either way" do
    # Sums and products of these are exact in any order.
    exact = fn
      {kind, _bits} = type when kind in [:s, :u] -> draw(type)
      _float -> if :rand.uniform(3000) == 1, do: :nan, else: Enum.random([-1, 1])
    end

    narrow = [{{:f, 32}, {4, 40_000}, 1}, {{:f, 32}, {2, 700, 3}, 1}, {{:s, 64}, {257, 7}, 0}]

    for {type, shape, axis} <- narrow ++ @cases, reverse? <- [false, true] do
      assert_as_plain(
        "exla_scan",
        [random(type, shape, exact)],
        fn [x] ->
          for name <- ~w(cumulative_sum cumulative_product cumulative_min cumulative_max)a,
              do: Ops.lower(name, x.typespec, [x, [axis: axis, reverse: reverse?]])
        end,
        &(&1 == &2)
      )
    end
  end

  test "a long sum in f32 does not drift" do
    sum = &Ops.lower(:cumulative_sum, &1.typespec, [&1, [axis: 0, reverse: true]])

    tenths =
      BinaryBuffer.from_binary(
        :binary.copy(<<0.1::float-32-native>>, 1_000_000),
        f32({1_000_000})
      )

    [[sums]] = Executable.run(compile([tenths.typespec], sum, platform: :host), [[tenths]])
    assert Data.decode(DeviceBuffer.read(sums, 4), {:f, 32}) == [100_000.0]
  end

  describe "softmax" do
    defp fold(x, initial, axis, fun) do
      x
      |> HLO.reduce(HLO.constant(initial, {:f, 32}), [axis], fun)
      |> HLO.reshape(put_elem(x.typespec.shape, axis, 1))
    end

    defp powers(x, axis \\ 1, fun \\ &HLO.maximum/2),
      do: HLO.exponential(HLO.subtract(x, fold(x, :neg_infinity, axis, fun)))

    defp sums(x, axis \\ 1), do: fold(x, 0, axis, &HLO.add/2)

    test "is recognised as a quotient or a product, with masks and NaN" do
      logit = fn _type ->
        Enum.random([:neg_infinity, -1.0e9, 9 * :rand.normal(), :rand.normal()])
      end

      odd = [
        [:nan, 1, 2, 3],
        [:infinity, 1, 2, 3],
        List.duplicate(:neg_infinity, 4),
        [1, 2, 3, 4]
      ]

      for x <- [
            random({:f, 32}, {9, 8201}, logit),
            place(List.flatten(List.duplicate(odd, 64)), f32({256, 4}))
          ],
          normalise <- [&HLO.divide(&1, sums(&1)), &HLO.multiply(HLO.divide(1, sums(&1)), &1)] do
        close? = &(&1 == &2 or abs(&1 - &2) <= 1.0e-5 * &2)
        assert_as_plain("exla_formula", [x], &normalise.(powers(hd(&1))), close?)
      end
    end

    test "is not seen in what only resembles it" do
      for other <- [
            &then(powers(&1, 0), fn e -> HLO.divide(e, sums(e, 0)) end),
            &then(powers(&1, 1, fn a, b -> HLO.minimum(a, b) end), fn e ->
              HLO.divide(e, sums(e))
            end),
            &then(powers(&1), fn e ->
              HLO.divide(e, fold(e, 1, 1, fn a, b -> HLO.add(a, b) end))
            end),
            &then(powers(&1), fn e -> HLO.divide(e, HLO.reshape(sums(e), {1, 64})) end),
            &then(powers(&1), fn e -> HLO.multiply(e, HLO.divide(2, sums(e))) end),
            &HLO.divide(powers(&1), sums(&1))
          ],
          do:
            refute(
              HLO.program([f32({64, 64})], &other.(hd(&1)),
                platform: :host,
                disabled_passes: [:rows]
              ) =~ "exla_formula"
            )
    end
  end

  test "every kernel refuses, and survives, calls that do not fit it" do
    targets =
      ~w(exla_sort exla_argsort exla_top_k exla_scan exla_softmax exla_matvec exla_svd exla_lu) ++
        ~w(exla_cholesky exla_solve qr_cpu_custom_call_f32 eigh_cpu_custom_call_f32)

    counts = %{
      "exla_svd" => 3,
      "exla_lu" => 3,
      "qr_cpu_custom_call_f32" => 2,
      "eigh_cpu_custom_call_f32" => 2
    }

    for target <- targets,
        {input, output} <- [
          {f32({2, 2}), f32({3, 5})},
          {Typespec.tensor({:f, 8}, {2, 2}), Typespec.tensor({:f, 8}, {2, 2})},
          {f32({}), s32({7})}
        ] do
      operands = if target in ~w(exla_solve exla_matvec), do: 2, else: 1
      results = List.duplicate(output, counts[target] || 1)
      config = [axis: "0 : i64", operation: ~s("sum")]

      call =
        compile(
          [input],
          &HLO.custom_call(target, List.duplicate(&1, operands), results, config: config)
        )

      zeros = BinaryBuffer.from_binary(<<0::size(Typespec.bits(input))>>, input)
      assert_raise RuntimeError, ~r/INVALID_ARGUMENT/, fn -> Executable.run(call, [[zeros]]) end
    end
  end
end
