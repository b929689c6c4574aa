defmodule EXLA.DebuggingTest do
  use EXLA.NxCase, async: true

  import ExUnit.CaptureLog

  describe "debug_nans: true" do
    defp failure(fun, args),
      do:
        assert_raise(RuntimeError, fn -> EXLA.jit_apply(fun, args, debug_nans: true) end).message

    test "names the first operation that makes a NaN, with its shapes and values" do
      x = Nx.tensor([[4.0, 9.0], [-1.0, -4.0]])

      assert failure(&(&1 |> Nx.sqrt() |> Nx.subtract(9) |> Nx.log()), [x]) == """
             sqrt made a NaN from operands that have none, in 2 of the 4 element(s) of its f32[2][2]. \
             The first is at [1, 0]
               operand 1, f32[2][2]: -1.0 there, and from -4.0 to 9.0\
             """

      message = failure(&Nx.divide/2, [Nx.bf16([[1], [0]]), Nx.tensor([3, 0])])
      assert message =~ ~r/^divide .* at \[1, 1\]\n.*: 0.0 there.*\n.*s32\[2\]: 0 there/
    end

    defnp countdown(x) do
      while x, x > -5 do
        if x > 100, do: Nx.acos(x), else: x - 1 + 0 * Nx.log(x + 0.5)
      end
    end

    test "works in loops and branches, and under grad" do
      assert failure(&countdown/1, [Nx.f32(3)]) =~ ~r/^log .*: -0.5 there/s
      assert failure(&countdown/1, [Nx.f32(101)]) =~ ~r/^acos /

      norm = &Nx.sqrt(Nx.sum(Nx.multiply(&1, &1)))
      assert failure(&Nx.Defn.grad(&1, norm), [Nx.f32([0, 0])]) =~ ~r/^multiply .*:infinity/s
    end

    test "takes a reduction, a product and a decomposition as one operation" do
      both = Nx.f32([:infinity, :neg_infinity])
      assert failure(&Nx.reduce(&1, 0.0, fn a, b -> Nx.add(a, b) end), [both]) =~ ~r/^reduce /

      assert failure(&Nx.dot(&1, Nx.abs(&1)), [both]) =~
               ~r/^dot .*from :neg_infinity to :infinity/s

      assert failure(&Nx.LinAlg.cholesky/1, [Nx.f32([[-1, 0], [0, 1]])]) =~ ~r/^cholesky /
    end

    test "passes on a NaN that was given, and changes no result" do
      given = EXLA.jit_apply(&Nx.exp/1, [Nx.f32([:nan, 0])], debug_nans: true)
      assert numbers(given) == [:nan, 1.0]

      fun =
        &{Nx.greater(&1, 1) |> Nx.select(&1, 0) |> Nx.sort(), Nx.LinAlg.qr(&1),
         Nx.complex(&1, 1) |> Nx.abs()}

      x = Nx.f32([[3, 1], [2, 5]])

      assert numbers(EXLA.jit_apply(fun, [x], debug_nans: true)) ==
               numbers(EXLA.jit_apply(fun, [x]))

      assert numbers(EXLA.jit_apply(&Nx.sqrt/1, [Nx.f32(-1)])) == [:nan]
    end
  end

  describe "profile/3" do
    defnp network(image, kernel, weights) do
      x = image |> Nx.conv(kernel, padding: :same) |> Nx.reshape({64, 256})

      {x, _weights, _step} =
        while({x, weights, step = 0}, step < 7,
          do: {Nx.tanh(Nx.dot(x, weights)), weights, step + 1}
        )

      Nx.sum(Nx.sin(x))
    end

    defp arguments,
      do:
        for(
          shape <- [{1, 4, 32, 32}, {16, 4, 3, 3}, {256, 256}],
          do: Nx.cos(Nx.iota(shape, backend: EXLA.Backend))
        )

    @tag :host
    test "gives the result, and each operation under Nx's name" do
      profile = EXLA.profile(&network/3, arguments())
      assert numbers(profile.result) == numbers(EXLA.jit_apply(&network/3, arguments()))
      assert profile.peak_memory >= 256 * 256 * 4

      assert [%{count: 7, kernel: "product"}] =
               Enum.filter(profile.operations, &(&1.name == :dot))

      assert Enum.any?(profile.operations, &(&1.name == :conv))
      assert profile.operations == Enum.sort_by(profile.operations, & &1.time, :desc)

      table = inspect(profile)

      assert table =~
               ~r/tracing .*compiling .*transfers .*running .*peak memory .*times an ordinary run/s

      assert table =~
               ~r/dot \(product\) .*% +7 +f32\[64\]\[256\], f32\[256\]\[256\] -> f32\[64\]\[256\]/
    end

    @tag :tmp_dir
    @tag :host
    test "writes a trace in which the operations follow each other", %{tmp_dir: dir} do
      path = Path.join(dir, "trace.json")
      EXLA.profile(&network/3, arguments(), trace: path)
      events = path |> File.read!() |> JSON.decode!() |> Map.fetch!("traceEvents")

      assert {steps, operations} = Enum.split(events, 4)
      assert Enum.map(steps, & &1["name"]) == ~w(tracing compiling transfers running)
      assert Enum.count(operations, &(&1["name"] == "dot")) == 7

      for [first, second] <- Enum.chunk_every(operations, 2, 1, :discard),
          do: assert_in_delta(first["ts"] + first["dur"], second["ts"], 0.01)
    end

    @tag :host
    test "takes hooks, containers and loops of scalars" do
      test = self()
      fun = fn %{x: x} -> x |> hook(&send(test, numbers(&1))) |> countdown() |> Nx.is_nan() end
      profile = EXLA.profile(fun, [%{x: Nx.f32(3), unused: Nx.iota({2})}])

      assert numbers(profile.result) == [1]
      assert [%{count: 1}] = Enum.filter(profile.operations, &(&1.name == :while))
      assert Process.info(self(), :messages) == {:messages, List.duplicate([3.0], 6)}
    end
  end

  describe "a recompilation under debug: true" do
    defp reasons(calls) do
      for {fun, args} <- calls do
        log = capture_log(fn -> EXLA.jit_apply(fun, args, debug: true) end)

        with [_line, reason] <- Regex.run(~r/#{Regex.escape(inspect(fun))} again: (.*)/, log),
             do: reason
      end
    end

    test "names the argument that changed" do
      fun = fn x, {_y, z} -> Nx.add(Nx.sum(x), z) end
      [short, long] = [Nx.iota({2}), Nx.iota({3})]

      assert reasons(
               for args <- [[short, {1, 1}], [long, {1, 1}], [long, {1, 1.0}]], do: {fun, args}
             ) == [
               nil,
               "argument 1 changed from s32[2] to s32[3]",
               "tensor 2 of argument 2 changed from s32 to f32"
             ]
    end

    test "names the captured value that changed, also in IEx" do
      {evaluated, _binding} = Code.eval_string("fn opts -> fn x -> Nx.add(x, opts[:by]) end end")

      for adder <- [fn opts -> &Nx.add(&1, opts[:by]) end, evaluated] do
        values = [1, 2, Nx.tensor([1, 2]), Nx.tensor([1, 3])]

        assert reasons(for by <- values, do: {adder.(by: by), [Nx.iota({2})]}) == [
                 nil,
                 "a captured value changed from 1 to 2",
                 "a captured value changed from 2 to a tensor s32[2]",
                 "a captured value changed, which is a tensor s32[2]"
               ]
      end
    end
  end

  test "a misspelt option of the compiler is named, and another library's is not" do
    log =
      capture_log(fn -> EXLA.jit_apply(&Nx.cbrt/1, [1], debug_nan: true, sequence_length: 1) end)

    assert log =~ ":debug_nan of the compiler. Did you mean :debug_nans?"
    refute log =~ "sequence_length"
  end

  test "a tensor that has outlived its buffer points to Nx.serialize/2" do
    stored = Task.await(Task.async(fn -> :erlang.term_to_binary(device([1, 2])) end))

    EXLA.Case.eventually(fn ->
      assert_raise RuntimeError, ~r/use Nx.serialize\/2/, fn ->
        Nx.to_list(:erlang.binary_to_term(stored))
      end
    end)
  end
end
