defmodule EXLA.Passes.UnchangedStateTest do
  use EXLA.PassCase

  alias EXLA.Ops
  alias EXLA.Passes.Simplify.UnchangedState
  alias EXLA.StableHLO.Builder

  defp index(value, type \\ {:s, 32}), do: {type, {}, [value]}
  defp positive?(x), do: HLO.compare(HLO.sum(x), :gt, 0)

  defp put_row(x, row, k) do
    [_count | dims] = Tuple.to_list(x.typespec.shape)
    row = HLO.reshape(row, List.to_tuple([1 | dims]))
    Ops.lower(:put_slice, x.typespec, [x, [k | Enum.map(dims, fn _ -> 0 end)], row])
  end

  defp row(x, k) do
    out = %{x.typespec | shape: Tuple.delete_at(x.typespec.shape, 0)}
    Ops.lower(:take, out, [x, k, [axis: 0]])
  end

  # Adds `w` to `x` in a branch, in a loop, in a loop, all of which carry `w`.
  defp nested(x, w) do
    repeat(2, [x, w], fn state ->
      repeat(3, state, fn [x, w] ->
        HLO.branch(positive?(x), fn -> [HLO.add(x, w), w] end, fn -> [HLO.negate(x), w] end)
      end)
    end)
  end

  describe "state that is left unchanged" do
    test "is the program's own parameter, inside nested loops and branches and after them" do
      graph =
        UnchangedState.run(
          Builder.function([f32({3}), f32({3})], &apply(fn x, w -> nested(x, w) end, &1)),
          %EXLA.Target{}
        )

      assert %{parameters: [_x, w], results: [_sum, w]} = graph.body
      assert [%{name: :add}, :return] = EXLA.Graph.users(graph, w)
    end

    test "gives the same results" do
      inputs = [floats({3}, [-1, -2, 0]), floats({3}, [0.5, :infinity, :nan])]
      assert_rewrites(:unchanged_state, inputs, &nested/2)

      for shape <- [{0}, {}, {2, 3}] do
        flat = &HLO.reshape(HLO.reshape(&1, {Tuple.product(shape), 1}), shape)
        fun = &repeat(3, [&1, &1], fn [x, w] -> [HLO.add(x, w), flat.(w)] end)

        assert_rewrites(
          :unchanged_state,
          [floats(shape, Enum.to_list(1..Tuple.product(shape)//1))],
          fun
        )
      end
    end

    @tag :host
    test "is not copied for a kernel in the loop" do
      step = fn [x, w] ->
        [hd(HLO.branch(positive?(x), fn -> [HLO.dot(w, x)] end, fn -> [x] end)), w]
      end

      fun = &hd(repeat(3, [&1, &2], fn state -> repeat(2, state, step) end))
      executable = compile([f32({1024}), f32({1024, 1024})], fun, platform: :host)

      assert Executable.optimized_hlo(executable) =~ "custom-call"
      assert Executable.memory_analysis(executable).temporaries < 100_000
    end

    test "leaves a loop its effects" do
      fun = &repeat(3, [&1], fn [x] -> tap([x], fn _ -> HLO.callback(:seen, [x], []) end) end)
      test = self()
      seen = fn [x] -> tap([], fn _ -> send(test, values(x)) end) end
      Executable.run(compile([s32({})], fun), [[buffer([7], s32({}))]], callbacks: %{seen: seen})
      for _step <- 1..3, do: assert_received([7])
    end

    test "is not state that trades places, or that is replaced by another value" do
      for fun <- [
            &repeat(3, [&1, &2], fn [x, y] -> [y, x] end),
            &repeat(3, [&1], fn [_x] -> [&2] end),
            &HLO.branch(positive?(&1), fn -> [&1] end, fn -> [&2] end)
          ],
          do: refute(fires?(:unchanged_state, [counting({3}), counting({3})], fun))
    end
  end

  describe "a block that is written back" do
    test "is dropped, also at an index out of range" do
      for k <- [index(1), index(-4), index(9, {:u, 8}), index(2 ** 63, {:u, 64})] do
        sliced = &Ops.lower(:slice, f32({1, 2}), [&1, [&2, 0], [1, 2], [1, 1]])

        for read <- [&row/2, sliced] do
          fun = &put_row(&1, read.(&1, &2), &2)
          refute text([counting({3, 2}), k], fun) =~ "dynamic_update_slice"
          assert_rewrites(:unchanged_state, [counting({3, 2}), k], fun)
        end
      end
    end

    test "stays if it comes from another place or tensor" do
      for fun <- [
            &put_row(&1, row(&1, &2), HLO.add(&2, 1)),
            &put_row(&1, row(&1, HLO.add(&2, 2)), HLO.add(&2, 1)),
            &put_row(&1, row(&1, &2), HLO.convert(&2, {:s, 8})),
            &put_row(&1, row(HLO.negate(&1), &2), &2),
            &put_row(&1, HLO.take(&1, &2, 1), &2)
          ],
          do: refute(fires?(:unchanged_state, [counting({3, 3}), index(1)], fun))
    end
  end

  describe "a row of a broadcast" do
    test "is read from the source" do
      for {source, shape, axes, rows} <- [
            {{3}, {4, 3}, [1], {4, 3}},
            {{1, 3}, {4, 3}, [0, 1], {4, 3}},
            {{3}, {2, 2, 3, 5}, [2], {4, 3, 5}},
            {{}, {4}, [], {4}}
          ] do
        fun = &(&1 |> HLO.broadcast(shape, axes) |> HLO.reshape(rows) |> row(&2))
        assert_rewrites(:repeated_rows, [counting(source), index(7)], fun)
      end
    end

    test "is not, if the rows differ" do
      for {shape, axes, rows} <- [
            {{3, 4}, [0], {3, 4}},
            {{4, 3}, [1], {3, 4}},
            {{4, 3}, [1], {12}}
          ] do
        fun = &(&1 |> HLO.broadcast(shape, axes) |> HLO.reshape(rows) |> row(&2))
        refute fires?(:repeated_rows, [counting({3}), index(1)], fun)
      end
    end
  end

  test "the runs of a vectorized loop share their table" do
    walk = fn start, table ->
      step = fn [i, table] -> [HLO.add(i, row(table, i)), table] end
      HLO.while([start, table], &HLO.compare(hd(&1), :lt, 10), step)
    end

    each = fn [k | state] ->
      rows = apply(walk, Enum.map(state, &row(&1, k)))
      [HLO.add(k, 1) | Enum.zip_with(state, rows, &put_row(&1, &2, k))]
    end

    fun = fn starts, table ->
      [HLO.constant(0, {:s, 32}), starts, HLO.broadcast(table, {4, 11})]
      |> HLO.while(&HLO.compare(hd(&1), :lt, 4), each)
      |> Enum.at(1)
    end

    inputs = [counting({4}, {:s, 32}), {{:s, 32}, {11}, List.duplicate(3, 11)}]
    refute text(inputs, fun) =~ "4x11"
    assert run(inputs, fun) == [12, 10, 11, 12]
  end
end
