defmodule EXLA.Passes.FormulaTest do
  # The steps that every fused kernel can take, and the calls that describe them.
  use EXLA.FusionCase

  @edges [0.0, -0.0, 1.0, -1.0, 0.5, -2.75, 3.0e-20, 65_520.0, 1.003_906_25, -90.0, 90.0, 3.0e38] ++
           [-3.0e38, :infinity, :neg_infinity, :nan]

  defp assert_step(name, step, same?) do
    {xs, ys} = Enum.unzip(for _twice <- 1..2, x <- @edges, y <- @edges, do: {x, y})
    inputs = for values <- [xs, ys, Enum.map(xs, fn _ -> 0.0 end)], do: floats({8, 64}, values)
    # The maximum of a row of zeros makes it a call, and subtracting that changes no number.
    program = fn x, y, zeros ->
      zero = row_maximum(zeros)
      HLO.subtract(step.(HLO.subtract(x, zero), y), zero)
    end

    wanted = run(inputs, program, platform: nil)
    assert operations(inputs, program) == ["exla_formula"], "#{name}"

    for {instructions, found} <- every_way(inputs, program),
        {x, y, found, wanted} <- Enum.zip([xs, ys, found, wanted]),
        do: assert(same?.(found, wanted), inspect({name, instructions, x, y, found, wanted}))
  end

  test "arithmetic is exact, with NaN, infinities and signed zeros" do
    for name <- ~w(add subtract multiply divide maximum minimum)a,
        do: assert_step(name, &apply(HLO, name, [&1, &2]), &===/2)

    for name <- ~w(negate abs sqrt)a,
        do: assert_step(name, fn x, _y -> apply(HLO, name, [x]) end, &===/2)

    assert_step(:clamp, &HLO.clamp(&1, &2, 1), &===/2)
    assert_step(:halve, fn x, _y -> HLO.divide(x, 2) end, &===/2)
  end

  test "comparisons, logic and roundings are exact" do
    for direction <- ~w(lt le gt ge eq ne)a,
        do: assert_step(direction, &HLO.select(HLO.compare(&1, direction, &2), &1, 7), &===/2)

    for name <- [:bitwise_and, :bitwise_or] do
      truth = &HLO.convert(&1, {:pred, 8})
      assert_step(name, &widen(apply(HLO, name, [truth.(&1), truth.(&2)])), &===/2)
    end

    for type <- [bf: 16, f: 16],
        do: assert_step(elem(type, 0), fn x, _y -> widen(HLO.convert(x, type)) end, &===/2)
  end

  test "functions agree at their edges" do
    close? = &(&1 === &2 or (is_float(&1) and is_float(&2) and abs(&1 - &2) < abs(&2) * 1.0e-6))

    for name <- ~w(rsqrt exponential log logistic tanh erf)a,
        do: assert_step(name, fn x, _y -> apply(HLO, name, [x]) end, close?)
  end

  test "a chain too long for one formula is still computed" do
    long = fn x ->
      Enum.reduce(1..150, HLO.subtract(x, row_sum(x)), &HLO.maximum(HLO.add(&2, &1), -&1))
    end

    inputs = [whole({8, 64})]
    assert run(inputs, long) == run(inputs, long, platform: nil)
  end

  test "a call that does not fit its operands is an error" do
    valid = [sizes: [4, 8], reduced: [1], strides: [8, 1], results: [1], formula: [0, 0, 8, 0]]

    call = fn target, changes ->
      config =
        for {name, numbers} <- Keyword.merge(valid, changes),
            do:
              {name,
               if(numbers == [],
                 do: "array<i64>",
                 else: "array<i64: #{Enum.join(numbers, ", ")}>"
               )}

      run([counting({4, 8})], &HLO.custom_call(target, [&1], [&1.typespec], config: config))
    end

    assert call.("exla_formula", []) == Enum.map(0..31, &(-&1))

    for {target, changes, message} <- [
          {"exla_formula", [sizes: [5, 8]], ~r/do not fit/},
          {"exla_formula", [sizes: [4, -8]], ~r/do not fit/},
          {"exla_formula", [sizes: [3, 8]], ~r/do not fill/},
          {"exla_formula", [reduced: [2]], ~r/cannot reduce/},
          {"exla_formula", [reduced: []], ~r/cannot reduce/},
          {"exla_formula", [results: [2]], ~r/as its results/},
          {"exla_formula", [results: [0, 1]], ~r/2 results/},
          {"exla_formula", [strides: [2 ** 62, 1]], ~r/do not fit/},
          {"exla_formula", [strides: [8]], ~r/not the strides/},
          {"exla_formula", [formula: [0, 1]], ~r/step 0/},
          {"exla_formula", [formula: [0, 0, 2, 0, 1]], ~r/step 1/},
          {"exla_formula", [formula: [0, 0, 99]], ~r/step 1/},
          {"exla_formula", [formula: []], ~r/1 to 128 steps/},
          {"exla_product", [sizes: [4, 8, 8], batch: [], strides: [8, 1, 8, 1]],
           ~r/more operands/},
          {"exla_rows", [batch: [], strides: [8, 1, 0, 1]], ~r/do not fill/},
          {"exla_attention", [], ~r/4 positive/},
          {"exla_convolution", [], ~r/image/}
        ],
        do: assert_raise(RuntimeError, message, fn -> call.(target, changes) end)
  end
end
