defmodule EXLA.DebuggingTest do
  use EXLA.NxCase, async: true

  import ExUnit.CaptureLog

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
               "elem(arg2, 1) changed from s32 to f32"
             ]
    end

    test "names a tensor by its path, also in the first call that has the option" do
      fun = fn params -> Nx.sum(params["dense"].kernel) end
      params = &%{"dense" => Map.merge(%{kernel: Nx.iota({&1})}, &2)}
      EXLA.jit_apply(fun, [params.(2, %{gain: 1})])

      assert reasons(
               for p <- [params.(3, %{gain: 1}), params.(3, %{bias: 1}), params.(3, %{})],
                   do: {fun, [p]}
             ) == [
               ~s(arg1["dense"].kernel changed from s32[2] to s32[3]),
               ~s(arg1["dense"].bias is new),
               ~s(arg1["dense"].bias is gone)
             ]
    end

    test "is not claimed for another function in the same wrapper" do
      wrap = fn inner -> fn x -> inner.(x) end end
      assert reasons(for f <- [&Nx.sin/1, &Nx.cos/1], do: {wrap.(f), [1]}) == [nil, nil]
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

  describe "an error about an argument" do
    defp blamed(kernel, opts) do
      params = %{unused: 1, data: %{"dense_0" => %{"bias" => device([1.0]), "kernel" => kernel}}}
      fun = fn _x, %{data: %{"dense_0" => dense}} -> Nx.add(dense["kernel"], dense["bias"]) end
      Exception.message(catch_error(EXLA.jit_apply(fun, [0, params], opts)))
    end

    test "names it by its path" do
      path = ~s(arg2.data["dense_0"]["kernel"])
      freed = tap(device([1.0]), &Nx.backend_deallocate/1)

      for opts <- [[], [debug_nans: true], [lazy_transfers: :always]] do
        assert blamed(freed, opts) =~ path
        assert blamed(freed, opts) =~ "deleted"
        assert blamed(Nx.template({1}, :f32), opts) =~ path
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
