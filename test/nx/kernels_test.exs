defmodule EXLA.NxKernelsTest do
  use EXLA.NxCase, async: true

  alias Nx.LinAlg

  defp random(shape, type \\ :f64) do
    :rand.seed(:exsss, 1)
    elements = for _ <- 1..Tuple.product(shape), do: :rand.normal()
    elements |> Nx.tensor(type: type) |> Nx.reshape(shape)
  end

  defp definite(x), do: Nx.add(Nx.dot(x, Nx.transpose(x)), Nx.eye(Nx.shape(x)))
  defp program(fun, args, opts \\ []), do: EXLA.to_mlir_module(fun, args, opts).mlir_module

  test "the decompositions give what Nx's own algorithms do" do
    for {fun, shape} <- [
          {&LinAlg.qr/1, {2, 5, 5}},
          {&LinAlg.qr/1, {3, 5}},
          {&LinAlg.qr(&1, mode: :complete), {6, 3}},
          {&LinAlg.qr(Nx.as_type(Nx.multiply(&1, 9), :s8)), {4, 3}},
          {&LinAlg.eigh(Nx.add(&1, Nx.transpose(&1))), {4, 4}},
          {&elem(LinAlg.eigh(definite(&1)), 0), {7, 7}},
          {&elem(LinAlg.svd(&1), 1), {5, 3}},
          {&LinAlg.lu/1, {2, 5, 5}},
          {&LinAlg.lu(Nx.as_type(Nx.multiply(&1, 9), :s32)), {3, 3}},
          {&LinAlg.cholesky(definite(&1)), {5, 5}},
          {&LinAlg.solve(&1, &1[0]), {5, 5}},
          {&LinAlg.determinant(Nx.vectorize(&1, :batch)), {2, 4, 4}}
        ] do
      # Only the host's programs keep their kernels when they are exported.
      if EXLA.Test.Target.name() == :host,
        do: assert(program(fun, [random(shape)]) =~ "custom_call")

      assert_as_evaluated(fun, [random(shape)])
    end
  end

  test "the pseudo-inverse of a matrix of low rank" do
    a = Nx.dot(random({4, 2}, :f32), random({2, 3}, :f32))
    inverse = EXLA.jit_apply(&LinAlg.pinv/1, [a])

    assert Nx.to_number(
             Nx.all_close(inverse |> Nx.dot(a) |> Nx.dot(inverse), inverse, atol: 1.0e-4)
           ) == 1

    assert Nx.to_number(Nx.all_close(a |> Nx.dot(inverse) |> Nx.dot(a), a, atol: 1.0e-4)) == 1
  end

  test "complex factors have Nx's phases" do
    z = Nx.complex(random({4, 4}, :f32), Nx.transpose(random({4, 4}, :f32)) |> Nx.reverse())

    parts =
      &(&1
        |> Tuple.to_list()
        |> Enum.flat_map(fn t -> [Nx.real(t), Nx.imag(t)] end)
        |> List.to_tuple())

    assert_as_evaluated(&parts.(LinAlg.eigh(Nx.add(&1, LinAlg.adjoint(&1)))), [z])
    assert_as_evaluated(&parts.({elem(LinAlg.qr(&1), 1)}), [z])
  end

  @tag :host
  test "QR and eigh are the documented targets, but not for another compiler" do
    for {type, suffix} <- [f32: "f32", f64: "f64", f16: "f16", bf16: "bf16", s32: "f32"],
        {name, fun} <- [qr: &LinAlg.qr/1, eigh: &LinAlg.eigh/1],
        do:
          assert(program(fun, [Nx.eye(3, type: type)]) =~ ~s("#{name}_cpu_custom_call_#{suffix}"))

    EXLA.Defn.Tracer.with_trace(&LinAlg.qr/1, [Nx.eye(3)], [], fn _key, vars, trace, _opts ->
      refute program(trace, vars, within_defn_compiler: true) =~ "custom_call"
    end)
  end

  # Each loss is the same whatever signs the vectors have, and its derivative by them is not.
  test "gradients are those of finite differences" do
    weights = Nx.cos(Nx.iota({6, 6}, type: :f64))
    weigh = &Nx.sum(Nx.multiply(Nx.pow(&1, 2), Nx.cos(Nx.iota({6, 6}, type: :f64))))

    losses = [
      qr: &(&1 |> LinAlg.qr() |> then(fn {q, r} -> Nx.add(weigh.(q), weigh.(r)) end)),
      cholesky: &weigh.(LinAlg.cholesky(definite(&1))),
      solve: &weigh.(LinAlg.solve(definite(&1), &1)),
      sort: &weigh.(Nx.sort(&1, axis: 1))
    ]

    # In Nx 0.13 the gradients of these two are not right on any backend.
    spectral = [
      eigh: &weigh.(elem(LinAlg.eigh(definite(&1), eps: 1.0e-12), 1)),
      svd: &weigh.(elem(LinAlg.svd(&1), 0))
    ]

    for {name, loss} <-
          losses ++ if(function_exported?(Nx, :donatable, 1), do: spectral, else: []) do
      {x, step} = {random({6, 6}), Nx.multiply(weights, Nx.f64(1.0e-6))}

      [above, below] =
        for x <- [Nx.add(x, step), Nx.subtract(x, step)],
            do: Nx.to_number(EXLA.jit_apply(loss, [x]))

      slope =
        Nx.to_number(Nx.sum(Nx.multiply(EXLA.jit_apply(&Nx.Defn.grad(&1, loss), [x]), weights)))

      assert_in_delta slope,
                      (above - below) / 2.0e-6,
                      1.0e-4 * abs(slope),
                      "#{name}: #{slope}, not #{(above - below) / 2.0e-6}"
    end
  end

  @tag :host
  test "a gradient reads the kernel's factors, and does not compute them again" do
    # Of both factors: Nx 0.13 cannot differentiate one alone.
    loss = fn x ->
      {q, r} = LinAlg.qr(x)
      Nx.sum(Nx.pow(Nx.add(q, r), 3))
    end

    refute program(&Nx.Defn.grad(&1, loss), [random({6, 6})]) =~ "stablehlo.while"
  end

  @tag :host
  test "a softmax as Axon writes it is one kernel" do
    softmax = fn x ->
      powers = Nx.exp(Nx.subtract(x, Nx.reduce_max(x, axes: [-1], keep_axes: true)))
      Nx.multiply(Nx.divide(1, Nx.sum(powers, axes: [-1], keep_axes: true)), powers)
    end

    x = random({2, 8, 64}, :f32)
    assert_as_evaluated(softmax, [x])

    EXLA.Defn.Tracer.with_trace(softmax, [x], [disabled_passes: [:rows]], fn _key,
                                                                             vars,
                                                                             trace,
                                                                             opts ->
      assert EXLA.Defn.Program.build(vars, trace, EXLA.Defn.Options.new!(opts)).text =~
               "exla_formula"
    end)
  end

  @tag :host
  test ":weights narrows large matrices that are arguments, and is a part of the cache's key" do
    args =
      for shape <- [{4, 512}, {512, 512}], do: Nx.backend_copy(random(shape, :f32), EXLA.Backend)

    product = &EXLA.jit_apply(fn x, w -> Nx.dot(x, w) end, args, &1)
    exact = product.([])

    error =
      &Nx.to_number(
        Nx.divide(Nx.LinAlg.norm(Nx.subtract(product.(&1), exact)), Nx.LinAlg.norm(exact))
      )

    assert error.(weights: :exact) == 0
    assert error.(weights: :bf16) > 1.0e-4 and error.(weights: :bf16) < 4.0e-3
    assert error.(weights: :int8) > 4.0e-3 and error.(weights: :int8) < 2.0e-2
  end

  test "compiling, running and transfers are reported, and the caches count" do
    {id, events} = {make_ref(), for(name <- [:compile, :run, :transfer], do: [:exla, name])}
    :telemetry.attach_many(id, events, &EXLA.NxCase.forward/4, {self(), id})
    before = EXLA.Telemetry.cache_statistics()

    for _twice <- 1..2,
        do: Nx.to_binary(EXLA.jit_apply(&Nx.negate/1, [device(Enum.to_list(1..37))]))

    :telemetry.detach(id)

    client = EXLA.Client.default_name()
    assert_received {^id, %{duration: _, disk_cache: :miss, client: ^client}}

    for _twice <- 1..2 do
      assert_received {^id, %{direction: :to_device, bytes: 148, device_id: 0}}
      assert_received {^id, %{executable: %EXLA.Executable{}, duration: time}} when time > 0
      assert_received {^id, %{direction: :to_host, bytes: 148}}
    end

    refute_received {^id, _other}
    assert EXLA.Telemetry.cache_statistics().memory.hits > before.memory.hits
  end
end
