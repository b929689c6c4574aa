defmodule EXLA.NxReplayTest do
  use EXLA.NxCase, async: true

  alias Nx.LinAlg

  @old_nx not function_exported?(Code.ensure_loaded!(Nx), :donatable, 1) and
            "Nx 0.13 can differentiate neither eigh, nor one factor without the others"

  defp random(shape) do
    elements = for _ <- 1..Tuple.product(shape), do: :rand.normal()
    elements |> Nx.f64() |> Nx.reshape(shape)
  end

  setup do
    :rand.seed(:exsss, 1)
    :ok
  end

  # It is linear, so that its gradient has no need of the block, and it depends on the signs.
  deftransformp(weigh(y), do: Nx.sum(Nx.multiply(y, Nx.cos(Nx.iota(Nx.shape(y), type: :f64)))))
  deftransformp(symmetric(x), do: Nx.add(x, LinAlg.adjoint(x)))

  defnp beside_nothing(x) do
    joined =
      Nx.concatenate(
        [grad(x, &Nx.sum(&1 * &1)), Nx.pad(x, 0, [{0, 0, 0}, {0, 0, 0}, {-2, 0, 0}])],
        axis: 2
      )

    {_i, _x, _y, sum} =
      while({i = 0, x, joined, sum = 0.0}, i < 2, do: {i + 1, x, joined, sum + Nx.sum(joined)})

    sum
  end

  test "an empty tensor before a loop is not taken for a matrix that Nx has decomposed" do
    assert Nx.to_number(EXLA.jit_apply(&beside_nothing/1, [Nx.iota({1, 2, 2}, type: :f32)])) == 24
  end

  defnp(left(x), do: weigh(elem(LinAlg.svd(x), 0)))
  defnp(vectors(x), do: weigh(elem(LinAlg.eigh(symmetric(x)), 1)))
  defnp(branching(x), do: if(Nx.sum(x * x) > 0, do: vectors(x) + left(x), else: Nx.sum(x)))

  defnp looping(x) do
    while(x, _round <- 1..2, do: x + elem(LinAlg.eigh(symmetric(x)), 1)) |> weigh()
  end

  defnp gradient_in_loop(x) do
    {_x, slope} = while({x, slope = x * 0}, _round <- 1..2, do: {x, slope + grad(x, &left/1) / 2})
    slope
  end

  defp assert_gradient(loss, shape, gradients \\ nil) do
    alone = &Nx.Defn.grad(&1, loss)
    beside_value = &Nx.Defn.value_and_grad(&1, loss)

    for gradient <- gradients || [alone, beside_value], _sample <- 1..4 do
      {x, direction} = {random(shape), random(shape)}
      at = &Nx.to_number(EXLA.jit_apply(loss, [Nx.add(x, Nx.multiply(direction, Nx.f64(&1)))]))
      expected = (at.(1.0e-6) - at.(-1.0e-6)) / 2.0e-6
      found = with {_value, found} <- EXLA.jit_apply(gradient, [x]), do: found

      assert_in_delta Nx.to_number(Nx.sum(Nx.multiply(found, direction))),
                      expected,
                      1.0e-5 * abs(expected)
    end
  end

  test "the gradient of all factors is that of finite differences" do
    for decompose <- [&LinAlg.svd/1, &LinAlg.qr/1] do
      parts = &Enum.map(Tuple.to_list(decompose.(&1)), fn factor -> weigh(factor) end)
      assert_gradient(&Enum.reduce(parts.(&1), fn a, b -> Nx.add(a, b) end), {6, 6})
    end
  end

  defnp lookalike(x) do
    {a, b, c} = if Nx.sum(x) > 0, do: {x * 2, x * 3, x * x}, else: {x, x, x}
    Nx.sum(a * b * c)
  end

  test "a cond that only looks like part of a decomposition is left alone" do
    for shape <- [{2, 4, 1}, {2, 3, 3}],
        do:
          assert_as_evaluated(&Nx.Defn.value_and_grad(&1, fn x -> lookalike(x) end), [
            Nx.abs(random(shape))
          ])
  end

  @tag skip: @old_nx
  test "a gradient has the signs of the function's own vectors" do
    for shape <- [{3, 3}, {8, 8}, {2, 5, 5}],
        loss <- [&left/1, &vectors/1],
        do: assert_gradient(loss, shape)
  end

  @tag skip: @old_nx
  test "also with options, and for oblong matrices" do
    assert_gradient(
      &weigh(elem(LinAlg.eigh(symmetric(&1), eps: 1.0e-9, max_iter: 50), 1)),
      {7, 7}
    )

    for shape <- [{6, 3}, {3, 6}],
        do:
          assert_gradient(
            &weigh(elem(LinAlg.svd(&1, full_matrices?: false, max_iter: 9), 2)),
            shape
          )
  end

  @tag skip: @old_nx
  test "also in branches and loops, and with vectorized axes" do
    assert_gradient(&branching/1, {6, 6})
    assert_gradient(&looping/1, {6, 6})
    assert_gradient(&left/1, {6, 6}, [&gradient_in_loop/1])
    total = &Nx.sum(Nx.devectorize(vectors(Nx.vectorize(&1, :batch))))

    each =
      &Nx.devectorize(Nx.Defn.grad(Nx.vectorize(&1, :batch), fn x -> vectors(x) end),
        keep_names: false
      )

    assert_gradient(total, {3, 6, 6}, [each])
  end

  @tag skip: @old_nx
  test "the gradient for a matrix of small numbers" do
    tiny = &Nx.multiply(&1, Nx.f64(1.0e-12))
    assert_gradient(&weigh(elem(LinAlg.qr(tiny.(&1)), 0)), {5, 5})
    assert_gradient(&vectors(Nx.multiply(&1, Nx.f64(1.0e-5))), {5, 5})
  end

  @tag :host
  @tag skip: @old_nx
  test "a gradient alone runs the kernel once, and nothing of Nx's algorithm" do
    losses = [
      &left/1,
      &vectors/1,
      &weigh(elem(LinAlg.qr(&1), 0)),
      &weigh(elem(LinAlg.lu(&1), 2))
    ]

    for loss <- [(&weigh(LinAlg.cholesky(&1))) | losses], type <- [:f32, :f64, :bf16, :f16] do
      text = EXLA.to_mlir_module(&Nx.Defn.grad(&1, loss), [Nx.eye(5, type: type)]).mlir_module
      refute text =~ "stablehlo.while"
      assert [_] = Regex.scan(~r/exla_(svd|lu|cholesky)|_cpu_custom_call_/, text)
    end
  end

  @tag skip: @old_nx
  test "a gradient of a gradient" do
    slope = &weigh(Nx.Defn.grad(&1, fn x -> Nx.sum(Nx.pow(elem(LinAlg.qr(x), 1), 4)) end))
    assert_gradient(slope, {3, 3})
  end
end
