defmodule EXLA.NansTest do
  use EXLA.NxCase, async: true

  defp failure(fun, args, opts \\ []) do
    call = fn -> EXLA.jit_apply(fun, args, [debug_nans: true] ++ opts) end
    assert_raise(RuntimeError, call).message
  end

  test "the first operation that makes a NaN is named, with its shapes and values" do
    x = Nx.tensor([[4.0, 9.0], [-1.0, -4.0]])

    assert failure(&(&1 |> Nx.sqrt() |> Nx.subtract(9) |> Nx.log()), [x]) == """
           sqrt made a NaN from operands that have none, in 2 of the 4 element(s) of its f32[2][2]. \
           The first is at [1, 0]
             operand 1, f32[2][2]: -1.0 there, and from -4.0 to 9.0\
           """

    message = failure(&Nx.divide/2, [Nx.bf16([[1], [0]]), Nx.tensor([3, 0])])
    assert message =~ ~r/^divide .* at \[1, 1\]\n.*: 0.0 there.*\n.*s32\[2\]: 0 there/
  end

  test "a NaN is found in every type that has one, and with vectorized axes" do
    for type <- [:f8, :f8_e4m3fn, :f16, :bf16, :f32, :f64],
        do: assert(failure(&Nx.sqrt/1, [Nx.tensor([4, -1], type: type)]) =~ ~r/^sqrt .*at \[1\]/)

    assert failure(&Nx.divide(&1, &1), [Nx.c64([1, 0])]) =~ ~r/^divide .*c64/
    assert failure(&Nx.log/1, [Nx.vectorize(Nx.f32([[1], [-1]]), :row)]) =~ ~r/^log .*\[1, 0\]/
  end

  test "a NaN is found that reaches no result" do
    for hide <- [
          &Nx.argmax/1,
          &Nx.greater(&1, 0),
          &Nx.as_type(&1, :s32),
          &Nx.select(Nx.u8([1, 0]), &1, 0),
          &elem(Nx.top_k(&1, k: 1), 1)
        ],
        do: assert(failure(&hide.(Nx.log(&1)), [Nx.f32([1, -1])]) =~ ~r/^log /)
  end

  defnp countdown(x) do
    while x, x > -5 do
      if x > 100, do: Nx.acos(x), else: x - 1 + 0 * Nx.log(x + 0.5)
    end
  end

  test "a NaN is found in loops and branches, and under grad" do
    assert failure(&countdown/1, [Nx.f32(3)]) =~ ~r/^log .*: -0.5 there/s
    assert failure(&countdown/1, [Nx.f32(101)]) =~ ~r/^acos /

    norm = &Nx.sqrt(Nx.sum(Nx.multiply(&1, &1)))
    assert failure(&Nx.Defn.grad(&1, norm), [Nx.f32([0, 0])]) =~ ~r/^multiply .*:infinity/s
  end

  defnp(endless(x), do: while(x, not (x < -1), do: Nx.sqrt(x) ** 2 - 1))

  test "a loop that a NaN would keep from ending raises" do
    assert failure(&endless/1, [Nx.f32(0.5)]) =~ ~r/^sqrt .*: -0.5\d* there/s
  end

  defnp drain(x, steps) do
    {x, _total, _steps} =
      while({x, total = Nx.f64(0), steps}, steps > 0, do: {x - 1, total + Nx.sqrt(x), steps - 1})

    x
  end

  defnp drained(x, steps) do
    {_x, total, _steps} =
      while({x, total = Nx.f64(0), steps}, steps > 0, do: {x - 1, total + Nx.sqrt(x), steps - 1})

    total
  end

  # One operation at a time, these would take minutes.
  @tag timeout: 60_000
  test "a NaN is found late in a long loop, and after one" do
    assert failure(&drained/2, [Nx.f64(5_000_000), 6_000_000]) =~ ~r/^sqrt .*: -1.0 there/s

    assert failure(&Nx.acos(drain(&1, &2)), [Nx.f64(5_000_000), 4_999_993]) =~
             ~r/^acos .*: 7.0 there/s
  end

  defnp squares(x) do
    grad(x, fn x ->
      {x, _step} = while({x, step = 0}, step < 3, do: {Nx.sqrt(x), step + 1})
      x * 0
    end)
  end

  test "a NaN is found in the gradient of a loop" do
    assert failure(&squares/1, [Nx.f32(0)]) =~ ~r/^(while|multiply|divide) made a NaN/
    assert failure(&squares/1, [Nx.f32(-1)]) =~ ~r/^(while|sqrt) made a NaN/
  end

  test "a reduction, a product and a decomposition count as one operation" do
    both = Nx.f32([:infinity, :neg_infinity])
    assert failure(&Nx.reduce(&1, 0.0, fn a, b -> Nx.add(a, b) end), [both]) =~ ~r/^reduce /
    assert failure(&Nx.dot(&1, Nx.abs(&1)), [both]) =~ ~r/^dot .*from :neg_infinity to :infinity/s
    assert failure(&Nx.LinAlg.cholesky/1, [Nx.f32([[-1, 0], [0, 1]])]) =~ ~r/^cholesky /
  end

  test "the search takes every kind of operation on its way" do
    fun = fn x ->
      {q, _r} = Nx.LinAlg.qr(Nx.add(x, Nx.eye(2)))
      rows = Nx.concatenate([q, Nx.take(x, Nx.iota({2}))])
      part = Nx.slice(Nx.put_slice(rows, [Nx.argmax(x), 0], x), [1, Nx.argmin(x)], [2, 2])
      sums = Nx.window_reduce(Nx.pad(part, 0, [{1, 0, 0}, {0, 0, 0}]), 0, {2, 1}, &Nx.add/2)
      [sums, part] |> Nx.stack() |> Nx.cumulative_sum() |> Nx.abs() |> Nx.add(2) |> Nx.asin()
    end

    assert failure(fun, [Nx.f32([[3, 1], [2, 5]])]) =~ ~r/^asin .* 8 of the 8 /
  end

  test "a NaN that was given is named by its place" do
    params = %{data: %{"dense" => %{"kernel" => Nx.f32([[0, 1], [:nan, 2]])}}}
    first_row = &Nx.add(&1, &2.data["dense"]["kernel"][0])

    for opts <- [[], [lazy_transfers: :always]] do
      assert failure(first_row, [1, params], opts) ==
               ~s(arg2.data["dense"]["kernel"] holds a NaN, in 1 of the 4 element\(s\) of its f32[2][2]. ) <>
                 "The first is at [1, 0]"
    end

    assert failure(&Nx.exp/1, [Nx.f32([:nan, 0])]) =~ ~r/^argument 1 holds a NaN/
    assert failure(&Nx.exp(elem(&1, 1)), [{Nx.f32(:nan), Nx.f32(:nan)}]) =~ ~r/^elem\(arg1, 1\) /

    captured = Nx.tensor([1.0, :nan], backend: Nx.BinaryBackend)
    assert failure(&Nx.add(&1, captured), [1]) =~ ~r/^a tensor that the function has captured /
  end

  test "the nearest weight says where, and an infinity that came first is named" do
    layer = &Nx.dot(&1, &2.kernel)
    centre = &(&1 |> Nx.subtract(Nx.mean(&1)) |> Nx.multiply(&2.gamma))

    model = fn params, x ->
      x
      |> layer.(params.first)
      |> centre.(params.one)
      |> layer.(params.second)
      |> centre.(params.two)
    end

    params = %{
      first: %{kernel: Nx.f32([[1, 0], [0, 9]])},
      one: %{gamma: Nx.f32([1, 1])},
      second: %{kernel: Nx.f32([[0, 0], [0, 3.0e38]])},
      two: %{gamma: Nx.f32([1, 1])}
    }

    assert failure(model, [params, Nx.f32([1, 1])]) =~
             ~r/^subtract .*\n  near arg1.two.gamma\n.*an infinity came first: dot made it in its f32\[2\], near arg1.second.kernel$/s

    assert failure(model, [params, Nx.f32([:infinity, 1])]) =~
             ~r/^dot .*near arg1.first.kernel.*came first: argument 2 holds it$/s
  end

  test "a hook is called once, and never with a NaN" do
    test = self()
    show = &hook(&1, fn x -> send(test, numbers(x)) end)
    assert failure(&(&1 |> show.() |> Nx.log() |> show.()), [Nx.f32(-1)]) =~ ~r/^log /
    assert Process.info(self(), :messages) == {:messages, [[-1.0]]}
  end

  test "a NaN from a runtime call is that call's" do
    nan = &Nx.runtime_call(Nx.template({}, :f32), &1, [], fn _x, _opts -> Nx.f32(:nan) end)
    assert failure(&Nx.exp(nan.(&1)), [Nx.f32(1)]) =~ ~r/^runtime_call made a NaN/
  end

  test "a compiled function finds one in any call, also with quantized weights" do
    weights = EXLA.quantize(Nx.broadcast(0.5, {256, 256}), :int8)
    ones = Nx.broadcast(1.0, {1, 256})
    compiled = EXLA.compile(&Nx.log(Nx.dot(&1, &2)), [ones, weights], debug_nans: true)

    assert_in_delta Nx.to_number(compiled.(ones, weights)[0][0]), :math.log(128), 0.01
    assert_raise RuntimeError, ~r/^log /, fn -> compiled.(Nx.negate(ones), weights) end
  end

  test "no result changes, and an infinity alone is no fault" do
    fun =
      &{Nx.greater(&1, 1) |> Nx.select(&1, 0) |> Nx.sort(), Nx.LinAlg.qr(&1),
       Nx.complex(&1, 1) |> Nx.abs(), Nx.divide(Nx.subtract(&1, 2.5), 0)}

    x = Nx.f32([[3, 1], [2, 5]])

    assert numbers(EXLA.jit_apply(fun, [x], debug_nans: true)) ==
             numbers(EXLA.jit_apply(fun, [x]))

    assert numbers(EXLA.jit_apply(&Nx.sqrt/1, [Nx.f32(-1)])) == [:nan]
  end

  test "a program grows by its decisions, and not by its operations" do
    chain = fn x -> Nx.argmax(Enum.reduce(1..200, x, fn _, x -> Nx.sin(x) end)) end

    lines =
      &length(String.split(EXLA.to_mlir_module(chain, [Nx.iota({4})], &1).mlir_module, "\n"))

    assert (lines.(debug_nans: true) - lines.([])) in 1..30
  end
end
