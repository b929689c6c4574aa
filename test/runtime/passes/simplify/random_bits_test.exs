defmodule EXLA.Passes.RandomBitsTest do
  use EXLA.PassCase

  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.{Kernels, Value}

  @moduletag :host

  @u32 {:u, 32}
  @standard [[13, 15, 26, 6], [17, 29, 16, 24]]

  defp words(shape, seed \\ 0),
    do: {@u32, shape, for(n <- 1..Tuple.product(shape), do: :erlang.phash2({seed, n}, 2 ** 32))}

  defp tables(rotations \\ @standard), do: for(by <- rotations, do: {{:u, 8}, {4}, by})

  # The loops as Nx writes them, but for the `changes`. Returns the whole state.
  defp cipher([x, y], keys, tables, changes \\ []) do
    first = HLO.constant(changes[:first] || 1, @u32)
    continue? = &HLO.compare(hd(&1), :lt, changes[:limit] || 6)

    HLO.while([first, x, y] ++ keys ++ tables, continue?, fn [i, x, y, k0, k1, k2, even, odd] ->
      spread = &HLO.broadcast(&1, Value.shape(x), changes[:axes] || Value.axes(&1))
      [_round, mixed, y] = rounds(x, y, even, changes)
      y = HLO.add(spread.(HLO.add(k1, i)), y)
      keys = if changes[:backwards], do: [k2, k0, k1], else: [k1, k2, k0]
      tables = if changes[:no_turns], do: [even, odd], else: [odd, even]
      [HLO.add(i, 1), HLO.add(spread.(k0), mixed), y] ++ keys ++ tables
    end)
  end

  defp rounds(x, y, table, changes) do
    continue? = &HLO.compare(hd(&1), :le, changes[:last_round] || 3)

    HLO.while([HLO.constant(0, {:s, 32}), x, y], continue?, fn [round, x, y] ->
      by = table |> HLO.dynamic_slice([round], [1]) |> HLO.reshape({}) |> HLO.convert(@u32)
      rest = HLO.subtract(changes[:width] || HLO.constant(32, @u32), by)
      right = apply(HLO, changes[:shift] || :shift_right_logical, [y, rest])
      sum = HLO.add(x, y)

      y =
        apply(HLO, changes[:mix] || :bitwise_xor, [
          HLO.bitwise_or(HLO.shift_left(y, by), right),
          sum
        ])

      [HLO.add(round, 1), sum, y]
    end)
  end

  defp inputs(shape, keys, rotations \\ @standard),
    do:
      [words(shape, 1), words(shape, 2)] ++ Enum.map(3..5, &words(keys, &1)) ++ tables(rotations)

  defp on_state(changes \\ []),
    do: fn x, y, k0, k1, k2, even, odd -> cipher([x, y], [k0, k1, k2], [even, odd], changes) end

  # As a draw: the halves of `counters` plus the words of each key, and the results side by side.
  defp draw(counters) do
    fn a, b, even, odd ->
      counters = counters.()
      [2, count] = Value.dims(counters)
      shape = List.to_tuple(Value.dims(a) ++ [count])

      halves =
        for {key, half} <- Enum.with_index([a, b]) do
          part = counters |> HLO.slice([half..half, 0..(count - 1)]) |> HLO.reshape({count})
          HLO.add(HLO.broadcast(part, shape), HLO.broadcast(key, shape, Value.axes(key)))
        end

      third = a |> HLO.bitwise_xor(b) |> HLO.bitwise_xor(0x1BD11BDA)
      [_counter, x, y | _] = cipher(halves, [b, third, a], [even, odd])
      HLO.concatenate([x, y], tuple_size(shape) - 1)
    end
  end

  defp iota(shape, axis \\ 0, type \\ {:s, 32}),
    do: Typespec.tensor(type, shape) |> HLO.iota(axis) |> HLO.convert(@u32)

  defp counters(count), do: fn -> HLO.reshape(iota({2 * count}), {2, count}) end
  defp keys(shape), do: [words(shape, 1), words(shape, 2) | tables()]

  test "the loops become one call, which gives all of their state" do
    for {shape, keys} <- [
          {{}, {}},
          {{2}, {}},
          {{3, 70}, {3}},
          {{5, 2, 1}, {5, 2}},
          {{40_001}, {}}
        ] do
      assert_rewrites(:random_bits, inputs(shape, keys), on_state())
      refute text(inputs(shape, keys), on_state()) =~ "while"
    end
  end

  test "any rotations give what the shifts do" do
    inputs = inputs({9}, {}, [[0, 32, 1, 31], [33, 7, 255, 64]])
    assert_rewrites(:random_bits, inputs, on_state())
  end

  test "a constant may come from outside the loop" do
    assert_rewrites(:random_bits, inputs({9}, {}), fn x, y, k0, k1, k2, even, odd ->
      cipher([x, y], [k0, k1, k2], [even, odd], width: HLO.constant(32, @u32))
    end)
  end

  test "the kernel counts for itself, and writes one key's halves side by side" do
    for {keys, count} <- [{{}, 1}, {{}, 2}, {{}, 40_001}, {{3}, 50}, {{2, 3}, 1}] do
      assert_rewrites(:random_bits, keys(keys), draw(counters(count)))
      text = text(keys(keys), draw(counters(count)))
      refute text =~ "iota"
      assert text =~ "concatenate" == (keys != {})
    end
  end

  test "other counters are read" do
    for counters <- [
          fn -> iota({2, 200}, 0) end,
          fn -> HLO.reshape(iota({400}, 0, {:u, 8}), {2, 200}) end,
          fn -> HLO.reshape(iota({4, 100}, 1), {2, 200}) end,
          fn -> iota({800}) |> HLO.slice([0..799//2]) |> HLO.reshape({2, 200}) end,
          fn -> iota({200}) |> HLO.broadcast({200, 2}, [0]) |> HLO.reshape({2, 200}) end
        ] do
      assert_rewrites(:random_bits, keys({}), draw(counters))
      assert text(keys({}), draw(counters)) =~ "iota"
    end
  end

  test "a loop that differs in anything stays" do
    for changes <- [
          [limit: 5],
          [limit: 7],
          [first: 0, limit: 5],
          [last_round: 2],
          [last_round: 4],
          [last_round: 2 ** 30],
          [width: 31],
          [shift: :shift_right_arithmetic],
          [mix: :add],
          [backwards: true],
          [no_turns: true],
          [axes: [1]]
        ],
        do: refute(fires?(:random_bits, inputs({3, 3}, {3}), on_state(changes)), inspect(changes))
  end

  test "a call that makes no sense is refused" do
    good = inputs({6}, {2})
    out = Typespec.tensor(@u32, {2, 2, 3})

    for {inputs, out, config, message} <- [
          {good, Typespec.tensor(@u32, {3, 2, 2}), [], "two matrices of u32"},
          {good, f32({2, 2, 3}), [], "two matrices of u32"},
          {inputs({5}, {2}), out, [], "the words to be 6 of u32"},
          {inputs({6}, {3}), out, [], "the keys to be 2 of u32"},
          {List.replace_at(good, 6, words({4})), out, [], "the rotations to be 4 of u8"},
          {good, out, [counters: [0, 3]], "the words to be 2 of u32"},
          {inputs({2}, {2}), out, [counters: [0]], "counters to be 2 numbers"},
          {inputs({2}, {2}), out, [counters: [0, -1]], "counters to fit in u32"}
        ] do
      assert_raise RuntimeError, ~r/#{message}/, fn ->
        run(inputs, &Kernels.call("exla_threefry", [&1, &2, &3, &4, &5, &6, &7], [out], config))
      end
    end
  end
end
