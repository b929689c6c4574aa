defmodule EXLA.Direct.ElementwiseTest do
  use EXLA.Case, async: true

  import EXLA.DirectCase

  @moduletag :host

  @functions ~w(exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh)a ++
               ~w(cbrt erf erfc erf_inv sigmoid rsqrt)a
  @tests ~w(equal not_equal less less_equal greater greater_equal)a ++
           ~w(logical_and logical_or logical_xor)a

  defp pairs(x_type, y_type, edges \\ &edges/1) do
    {xs, ys} = Enum.unzip(for x <- edges.(x_type), y <- edges.(y_type), do: {x, y})
    [tensor(xs, x_type), tensor(ys, y_type)]
  end

  defp each(names, type, [first | _] = args),
    do: for(name <- names, do: {name, %{first.typespec | type: type}, args})

  for type <- integers() ++ floats() do
    test "every operation on the edges of #{inspect(type)}" do
      type = unquote(type)
      {one, [x, y] = two} = {[tensor(edges(type), type)], pairs(type, type)}
      normal = pairs(type, type, &normal_edges/1)

      own =
        if type in floats() do
          each(@functions, type, [tensor(normal_edges(type), type)]) ++
            each(~w(sqrt floor ceil round)a, type, one) ++
            each([:divide], type, two) ++ each([:atan2], type, normal)
        else
          each(~w(bitwise_not population_count count_leading_zeros)a, type, one) ++
            each(
              ~w(quotient bitwise_and bitwise_or bitwise_xor left_shift right_shift)a,
              type,
              two
            )
        end

      assert_as_compiled(
        own ++
          each(~w(negate abs sign)a, type, one) ++
          each(~w(is_nan is_infinity)a, {:u, 8}, one) ++
          each(~w(add subtract multiply min max)a, type, two) ++
          each(~w(remainder pow)a, type, normal) ++
          each(@tests, {:u, 8}, two) ++
          each([:select], type, [x, y, x]) ++
          each([:clip], type, [x, tensor([Enum.at(edges(type), 1)], type, {}), y])
      )
    end

    test "every conversion from #{inspect(type)}" do
      {_kind, bits} = type = unquote(type)
      x = [tensor(edges(type), type)]

      targets =
        for {_, size} = to <- integers() ++ floats(),
            bits < 64 or size != 16 or to in integers(),
            do: to

      assert_as_compiled(Enum.flat_map(targets, &each([:as_type], &1, x)))
    end
  end

  test "comparisons between types" do
    for x <- [s: 8, u: 32, u: 64, bf: 16], y <- [s: 64, u: 64, f: 32], x != y do
      assert_as_compiled(each(@tests, {:u, 8}, pairs(x, y)) ++ each(@tests, {:u, 8}, pairs(y, x)))
    end
  end

  test "arithmetic on random bits is XLA's, bit for bit" do
    :rand.seed(:exsss, 1)

    for {_kind, bits} = type <- floats() do
      two = for _ <- 1..2, do: tensor([:rand.bytes(20_000 * div(bits, 8))], type, {20_000})
      assert_as_compiled(each(~w(add subtract multiply divide)a, type, two))
    end
  end

  test "functions stay within their bounds on random arguments" do
    :rand.seed(:exsss, 2)

    for type <- [f: 32, f: 64] do
      values = for _ <- 1..3000, do: :rand.normal() * Enum.random([1.0e-6, 0.01, 0.5, 3, 20])
      assert_as_compiled(each(@functions, type, [buffer(values, Typespec.tensor(type, {3000}))]))
    end
  end

  test "functions of f64 have the digits of Erlang's" do
    numbers = [1.0, 2.0, 3.0, 4.0, 0.1 + 1, 123.456]
    x = buffer(numbers, Typespec.tensor({:f, 64}, {6}))

    for name <- ~w(log exp sin cos tan sinh cosh tanh atan asinh acosh erf erfc)a,
        do:
          assert(
            values(direct(name, x.typespec, [x])) == Enum.map(numbers, &apply(:math, name, [&1]))
          )

    assert Enum.at(values(direct(:log, x.typespec, [x])), 2) == 1.0986122886681098
    assert Enum.at(values(direct(:log1p, x.typespec, [x])), 1) == 1.0986122886681098
  end

  test "the cube root of a subnormal number is that of zero" do
    for type <- [f: 32, f: 64, bf: 16] do
      assert_as_compiled(each([:cbrt], type, [tensor(edges(type), type)]))
    end
  end

  test "what has no steps is left to the compiler" do
    for {from, to} <- [{{:f, 64}, {:bf, 16}}, {{:f, 32}, {:c, 64}}, {{:u, 8}, {:u, 4}}] do
      x = buffer([1, 2], Typespec.tensor(from, {2}))
      assert direct(:as_type, Typespec.tensor(to, {2}), [x]) == nil
    end

    for name <- [:add, :subtract, :multiply], type <- [{:u, 4}, {:s, 2}] do
      x = buffer([1, 0, 1, 1], Typespec.tensor(type, {4}))
      assert direct(name, x.typespec, [x, x]) == nil
    end

    assert direct(:negate, f32({0}), [buffer([], f32({0}))]) == nil
  end
end
