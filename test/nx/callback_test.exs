defmodule EXLA.NxCallbackTest do
  use EXLA.NxCase, async: true

  defp report(test, label), do: &send(test, {label, Nx.to_flat_list(&1)})
  defp reports, do: receive(do: (message -> [message | reports()]), after: (0 -> []))

  defp call(x, fun), do: Nx.runtime_call(Nx.to_template(x), x, fn x, _opts -> fun.(x) end)

  deftransformp(watch(x, name), do: hook(x, name))
  deftransformp(doubled(x), do: call(x, &Nx.multiply(&1, 2)))

  defnp winding(x) do
    {x, _} =
      while {x = watch(x, :start), i = 0}, i < 3 do
        x = if rem(i, 2) == 0, do: watch(x + 1, :even), else: watch(x * 2, :odd)
        {watch(x, :each), i + 1}
      end

    watch(x - 1, :left) + watch(x + 1, :right)
  end

  test "hooks run as the evaluator runs them, in loops and branches, before the call returns" do
    hooks = Map.new(~w(start even odd each left right)a, &{&1, report(self(), &1)})

    [expected, found] =
      for compiler <- [Nx.Defn.Evaluator, EXLA],
          do:
            {Nx.to_number(jit_apply(&winding/1, [1], compiler: compiler, hooks: hooks)),
             reports()}

    assert found == expected
    assert length(elem(found, 1)) == 9
  end

  test "other functions under the same names need no compilation" do
    {test, fun} = {self(), &Nx.add(hook(&1, :seen), 12_345)}
    run = &EXLA.jit_apply(fun, [1], hooks: %{seen: report(test, &1)})
    run.(:first)
    assert {_result, []} = compilations(fn -> run.(:second) end)
    EXLA.jit_apply(fun, [1])
    assert reports() == [first: [1], second: [1]]
  end

  test "a hook gets its container, with names and vectorised axes, on the binary backend" do
    test = self()

    input = %{
      a: Nx.iota({2, 3}, names: [:row, nil]),
      b: {Nx.vectorize(Nx.u4([1, 2, 3]), :v), Nx.c64(1)}
    }

    EXLA.jit_apply(&hook(&1, fn shown -> send(test, shown) end), [
      Nx.backend_copy(input, EXLA.Backend)
    ])

    assert reports() == [input]
  end

  defnp steady(x) do
    {total, _x, _step} =
      while {total = 0.0, x, step = 0}, step < 3 do
        {watch(total + Nx.sum(x * x), :total), x, step + 1}
      end

    total
  end

  test "a hook stays in a loop from which a reduction is taken out" do
    test = self()

    total =
      EXLA.jit_apply(&steady/1, [Nx.broadcast(1.0, {5000})],
        hooks: %{total: &send(test, numbers(&1))}
      )

    assert numbers(total) == [15_000.0]
    assert Process.info(self(), :messages) == {:messages, [[5000.0], [10_000.0], [15_000.0]]}
  end

  defnp(printing(x), do: print_value(x + 1, label: "seen"))

  test "print_value prints for the caller" do
    assert ExUnit.CaptureIO.capture_io(fn -> EXLA.jit_apply(&printing/1, [41]) end) =~
             ~r/seen: .*42/s
  end

  if function_exported?(Code.ensure_loaded!(Nx.Defn.Kernel), :hook_token, 3) do
    test "the tokens of Nx 0.13 attach hooks to a result" do
      fun = fn x ->
        token = apply(Nx.Defn.Kernel, :create_token, [])
        {token, _} = apply(Nx.Defn.Kernel, :hook_token, [token, Nx.add(x, 1), :first])
        {token, _} = apply(Nx.Defn.Kernel, :hook_token, [token, Nx.add(x, 2), :second])
        apply(Nx.Defn.Kernel, :attach_token, [token, x])
      end

      hooks = Map.new([:first, :second], &{&1, report(self(), &1)})
      assert Nx.to_number(EXLA.jit_apply(fun, [1], hooks: hooks)) == 1
      assert reports() == [first: [2], second: [3]]
    end
  end

  test "a runtime_call computes on the same device" do
    add = &Nx.add(Nx.backend_copy(&1, EXLA.Backend), 5)
    assert Nx.to_list(EXLA.jit_apply(&call(&1, add), [device([1, 2])])) == [6, 7]
    assert Nx.to_number(EXLA.jit_apply(&call(&1, EXLA.jit(fn x -> doubled(x) end)), [4])) == 8
  end

  defnp doubling(x) do
    while(x, _round <- 1..4, do: doubled(x))
  end

  test "a runtime_call works inside a loop" do
    assert Nx.to_number(EXLA.jit_apply(&doubling/1, [3])) == 48
  end

  test "a runtime_call takes options, and containers both ways" do
    out = %{sum: Nx.template({}, :s32), pair: {Nx.template({2}, :s32), Nx.template({}, :f32)}}
    fun = fn {a, b}, opts -> %{sum: Nx.sum(a), pair: {a, Nx.multiply(b, opts[:by])}} end
    assert_as_evaluated(&Nx.runtime_call(out, {&1, &2}, [by: 3], fun), [Nx.tensor([1, 2]), 0.5])
  end

  test "a callback that raises or gives a wrong result is an error, and the next call works" do
    for {message, fun} <- [
          {~r/boom/, &hook(&1, fn _ -> raise "boom" end)},
          {~r/expected the runtime_call function to match the given output template/,
           &call(&1, fn _ -> Nx.iota({2}) end)},
          {~r/expected the runtime_call function to match/, &call(&1, fn _ -> "text" end)}
        ] do
      assert_raise RuntimeError, message, fn -> EXLA.jit_apply(fun, [1]) end
      assert Nx.to_number(EXLA.jit_apply(&doubled/1, [1])) == 2
    end
  end

  describe "a callback's failure" do
    defp failing(fail) do
      for fun <- [&hook(&1, fn _ -> fail.() end), &call(&1, fn _ -> fail.() end)],
          debug <- [false, true] do
        {outcome, _log} =
          ExUnit.CaptureLog.with_log(fn ->
            try do
              EXLA.jit_apply(fun, [1], debug: debug)
            catch
              kind, reason -> {kind, reason}
            end
          end)

        assert reports() == []
        outcome
      end
    end

    test "reaches the caller as itself, also from a function within the callback" do
      error = %KeyError{key: :absent, message: "no such key"}

      for {fail, itself} <- [
            {fn -> raise "boom" end, {:error, %RuntimeError{message: "boom"}}},
            {fn -> raise error end, {:error, error}},
            {fn -> throw(:ball) end, {:throw, :ball}},
            {fn -> exit(:door) end, {:exit, :door}}
          ] do
        assert Enum.uniq(failing(fail)) == [itself]
        nested = fn -> EXLA.jit_apply(&hook(&1, fn _ -> fail.() end), [1]) end
        assert Enum.uniq(failing(nested)) == [itself]
      end
    end

    test "is a RuntimeError if its process is killed" do
      for outcome <- failing(fn -> Process.exit(self(), :kill) end),
          do: assert({:error, %RuntimeError{}} = outcome)
    end
  end

  defnp(choose(first?, a, b), do: if(first?, do: a + 1, else: b * b))

  test "lazy transfers fetch only the inputs that the run comes to need" do
    gone = tap(device(1), &Nx.backend_deallocate/1)
    lazy = EXLA.jit(&choose/3, lazy_transfers: :always)
    assert Nx.to_number(lazy.(1, device(4), gone)) == 5
    assert Nx.to_number(lazy.(0, gone, 4)) == 16
    assert_raise RuntimeError, ~r/deleted or donated/, fn -> lazy.(0, 4, gone) end
    assert_as_evaluated(&doubling/1, [3], lazy_transfers: :always)

    assert_as_evaluated(&Nx.cumulative_sum(Nx.take(&1, &2)), [Nx.iota({4}), Nx.tensor([3, 1])],
      lazy_transfers: :always
    )
  end

  test "a new client of the same name runs no stale program" do
    %{name: name} = EXLA.Case.private_client()
    run = fn -> Nx.add(EXLA.jit_apply(&doubled/1, [2], client: name), 1) end
    old = run.()
    EXLA.Client.stop(name)
    assert Nx.to_number(run.()) == 5
    assert_raise RuntimeError, ~r/client has been stopped/, fn -> Nx.add(old, 1) end
  end
end
