defmodule EXLA.Passes.AccuracyTest do
  use EXLA.Case, async: true

  alias EXLA.Ops

  # In ulps. The sweep reports a larger error as a fault.
  @bound 6

  for {kind, name, type, points} <- reference("accuracy") do
    @tag sample: {name, type, points}
    test "#{name} of #{inspect(type)} is within the bound at each #{kind}", %{sample: sample} do
      assert Enum.reject(errors(sample, []), &(elem(&1, 1) <= @bound)) == []
    end

    if kind == :fault do
      @tag :cpu
      @tag sample: {name, type, points}
      test "the plugin's own #{name} of #{inspect(type)} is still off", %{sample: sample} do
        assert Enum.reject(errors(sample, [:accuracy]), &(elem(&1, 1) > @bound)) == []
      end
    end
  end

  test "the mends keep zeros, infinities and NaN" do
    inputs = [0.0, -0.0, 1.0, -1.0, :infinity, :neg_infinity, :nan]

    for type <- [f: 32, f: 64],
        {name, expected} <- [
          asin: [0.0, -0.0, :finite, :finite, :nan, :nan, :nan],
          atanh: [0.0, -0.0, :infinity, :neg_infinity, :nan, :nan, :nan],
          cbrt: inputs,
          cosh: [1.0, 1.0, :finite, :finite, :infinity, :infinity, :nan],
          erf_inv: [0.0, -0.0, :infinity, :neg_infinity, :nan, :nan, :nan],
          erfc: [1.0, 1.0, :finite, :finite, 0.0, 2.0, :nan],
          log1p: [0.0, -0.0, :finite, :neg_infinity, :infinity, :nan, :nan],
          sinh: [0.0, -0.0, :finite, :finite, :infinity, :neg_infinity, :nan],
          tanh: [0.0, -0.0, :finite, :finite, 1.0, -1.0, :nan]
        ] do
      found =
        for y <- evaluate(name, type, inputs, []), do: if(fraction?(y), do: :finite, else: y)

      assert {name, type, found} === {name, type, expected}
    end
  end

  test "a complex function that overflows on an axis stays on it" do
    assert [{:infinity, zero}] = evaluate(:cosh, {:c, 64}, [{200.0, 0.0}], [])
    assert [{^zero, :infinity}] = evaluate(:sin, {:c, 64}, [{0.0, 200.0}], [])
    assert zero == 0
  end

  test "a complex tanh is 1 at infinity, from any direction" do
    inputs = for y <- [0.0, 1.0, :infinity, :nan], do: {:infinity, y}
    assert Enum.all?(evaluate(:tanh, {:c, 64}, inputs, []), &(&1 == {1, 0}))
  end

  test "asin keeps the smallest numbers of bf16" do
    tiny = [2.0 ** -126]
    assert evaluate(:asin, {:bf, 16}, tiny, []) == tiny
  end

  test "fires inside a region" do
    assert changes?({:f, 32}, fn x -> repeat(2, [x], &[HLO.sinh(hd(&1))]) end)
  end

  test "leaves alone what models spend their time in" do
    for name <- ~w(erf exponential log log_plus_one logistic rsqrt tanh sine cosine)a,
        do: refute(changes?({:f, 32}, &apply(HLO, name, [&1])))
  end

  @tag :cpu
  test "zero to a complex power is zero, where the plugin's is still NaN" do
    {zero, power} = {[{{:c, 64}, {}, [{0, 0}]}], &HLO.power(&1, {7, -14})}
    assert EXLA.PassCase.run(zero, power) == [{0.0, 0.0}]
    assert EXLA.PassCase.unrepaired([:accuracy], zero, power) == [{:nan, :nan}]
  end

  test "a complex power is finite where its two factors are not" do
    for {type, scale} <- [{{:c, 64}, 1}, {{:c, 128}, 8}] do
      # The logarithm of `z` is 1 + 2i, and its product with the exponent is imaginary.
      z = {:math.exp(1) * :math.cos(2), :math.exp(1) * :math.sin(2)}
      power = &HLO.power(&1, {100 * scale, 50 * scale})
      assert [{re, im}] = EXLA.PassCase.run([{type, {}, [z]}], power)
      assert_in_delta re, :math.cos(250 * scale), 1.0e-4
      assert_in_delta im, :math.sin(250 * scale), 1.0e-4
    end
  end

  test "takes only a complex power of one third for a cube root" do
    power? =
      &(HLO.program([Typespec.tensor({:c, 64}, {})], fn [z] -> HLO.power(z, &1) end) =~ "power")

    refute power?.(1 / 3)
    assert power?.(0.3)
    refute changes?({:f, 32}, &HLO.power(&1, 1 / 3))
  end

  test "fires for every platform" do
    for platform <- [nil, :cuda, :tpu], do: assert(changes?({:f, 32}, &HLO.sinh/1, platform))
  end

  defp changes?(type, fun, platform \\ :host) do
    build = &HLO.program([Typespec.tensor(type, {3})], fn [x] -> fun.(x) end, &1)
    build.(platform: platform) != build.(platform: platform, disabled_passes: [:accuracy])
  end

  defp fraction?(y), do: is_float(y) and y != trunc(y)

  defp errors({name, type, points}, disabled) do
    {inputs, expected} = Enum.unzip(points)
    found = evaluate(name, type, inputs, disabled)
    Enum.zip(inputs, Enum.zip_with(found, expected, &ulps(parts(&1), parts(&2), type)))
  end

  defp evaluate(name, type, inputs, disabled) do
    typespec = Typespec.tensor(type, {length(inputs)})
    opts = [disabled_passes: disabled, platform: target().platform]
    program = HLO.program([typespec], &Ops.lower(name, typespec, &1), opts)

    [[output]] =
      Executable.run(Executable.compile(target(), program), [[buffer(inputs, typespec)]])

    values(output)
  end

  defp parts({real, imag}), do: [real, imag]
  defp parts(real), do: [real]

  # The unit is the gap below the larger part. An atom is greater than any number.
  defp ulps(found, expected, type) do
    digits = if type in [f: 32, c: 64], do: 23, else: 52
    <<size::64>> = <<Enum.max(Enum.map(expected, &abs/1))::float>>
    <<_sign::1, exponent::11, _::52>> = <<size - 1::64>>
    <<binade::float>> = <<0::1, exponent::11, 0::52>>

    if Enum.all?(found, &is_float/1),
      do: Enum.max(Enum.zip_with(found, expected, &abs(&1 / binade - &2 / binade))) * 2 ** digits,
      else: :not_finite
  end
end
