defmodule EXLA.Passes.CommonValuesTest do
  use EXLA.PassCase

  defp count(operation, inputs, fun),
    do: length(String.split(text(inputs, fun), ~s("stablehlo.#{operation}"))) - 1

  defp mask(x), do: HLO.select(HLO.compare(x, :lt, 2), HLO.negate(x), 0)

  test "what is computed twice is computed once, in a loop too" do
    twice = fn x -> [HLO.add(mask(x), x), HLO.multiply(mask(x), x)] end
    looped = fn x -> repeat(2, [x, x], &twice.(hd(&1))) end

    for fun <- [twice, looped] do
      assert_rewrites(:common_values, [counting({4})], fun)
      assert count(:negate, [counting({4})], fun) == 1
    end
  end

  test "operands, their order, attributes and types all tell values apart" do
    apart = fn x, y ->
      [HLO.subtract(x, y), HLO.subtract(y, x), HLO.slice(x, [0..1]), HLO.slice(x, [1..2])] ++
        [HLO.convert(x, {:s, 32}), HLO.convert(x, {:f, 64})]
    end

    refute fires?(:common_values, [counting({3}), floats({3}, [5, 7, 9])], apart)
  end

  test "the two zeros stay two" do
    quotients = fn x ->
      for zero <- [0.0, -0.0], do: HLO.divide(x, HLO.constant(zero, {:f, 32}))
    end

    assert run([floats({}, [1])], quotients) == [:infinity, :neg_infinity]
  end

  test "a branch does not take a value of the other" do
    either = fn x, on ->
      HLO.branch(HLO.compare(on, :gt, 0), fn -> [HLO.negate(x)] end, fn -> [HLO.negate(x)] end)
    end

    assert run([floats({}, [3]), floats({}, [0])], either) == [-3]
  end

  test "a call with an effect is made each time" do
    notify = fn x ->
      for _ <- 1..2, do: hd(HLO.custom_call("notify", [x], [x.typespec], side_effect: true))
    end

    assert count(:custom_call, [counting({4})], notify) == 2
  end
end
