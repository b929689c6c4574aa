defmodule EXLA.LoopGradientTest do
  use EXLA.NxCase, async: true

  defnp(step(x), do: Nx.sin(x) * Nx.tensor([1, 2]) + Nx.reverse(x) ** 2)

  defn three_steps(x, opts) do
    grad(x, fn x -> Nx.sum(while(x, _step <- 1..3, [unroll: opts[:unroll]], do: step(x))) end)
  end

  defn recurrent(w, xs, opts) do
    value_and_grad({w, xs}, fn {w, xs} ->
      {h, _w, _xs} =
        while {h = Nx.broadcast(0.1, {2}), w, xs}, i <- 0..69, unroll: opts[:unroll] do
          {Nx.tanh(Nx.dot(h, w) + xs[i]), w, xs}
        end

      Nx.sum(h * Nx.tensor([1, -2]))
    end)
  end

  defn nested(x, opts) do
    grad(x, fn x ->
      Nx.sum(
        while x, _outer <- 1..2, unroll: opts[:unroll] do
          Nx.tanh(while(x, _inner <- 1..2, [unroll: opts[:unroll]], do: step(x)))
        end
      )
    end)
  end

  defn counted(x, steps) do
    grad(x, fn x ->
      {x, _left} = while({x, left = steps}, left > 0, do: {Nx.tanh(step(x)), left - 1})
      Nx.sum(x)
    end)
  end

  defn(second(x), do: grad(x, &Nx.sum(three_steps(&1, unroll: false))))

  # Its state has two halves of the same shapes, and the first needs nothing of the second.
  defn forward_mode(x) do
    while {i = 0, x, j = 0, tangent = Nx.tensor([1.0, 0.0])}, i < 3 do
      {i + 1, step(x), j, Nx.reverse(tangent) * x + 1}
    end
  end

  defp assert_near(found, expected) do
    differences =
      Enum.zip_with(numbers(found), numbers(expected), &(abs(&1 - &2) / max(abs(&2), 1)))

    assert Enum.max(differences) < 1.0e-4, left: numbers(found), right: numbers(expected)
  end

  defp assert_as_unrolled(fun, args) do
    run =
      &Nx.Defn.jit_apply(fn args -> apply(fun, Tuple.to_list(args) ++ [[unroll: &1]]) end, [args],
        compiler: &2
      )

    assert_near(run.(false, EXLA), run.(true, Nx.Defn.Evaluator))
  end

  test "a gradient goes through a loop's steps from the last to the first" do
    x = Nx.tensor([0.3, 0.5])

    assert Enum.map(
             numbers(EXLA.jit_apply(&three_steps(&1, unroll: false), [x])),
             &Float.round(&1, 2)
           ) == [11.83, 23.49]

    assert_as_unrolled(&nested/2, {x})
  end

  test "so it reaches the weights and every input of a recurrent layer" do
    w = Nx.tensor([[0.9, -0.6], [0.5, 0.8]])
    assert_as_unrolled(&recurrent/3, {w, Nx.multiply(Nx.sin(Nx.iota({70, 2})), 0.1)})
  end

  defn cell(w, xs) do
    {_h, ys, _w, _xs} =
      while {h = Nx.broadcast(Nx.tensor(0.1, type: Nx.type(w)), {2, 8}), ys = xs * 0, w, xs},
            i <- 0..5 do
        h = Nx.as_type(Nx.tanh(Nx.dot(h, w) + xs[i]) * Nx.sigmoid(h), Nx.type(w))
        {h, Nx.put_slice(ys, [i, 0, 0], Nx.new_axis(h, 0)), w, xs}
      end

    Nx.sum(ys * ys)
  end

  defp cell_gradient(w, xs), do: Nx.Defn.grad({w, xs}, fn {w, xs} -> cell(w, xs) end)

  defp cell_inputs(type),
    do: for(shape <- [{8, 8}, {6, 2, 8}], do: Nx.sin(Nx.iota(shape, type: type)))

  test "it agrees with finite differences" do
    [w, xs] = cell_inputs(:f64)
    {of_w, of_xs} = EXLA.jit_apply(&cell_gradient/2, [w, xs])

    for frequency <- 1..4 do
      [dw, dxs] =
        for x <- [w, xs], do: Nx.cos(Nx.multiply(Nx.iota(x.shape, type: :f64), frequency))

      at =
        &Nx.to_number(
          EXLA.jit_apply(fn w, xs -> cell(w, xs) end, [
            Nx.add(w, Nx.multiply(dw, &1)),
            Nx.add(xs, Nx.multiply(dxs, &1))
          ])
        )

      slope = Nx.add(Nx.sum(Nx.multiply(of_w, dw)), Nx.sum(Nx.multiply(of_xs, dxs)))
      assert_in_delta Nx.to_number(slope), (at.(2 ** -20) - at.(-(2 ** -20))) * 2 ** 19, 1.0e-5
    end
  end

  test "it takes one loop each way, in any type" do
    for type <- [:f32, :f64, :bf16, :f16] do
      both = &Nx.Defn.value_and_grad({&1, &2}, fn {w, xs} -> cell(w, xs) end)
      %{mlir_module: text} = EXLA.to_mlir_module(both, cell_inputs(type))
      assert length(Regex.scan(~r/stablehlo\.while/, text)) == 2, "#{type}"
    end
  end

  deftransformp(seen(x), do: EXLA.NxCase.hook(x, :seen))

  defn hooked(x) do
    grad(x, fn x -> Nx.sum(while(x, _step <- 1..3, do: step(seen(x)))) end)
  end

  test "a hook in the loop changes no value" do
    x = Nx.tensor([0.3, 0.5])
    found = EXLA.jit_apply(&hooked/1, [x], hooks: %{seen: & &1})
    assert_near(found, EXLA.jit_apply(&three_steps(&1, unroll: true), [x]))
  end

  test "the number of steps may be known only when it runs" do
    x = Nx.tensor([0.3, 0.5])

    for steps <- [0, 1, 4] do
      unrolled = &Nx.sum(Enum.reduce(1..steps//1, &1, fn _, x -> Nx.tanh(step(x)) end))
      assert_near(EXLA.jit_apply(&counted/2, [x, steps]), Nx.Defn.grad(x, unrolled))
    end
  end

  test "a loop of the user's own that looks like a gradient's is left alone" do
    assert_as_evaluated(&forward_mode/1, [Nx.tensor([0.3, 0.5])])
  end

  test "the gradient of such a gradient is right, or else names the remedies" do
    x = Nx.tensor([0.3, 0.5])

    if EXLA.Compat.loop_gradients_run_forwards?() do
      assert_raise ArgumentError, ~r/Nx 1.0.*unroll/, fn -> EXLA.jit_apply(&second/1, [x]) end
    else
      unrolled = &Nx.Defn.grad(&1, fn x -> Nx.sum(three_steps(x, unroll: true)) end)
      assert_near(EXLA.jit_apply(&second/1, [x]), Nx.Defn.jit_apply(unrolled, [x]))
    end
  end
end
