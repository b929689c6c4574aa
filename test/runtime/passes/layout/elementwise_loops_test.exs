defmodule EXLA.Passes.ElementwiseLoopsTest do
  use EXLA.PassCase

  alias EXLA.{Operations, Target}

  @moduletag :host
  @shape {130, 257}
  # XLA has vectors for these.
  @xlas ~w(cosh tanh erf rsqrt)a

  defp cycling(values, type),
    do: {type, @shape, Enum.take(Stream.cycle(values), Tuple.product(@shape))}

  defp near?(x, y) when is_float(x) and is_float(y) and x != 0, do: abs(y / x - 1) < 1.0e-6
  defp near?(x, y), do: x === y

  test "every function of floats agrees with XLA's, also at its special values" do
    values = [
      0.0,
      -0.0,
      0.3,
      -0.7,
      1.0,
      -1.0,
      2.5,
      -30.0,
      1.0e-20,
      1.0e20,
      :nan,
      :infinity,
      :neg_infinity
    ]

    for type <- [f: 32, f: 64],
        %{nx: [{_nx, [{:floats, _cost} | _]} | _]} = row <- Operations.arithmetic() do
      inputs = Enum.take([cycling(values, type), cycling([3.0 | values], type)], row.arity)

      fun =
        if row.arity == 1,
          do: &apply(HLO, row.builder, [&1]),
          else: &apply(HLO, row.builder, [&1, &2])

      assert type == {:f, 64} or row.name in @xlas or fires?(:elementwise_loops, inputs, fun),
             "#{row.name}"

      pairs = Enum.zip(run(inputs, fun), run(inputs, fun, disabled_passes: [:elementwise_loops]))

      assert Enum.uniq(Enum.reject(pairs, fn {x, y} -> near?(x, y) end)) == [],
             "#{row.name} of #{inspect(type)}"
    end
  end

  test "integers are divided as XLA divides them" do
    for {kind, bits} = type <- [s: 8, u: 8, s: 32, u: 32],
        divide <- [&HLO.divide/2, &HLO.remainder/2] do
      least = if kind == :s, do: -(2 ** (bits - 1)), else: 0
      values = [0, 1, -1, 7, -7, least, least + 2 ** bits - 1]

      assert_rewrites(
        :elementwise_loops,
        [cycling(values, type), cycling([3 | values], type)],
        divide
      )
    end
  end

  test "floats saturate as integers" do
    values = [
      0.9,
      -1.5,
      2_147_483_520.0,
      2_147_483_648.0,
      -2_147_483_648.0,
      -3.0e9,
      :nan,
      :infinity
    ]

    for type <- [s: 32, u: 8, s: 64],
        do:
          assert_rewrites(:elementwise_loops, [cycling(values, {:f, 32})], &HLO.convert(&1, type))
  end

  test "a copy is made by the loop" do
    for copy <- [
          &HLO.reverse(&1, [1]),
          &HLO.slice(&1, [1..129//1, 2..255//1]),
          &HLO.reshape(&1, {257, 130})
        ],
        do: assert_rewrites(:elementwise_loops, [counting(@shape)], copy)
  end

  test "an operand that is transposed is read in squares, in any width" do
    for type <- [u: 8, s: 16, f: 32, c: 64, c: 128] do
      difference = &HLO.subtract(&1, HLO.transpose(&2, [1, 0]))
      inputs = [counting({401, 259}, type), counting({259, 401}, type)]
      assert_rewrites(:elementwise_loops, inputs, difference)
    end

    assert_rewrites(:elementwise_loops, [counting({33, 21, 47})], &HLO.transpose(&1, [2, 1, 0]))
  end

  test "XLA keeps what is small, long, in short rows, donated or read only in part" do
    twice = &HLO.add(&1, &1)
    refute fires?(:elementwise_loops, [counting({4096})], &HLO.sine/1)
    refute fires?(:elementwise_loops, [counting({20_000})], twice)

    refute fires?(
             :elementwise_loops,
             [counting(@shape)],
             &Enum.reduce(1..20, &1, fn _, x -> twice.(x) end)
           )

    refute fires?(:elementwise_loops, [counting({20_000, 3}), counting({3})], &HLO.add/2)
    refute fires?(:elementwise_loops, [counting(@shape)], twice, donate: [{0, 0}])
    refute fires?(:elementwise_loops, [counting(@shape)], &HLO.slice(twice.(&1), [0..1, 0..1]))
  end

  test "and the functions for which the system's library has no vectors" do
    target = %{Target.new(:host) | vector_math?: false}
    assert fires?(:elementwise_loops, [counting(@shape)], &HLO.sine/1)
    refute fires?(:elementwise_loops, [counting(@shape)], &HLO.sine/1, target: target)
  end
end
