defmodule EXLA.Passes.InPlaceTest do
  # The passes that spare a loop a copy in every step.
  use EXLA.PassCase

  @moduletag :cpu

  @passes [:branch_updates, :early_reads]
  @size 2500

  defp numbers(size \\ @size, type \\ {:f, 32}),
    do: {type, {size}, for(i <- 1..size, do: rem(i * 37, 101) - 50)}

  defp at(x, i), do: x |> HLO.dynamic_slice([i], [1]) |> HLO.reshape({})
  defp put(x, i, value), do: HLO.dynamic_update_slice(x, HLO.reshape(value, {1}), [i])
  defp next(i), do: HLO.add(i, 1)
  defp below?(x, limit), do: HLO.compare(x, :lt, limit)

  defp add_at(x, i, value) do
    numbers = [inserted_window_dims: [0], scatter_dims_to_operand_dims: [0], index_vector_dim: 1]
    HLO.scatter(x, HLO.reshape(i, {1, 1}), HLO.reshape(value, {1}), numbers, &HLO.add/2)
  end

  # Each step is given its index, two tensors and a scalar.
  defp loop(step) do
    fn x ->
      [HLO.constant(0, {:s, 32}), x, HLO.negate(x), HLO.constant(0, x.typespec.type)]
      |> HLO.while(&below?(hd(&1), 200), fn [i | _] = state -> [next(i) | apply(step, state)] end)
    end
  end

  defp swap(x, i), do: x |> put(i, at(x, next(i))) |> put(next(i), at(x, i))

  defp steps do
    [
      first_side: fn i, x, y, s ->
        HLO.branch(below?(at(x, i), 0), fn -> [put(x, i, s)] end, fn -> [x] end) ++ [y, s]
      end,
      scatter: fn i, x, y, s ->
        added = fn -> [add_at(x, next(i), at(y, i))] end
        HLO.branch(below?(at(x, i), 0), added, fn -> [x] end) ++ [y, s]
      end,
      both_sides: fn i, x, y, s ->
        old = at(x, i)
        up = fn -> [put(x, i, HLO.abs(old)), y, HLO.add(s, 1)] end
        HLO.branch(below?(old, 0), up, fn -> [put(x, next(i), old), y, old] end)
      end,
      several_clauses: fn i, x, y, s ->
        {a, b} = {at(x, i), at(y, next(i))}

        HLO.branch(below?(a, -20), fn -> [put(x, i, b), y] end, fn ->
          HLO.branch(below?(a, 0), fn -> [x, put(y, i, a)] end, fn ->
            HLO.branch(below?(a, 20), fn -> [put(x, i, b), put(y, i, a)] end, fn -> [x, y] end)
          end)
        end) ++ [s]
      end,
      inner_loop: fn i, x, y, s ->
        twice = fn -> repeat(2, [x], fn [x] -> [put(x, i, HLO.add(at(x, i), 1))] end) end
        HLO.branch(below?(at(x, i), 0), twice, fn -> [x] end) ++ [y, s]
      end,
      read_afterwards: fn i, x, y, s ->
        updated = fn -> then(put(x, i, s), &[&1, y, at(&1, next(i))]) end
        HLO.branch(below?(at(x, i), 0), updated, fn -> [x, y, at(x, i)] end)
      end,
      filled_once: fn i, x, y, s ->
        fresh = fn -> List.duplicate(HLO.exponential(y), 2) end
        [read, carried] = HLO.branch(below?(i, 1), fresh, fn -> [x, x] end)
        [carried, y, HLO.add(s, at(read, i))]
      end,
      swap: fn i, x, y, s -> [swap(x, i), y, s] end,
      swap_in_branch: fn i, x, y, s ->
        HLO.branch(below?(at(x, next(i)), at(x, i)), fn -> [swap(x, i)] end, fn -> [x] end) ++
          [y, s]
      end,
      exchange: fn i, x, y, s -> [put(x, i, at(y, i)), put(y, i, at(x, i)), s] end,
      read_beside: fn i, x, y, s -> [put(x, i, s), y, HLO.add(s, at(x, i))] end
    ]
  end

  defp copies_in_loop(fun, disabled) do
    program = text([numbers()], fun, disabled_passes: disabled)
    hlo = Executable.optimized_hlo(Executable.compile(target(), program))
    [called | _entry] = String.split(hlo, "\nENTRY ")

    # A loop that XLA compiles whole has its first copies beside it.
    called
    |> String.split("\n\n")
    |> Enum.filter(&String.starts_with?(&1, "%region"))
    |> Enum.count(&(&1 =~ ~r/f32\[#{@size}\]\S* copy\(/))
  end

  test "no step copies a tensor, and the results are the same" do
    for {name, step} <- steps() do
      assert {name, copies_in_loop(loop(step), [])} == {name, 0}

      assert run([numbers()], loop(step)) ==
               run([numbers()], loop(step), disabled_passes: @passes)
    end
  end

  test "the plugin still makes the copies" do
    assert copies_in_loop(loop(steps()[:first_side]), [:branch_updates]) > 0
    assert copies_in_loop(loop(steps()[:filled_once]), [:branch_updates]) > 0
    assert copies_in_loop(loop(steps()[:swap]), [:early_reads]) > 0
  end

  test "a read keeps its bits" do
    for type <- [f: 32, bf: 16, s: 8] do
      odd = if type == {:s, 8}, do: [-128, 127], else: [:nan, :neg_infinity, -0.0, 1.0e-39]
      input = {type, {9001}, odd |> Stream.cycle() |> Enum.take(9001)}
      assert_rewrites(:early_reads, [input], loop(steps()[:swap]))
    end
  end

  test "a read that depends on the update still sees the old tensor" do
    step = fn i, x, y, s ->
      updated = put(x, i, HLO.add(s, 1))
      [updated, y, at(x, HLO.convert(at(updated, i), {:s, 32}))]
    end

    refute fires?(:early_reads, [numbers()], loop(step))
  end

  test "effects in both sides happen once, in order" do
    side = fn name, x, i ->
      fn -> tap([put(x, i, at(x, next(i)))], fn _ -> HLO.callback(name, [i], []) end) end
    end

    step = fn i, x, y, s ->
      HLO.branch(below?(i, 3), side.(:early, x, i), side.(:late, x, i)) ++ [y, s]
    end

    assert fires?(:branch_updates, [numbers()], loop(step))

    test = self()

    callbacks =
      for name <- [:early, :late],
          do: {name, &tap([], fn _ -> send(test, {name, only([&1])}) end)}

    input = buffer(elem(numbers(), 2), f32({@size}))
    Executable.run(compile([input.typespec], loop(step)), [[input]], callbacks: callbacks)

    seen = for _step <- 1..201, do: receive(do: ({_name, _i} = call -> call), after: (0 -> nil))
    assert seen == Enum.map(0..199, &{if(&1 < 3, do: :early, else: :late), &1}) ++ [nil]
  end

  test "they leave alone small tensors, code outside loops, and what XLA does in place" do
    zero = fn -> HLO.constant(0, {:s, 32}) end
    once = &steps()[:swap_in_branch].(zero.(), &1, &1, at(&1, zero.()))
    plain = fn i, x, y, s -> [put(x, i, HLO.add(at(x, i), 1)), y, s] end

    second_side = fn i, x, y, s ->
      HLO.branch(below?(at(x, i), 0), fn -> [x] end, fn -> [put(x, i, s)] end) ++ [y, s]
    end

    for pass <- @passes do
      refute fires?(pass, [numbers(300)], loop(steps()[:swap_in_branch]))

      for fun <- [once, loop(plain), loop(second_side)],
          do: refute(fires?(pass, [numbers()], fun))
    end
  end
end
