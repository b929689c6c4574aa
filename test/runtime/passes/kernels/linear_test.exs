defmodule EXLA.Passes.LinearKernelsTest do
  # Fourier transforms, triangular systems, and products of other than large matrices of floats.
  use EXLA.PassCase

  alias EXLA.{Ops, Target, Typespec}
  alias EXLA.StableHLO.Value

  @moduletag :host

  defp wavy(shape, {:c, _bits} = type),
    do: {type, shape, for(i <- 1..Tuple.product(shape), do: {:math.sin(i * i), :math.cos(3 * i)})}

  defp wavy(shape, {:f, _bits} = type),
    do: {type, shape, for(i <- 1..Tuple.product(shape), do: :math.sin(i * i))}

  defp wavy(shape, type), do: {type, shape, for(i <- 1..Tuple.product(shape), do: i * i * 7919)}

  defp assert_near(pass, [{{kind, bits}, _shape, _values} | _] = inputs, fun, opts \\ []) do
    assert fires?(pass, inputs, fun, opts)
    parts = &Enum.flat_map(&1, fn x -> if is_tuple(x), do: Tuple.to_list(x), else: [x] end)

    [found, plain] =
      for off <- [[], [pass]], do: parts.(run(inputs, fun, [disabled_passes: off] ++ opts))

    tolerance = if bits == 128 or {kind, bits} == {:f, 64}, do: 1.0e-13, else: 1.0e-5
    error = Enum.max(Enum.zip_with(found, plain, &abs(&1 - &2)))
    assert error <= tolerance * Enum.max(Enum.map(plain, &abs/1))
  end

  defp transform(name, x, axis, length) do
    type = if Value.type(x) in [f: 32, c: 64], do: {:c, 64}, else: {:c, 128}
    out = Typespec.tensor(type, put_elem(Value.shape(x), axis, length))
    Ops.lower(name, out, [x, [axis: axis, length: length, eps: 1.0e-10]])
  end

  test "transforms agree with XLA's along any axis, also cut off or filled up, and of a prime length" do
    for type <- [f: 32, c: 64, f: 64, c: 128],
        {name, axis, length} <- [{:fft, 2, 37}, {:ifft, 2, 64}, {:fft, 1, 30}, {:ifft, 0, 17}],
        do: assert_near(:fourier, [wavy({4, 35, 37}, type)], &transform(name, &1, axis, length))
  end

  test "only the frequencies that a slice keeps are written" do
    first = &HLO.slice(transform(:fft, &1, 1, 200), [0..49, 0..100])
    assert_near(:fourier, [wavy({50, 200}, {:f, 32})], first)
    refute text([wavy({50, 200}, {:f, 32})], first) =~ "50x200xcomplex"
  end

  test "a part that is no larger than eps becomes zero" do
    spectrum =
      run([floats({1, 4096}, List.duplicate(1.0e-14, 4096))], &transform(:fft, &1, 1, 4096))

    assert Enum.uniq(spectrum) == [{0.0, 0.0}]
  end

  test "many short signals are transformed together" do
    for type <- [f: 32, c: 128],
        {name, length} <- [fft: 2, ifft: 7, fft: 11],
        do: assert_near(:fourier, [wavy({2100, 7}, type)], &transform(name, &1, 1, length))
  end

  test "a long signal is transformed as a matrix" do
    lowered = [target: %{Target.new(:host) | thresholds: :lowered}]

    for type <- [f: 32, c: 64, c: 128],
        {name, length} <- [fft: 37 * 41, ifft: 2048, fft: 2 * 101] do
      fun = &transform(name, &1, 1, length)
      assert text([wavy({3, 1600}, type)], fun, lowered) =~ "long = true"
      assert_near(:fourier, [wavy({3, 1600}, type)], fun, lowered)
    end

    assert fires?(:fourier, [floats({2 ** 20}, [])], &transform(:fft, &1, 0, 2 ** 20))
  end

  test "XLA keeps few points, and a length with a huge prime factor" do
    for length <- [100, 2 * 524_309],
        do: refute(fires?(:fourier, [floats({length}, [])], &transform(:fft, &1, 0, length)))
  end

  test "triangular systems agree with XLA's in every form" do
    for type <- [f: 32, f: 64],
        left? <- [true, false],
        lower? <- [true, false],
        transform <- [:no_transpose, :transpose] do
      a =
        for _ <- 1..3, i <- 1..40, j <- 1..40, do: if(i == j, do: 9.0, else: :math.sin(i * i + j))

      inputs = [{type, {3, 40, 40}, a}, wavy(if(left?, do: {3, 40, 5}, else: {3, 5, 40}), type)]
      opts = [left_side: left?, lower: lower?, transform: transform]
      assert_near(:triangular_systems, inputs, &HLO.triangular_solve(&1, &2, opts))
    end
  end

  test "products of integers wrap around as XLA's do, whichever axes are contracted" do
    for type <- [s: 8, u: 16, s: 32, s: 64], {x_axis, y_axis} <- [{1, 0}, {0, 1}] do
      shaped = &wavy(if(&1 == 0, do: {41, &2}, else: {&2, 41}), type)
      inputs = [shaped.(x_axis, 7), shaped.(y_axis, 300)]
      assert_rewrites(:products, inputs, &HLO.dot(&1, &2, contract: {[x_axis], [y_axis]}))
    end
  end

  test "products of complex numbers, and of many tiny matrices, agree with XLA's" do
    for type <- [c: 64, c: 128],
        do: assert_near(:products, [wavy({33, 40}, type), wavy({40, 35}, type)], &HLO.dot/2)

    for type <- [f: 32, f: 64], {depth, columns} <- [{2, 4}, {3, 3}, {4, 2}] do
      inputs = [wavy({1500, 3, depth}, type), wavy({1500, depth, columns}, type)]
      assert_near(:products, inputs, &HLO.dot(&1, &2, batch: {[0], [0]}, contract: {[2], [1]}))
    end
  end
end
