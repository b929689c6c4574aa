defmodule EXLA.NxOrderTest do
  use EXLA.NxCase, async: true

  defmodule Block do
    defstruct []
  end

  @names ~w(first second third fourth)a

  deftransformp(watch(x, name), do: hook(x, name))

  deftransformp call(x, name) do
    Nx.runtime_call(Nx.to_template(x), x, fn x, _opts -> tap(x, fn _ -> IO.puts(name) end) end)
  end

  # The names of the callbacks as they ran, and the numbers of the result.
  defp run(fun, args) do
    hooks = Map.new(@names, &{&1, fn _ -> IO.puts(&1) end})
    {result, output} = ExUnit.CaptureIO.with_io(fn -> EXLA.jit_apply(fun, args, hooks: hooks) end)

    {for([name] <- Regex.scan(~r/first|second|third|fourth/, output), do: String.to_atom(name)),
     numbers(result)}
  end

  defnp backwards(x) do
    a = watch(x, :first)
    b = call(x + 1, :second)
    c = print_value(x + 2, label: "third")
    {d, e} = watch({x + 3, x}, :fourth)
    d - c + (b - a) * e
  end

  test "callbacks run as they are written, whichever result is needed first" do
    assert run(&backwards/1, [5]) == {@names, [6]}
  end

  defnp(in_branch(x), do: if(x > 0, do: backwards(x), else: x))
  defnp(in_loop(x), do: while(x, _round <- 1..2, do: backwards(x)))

  test "also in a branch, a loop and a block" do
    assert run(&in_branch/1, [5]) == {@names, [6]}
    assert run(&in_branch/1, [0]) == {[], [0]}
    assert run(&in_loop/1, [5]) == {@names ++ @names, [7]}
    assert run(&Nx.block(%Block{}, [&1], &1, fn _, x -> backwards(x) end), [5]) == {@names, [6]}
  end

  deftransformp(blocked(x), do: Nx.block(%Block{}, [x], x, fn _, x -> watch(x, :third) end))

  defnp one_of_each(x) do
    a = if x > 0, do: watch(x, :first), else: x
    b = while(x, _round <- 1..1, do: watch(x, :second))
    c = blocked(x)
    {watch(x, :fourth), c, b, a}
  end

  test "branches, loops and blocks take their turns" do
    assert run(&one_of_each/1, [1]) == {@names, [1, 1, 1, 1]}
    assert run(&one_of_each/1, [0]) == {tl(@names), [0, 0, 0, 0]}
  end

  defnp needed_later(x, y) do
    {a, _} = watch({x + 1, x}, :first)
    {b, _} = while({b = x, y}, _round <- 1..1, do: {call(b * 10, :second), y})
    c = watch(x + 100, :third)

    cond do
      x == 1 -> c + a
      x == 2 -> if y > 0, do: b + a, else: b
      true -> 0
    end + c
  end

  test "one that only a later branch needs keeps its turn, and is skipped with the branch" do
    assert run(&needed_later/2, [1, 0]) == {[:first, :third], [204]}
    assert run(&needed_later/2, [2, 1]) == {[:first, :second, :third], [125]}
    assert run(&needed_later/2, [2, 0]) == {[:second, :third], [122]}
    assert run(&needed_later/2, [3, 1]) == {[:third], [103]}
  end

  defnp decided_later(x) do
    a = watch(x + 1, :first)
    if call(x, :second) > 0, do: a, else: 0
  end

  test "it does not wait for a later one to decide on the branch" do
    assert run(&decided_later/1, [1]) == {[:first, :second], [2]}
    assert run(&decided_later/1, [0]) == {[:first, :second], [0]}
  end

  defnp cubed(x) do
    a = if x > 0, do: watch(x * x, :first) * x, else: x
    a * watch(x, :second)
  end

  test "a gradient keeps the order, and leaves alone a branch that is not taken" do
    for fun <- [
          &Nx.Defn.grad(&1, fn x -> cubed(x) end),
          &Nx.Defn.value_and_grad(&1, fn x -> cubed(x) end)
        ] do
      assert {[:first, :second], _} = run(fun, [2.0])
      assert {[:second], _} = run(fun, [-2.0])
    end
  end

  test "the order holds while other work would move the tracing process about" do
    test = self()

    fun = fn x ->
      for index <- 1..40 do
        # Waking on a busy scheduler invites another to steal the process.
        busy =
          for _ <- 1..3, do: Task.async(fn -> Enum.each(1..20_000, fn _ -> make_ref() end) end)

        Process.sleep(1)
        Task.await_many(busy)
        send(test, {:scheduler, :erlang.system_info(:scheduler_id)})
        hook(x, fn _ -> send(test, {:ran, index}) end)
      end
      |> Enum.reverse()
      |> List.to_tuple()
    end

    EXLA.jit_apply(fun, [1])
    {:messages, messages} = Process.info(self(), :messages)
    assert for({:ran, index} <- messages, do: index) == Enum.to_list(1..40)
    assert [_one] = Enum.uniq(for {:scheduler, id} <- messages, do: id)
  end

  test "the caller is free to move again afterwards, also if tracing raises" do
    assert_raise RuntimeError, fn -> EXLA.jit_apply(fn _x -> raise "no" end, [1]) end
    assert Process.flag(:scheduler, 0) == 0
  end
end
