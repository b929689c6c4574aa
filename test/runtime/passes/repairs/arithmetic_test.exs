defmodule EXLA.Passes.ArithmeticTest do
  # Floats are not real numbers, and XLA's simplifier takes them for those.
  use EXLA.PassCase

  defp cases do
    [
      {[41, 82, 164], &HLO.floor(HLO.divide(&1, 41)), [1.0, 2.0, 4.0]},
      {[2.0 ** 127], &HLO.divide(&1, 2.0 ** 127), [1.0]},
      {[1], &(&1 |> HLO.add(2.0 ** 30) |> HLO.add(-(2.0 ** 30))), [0.0]},
      {[200], &HLO.log(HLO.exponential(&1)), [:infinity]},
      {[120], &HLO.divide(HLO.exponential(&1), HLO.exponential(&1)), [:nan]},
      {[2.0 ** 100], &HLO.sqrt(HLO.multiply(&1, &1)), [:infinity]},
      {[:infinity], &HLO.multiply(&1, HLO.convert(HLO.compare(&1, :lt, 0), {:f, 32})), [:nan]},
      {[-5], &HLO.log(HLO.power(&1, HLO.divide(&1, -10))), [:nan]}
    ]
  end

  test "each step is computed as it is written" do
    for {values, fun, right} <- cases(),
        do: assert(run([floats({length(values)}, values)], fun) == right)
  end

  @tag :cpu
  test "the plugin still gets each of these wrong" do
    for {values, fun, right} <- cases(),
        do: assert(unrepaired([:repairs], [floats({length(values)}, values)], fun) != right)
  end

  test "a quotient is exact in every type, by a scalar or a tensor, and in a loop" do
    for type <- [f: 16, bf: 16, f: 32, f: 64], divisor <- [41, 49] do
      x = {type, {3}, [divisor, 2 * divisor, 4 * divisor]}

      tensor =
        &HLO.divide(
          &1,
          HLO.from_binary(Data.encode([divisor, divisor, divisor], type), &1.typespec)
        )

      fun =
        &[
          HLO.divide(&1, divisor),
          tensor.(&1) | repeat(1, [&1], fn [x] -> [HLO.divide(x, divisor)] end)
        ]

      assert run([x], fun) == List.flatten(List.duplicate([1.0, 2.0, 4.0], 3))
    end
  end

  @tag :cpu
  test "also in a program that is given as text" do
    program = """
    func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
      %c = stablehlo.constant dense<41.0> : tensor<2xf32>
      %q = stablehlo.divide %x, %c : tensor<2xf32>
      return %q : tensor<2xf32>
    }
    """

    assert run_text(program, [floats({2}, [41, 82])], []) == [1.0, 2.0]
  end

  describe "the exponential of a NaN that the code generator knows" do
    test "is NaN" do
      all =
        &for(
          name <- [:exponential, :exponential_minus_one, :logistic, :cosh],
          do: apply(HLO, name, [HLO.subtract(&1, :nan)])
        )

      for type <- [f: 32, bf: 16, f: 64],
          do: assert(run([counting({3}, type)], all) == List.duplicate(:nan, 12))

      assert run([{{:c, 64}, {2}, [{1, 0}, {1, 2}]}], &HLO.exponential(HLO.subtract(&1, :nan))) ==
               [{:nan, 0.0}, {:nan, :nan}]

      refute fires?(:known_nan, [counting({3}, {:f, 64})], &HLO.exponential/1)
    end

    @tag :cpu
    test "is still undefined in the plugin" do
      found =
        unrepaired([:known_nan], [counting({1001})], &HLO.exponential(HLO.subtract(&1, :nan)))

      assert Enum.uniq(found) != [:nan]
    end
  end

  describe "atan2 of zeros that the code generator knows" do
    defp origin(x, signs) do
      zero = HLO.convert(HLO.bitwise_xor(x, x), {:f, 32})
      apply(HLO, :atan2, Enum.map(signs, &HLO.multiply(zero, &1)))
    end

    test "has the sign and the size that IEEE 754 gives it" do
      all = &for(signs <- [[1, 1], [-1, 1], [1, -1], [-1, -1]], do: origin(&1, signs))

      assert run([counting({1}, {:s, 32})], all) === [
               0.0,
               -0.0,
               3.1415927410125732,
               -3.1415927410125732
             ]
    end

    @tag :cpu
    test "is still NaN in the plugin" do
      assert unrepaired([:atan2_origin], [counting({1}, {:s, 32})], &origin(&1, [1, 1])) == [:nan]
    end

    test "leaves a true NaN, and complex numbers, alone" do
      assert run([floats({1}, [:nan])], &HLO.atan2(&1, 0)) == [:nan]
      refute fires?(:atan2_origin, [{{:c, 64}, {}, []}], &HLO.atan2(&1, &1))
    end
  end
end
