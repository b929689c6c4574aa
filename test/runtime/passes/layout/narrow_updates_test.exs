defmodule EXLA.Passes.NarrowUpdatesTest do
  use EXLA.FusionCase

  @bf16 {:bf, 16}

  defp write(x, update, starts) do
    scalars = for axis <- 0..2, do: starts |> HLO.slice([axis..axis]) |> HLO.reshape({})
    HLO.dynamic_update_slice(x, update, scalars)
  end

  test "a block of any shape lands where XLA puts it, also from starts out of range" do
    tensor = whole({16, 8, 32}, @bf16)

    for shape <- [{1, 8, 32}, {3, 2, 32}, {16, 1, 32}, {2, 3, 5}, {16, 8, 1}, {1, 1, 1}] do
      inputs =
        &[tensor, fill(shape, @bf16, fn -> 3 + :rand.uniform(200) end), {{:s, 32}, {3}, &1}]

      [ours, plain] =
        for off <- [[], [:narrow_updates]],
            do: text(inputs.([0, 0, 0]), &write/3, disabled_passes: off)

      assert ours =~ "exla_update"

      for starts <- [[5, 2, 7], [-1, 100, -(2 ** 31)]],
          given = inputs.(starts),
          do: assert(run_text(ours, given, []) == run_text(plain, given, []))
    end
  end

  test "a block is read through reshapes and repeats, and made first if it is anything else" do
    tensor = whole({16, 12, 32}, @bf16)
    spread = &(&1 |> HLO.broadcast(&2, &3) |> HLO.reshape({2, 12, 8}))

    for {source, make, read} <- [
          {counting({24, 8}, @bf16), &HLO.reshape(&1, {2, 12, 8}), "24x8"},
          {counting({8, 8}, @bf16), &spread.(&1, {8, 3, 8}, [0, 2]), "8x8"},
          {counting({32, 2}, @bf16), &spread.(&1, {32, 3, 2}, [0, 2]), "32x2"},
          {counting({48}, @bf16), &spread.(&1, {4, 48}, [1]), "48"},
          {counting({48}, @bf16), &spread.(&1, {48, 4}, [0]), "48x4"},
          {counting({4, 8}, @bf16), &spread.(&1, {2, 4, 3, 8}, [1, 3]), "2x4x3x8"},
          {counting({8, 24}, @bf16), &HLO.reshape(HLO.transpose(&1), {2, 12, 8}), "24x8"},
          {counting({8, 8}, {:s, 8}), &spread.(HLO.convert(&1, @bf16), {8, 3, 8}, [0, 2]), "8x8"}
        ] do
      inputs = [tensor, source, {{:s, 32}, {3}, [5, 0, 7]}]
      fun = &write(&1, make.(&2), &3)
      assert_rewrites(:narrow_updates, inputs, fun)
      assert text(inputs, fun) =~ ~r/exla_update.*\(tensor<16x12x32xbf16>, tensor<#{read}xbf16>/
    end
  end

  test "the old tensor stays as it was for whoever else reads it, the block too" do
    for type <- [@bf16, {:f, 8}] do
      assert_rewrites(
        :narrow_updates,
        [whole({16, 16, 32}, type), {{:u, 8}, {3}, [1, 0, 0]}],
        fn x, starts ->
          [write(x, HLO.slice(x, [0..14, 0..15, 0..31]), starts), x]
        end
      )
    end
  end

  test "two updates of one tensor do not meet, be it a constant, a reshape or a branch's" do
    inputs = [whole({16, 8, 32}, @bf16), whole({2, 8, 32}, @bf16), {{:s, 32}, {3}, [3, 0, 0]}]

    assert_rewrites(:narrow_updates, inputs, fn x, block, starts ->
      both = &[write(&1, block, starts), write(&1, HLO.negate(block), HLO.add(starts, 1))]
      on = HLO.compare(HLO.reshape(HLO.slice(starts, [0..0]), {}), :gt, 0)

      both.(HLO.constant(7, @bf16, {16, 8, 32})) ++
        both.(HLO.reshape(x, {8, 16, 32})) ++
        HLO.branch(on, fn -> both.(x) end, fn -> [x, x] end)
    end)
  end

  test "a loop fills a cache, and neither copies nor converts it" do
    inputs = [whole({64, 128}, @bf16), whole({1, 128}, @bf16)]

    fill = fn cache, row ->
      zero = HLO.constant(0, {:s, 32})

      HLO.while([zero, cache], &HLO.compare(hd(&1), :lt, 40), fn [i, cache] ->
        [HLO.add(i, 1), HLO.dynamic_update_slice(cache, row, [i, zero])]
      end)
    end

    assert_rewrites(:narrow_updates, inputs, fill)

    [ours, plain] =
      for off <- [[], [:narrow_updates]] do
        executable = Executable.compile(target(), text(inputs, fill, disabled_passes: off))
        hd(String.split(Executable.optimized_hlo(executable), "\nENTRY "))
      end

    whole_cache = ~r/\[64,128\]\S* (copy|convert)\(/
    refute ours =~ whole_cache
    assert plain =~ whole_cache
  end

  test "it holds back for other types, small tensors, and starts that an s64 may not hold" do
    for {type, shape, index} <- [
          {{:f, 32}, {16, 8, 32}, {:s, 32}},
          {@bf16, {2, 8, 32}, {:s, 32}},
          {@bf16, {16, 8, 32}, {:u, 64}}
        ] do
      inputs = [whole(shape, type), whole({1, 8, 32}, type), {index, {3}, [1, 0, 0]}]
      refute fires?(:narrow_updates, inputs, &write/3)
    end
  end

  test "a call that does not fit is an error" do
    [x, block, start] = [counting({4}), counting({2}), {{:s, 64}, {}, [1]}]
    in_place = &EXLA.StableHLO.Kernels.in_place("exla_update", &1)
    repeat = &EXLA.StableHLO.Kernels.in_place("exla_update", &1, block: [&2], run: &3)
    assert run([x, block, start], &repeat.([&1, &2, &3], 4, 1)) == [0, 0, 1, 1]
    assert run([x, block, start], &in_place.([&1, &2, &3])) == [0, 0, 1, 3]

    for {inputs, call, message} <- [
          {[x], &in_place.([&1]), ~r/expected a block/},
          {[x, block], &in_place.([&1, &2]), ~r/with 0 starts/},
          {[block, x, start], &in_place.([&1, &2, &3]), ~r/cannot write f32\[4\] into f32\[2\]/},
          {[x, counting({2}, {:s, 32}), start], &in_place.([&1, &2, &3]), ~r/cannot write s32/},
          {[x, block, start], &repeat.([&1, &2, &3], 3, 1), ~r/cannot make 3 elements/},
          {[x, block, start], &repeat.([&1, &2, &3], 4, 0), ~r/in runs of 0/},
          {[x, block, start], &repeat.([&1, &2, &3], 6, 1), ~r/cannot write/},
          {[x, block, floats({}, [1])], &in_place.([&1, &2, &3]), ~r/to be an s64/},
          {[x, block, start], &HLO.custom_call("exla_update", [&1, &2, &3], [&1.typespec]),
           ~r/memory of the first/}
        ],
        do: assert_raise(RuntimeError, message, fn -> run(inputs, call) end)
  end
end
