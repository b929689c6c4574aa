defmodule EXLA.Passes.FoldsTest do
  # The passes `:reduce` and `:pool`, and their kernels.
  use EXLA.PassCase

  alias EXLA.Ops
  alias EXLA.StableHLO.{Kernels, Value, Window}

  @moduletag :host

  @floats [f: 32, f: 64, bf: 16, f: 16]
  @integers [s: 8, u: 8, s: 16, u: 16, s: 32, u: 32, s: 64, u: 64]

  setup do
    :rand.seed(:exsss, 37)
    :ok
  end

  defp drawn(type, shape, draw),
    do: buffer(for(_ <- 1..Tuple.product(shape), do: draw.()), Typespec.tensor(type, shape))

  defp whole(type, shape), do: drawn(type, shape, fn -> :rand.uniform(200) - 100 end)

  # Mostly ties, with one element in `rarity` that is special.
  defp mixed({kind, bits} = type, shape, rarity) do
    special =
      if kind in [:s, :u],
        do: [0, -1, 2 ** (bits - 1), 2 ** (bits - 1) - 1],
        else: [:nan, :infinity, :neg_infinity]

    drawn(type, shape, fn ->
      if :rand.uniform(rarity) == 1, do: Enum.random(special), else: :rand.uniform(200) - 100
    end)
  end

  defp reduce(name, x, axes),
    do:
      Ops.lower(name, Value.resized(x, Value.sizes!(x, Value.axes(x) -- axes)), [x, [axes: axes]])

  defp position(name, x, axis, tie) do
    out = s32(Tuple.delete_at(x.typespec.shape, axis))
    Ops.lower(name, out, [x, [axis: axis, tie_break: tie]])
  end

  defp window(name, x, sizes, opts) do
    dims = Window.positions(Window.new(length(sizes), opts), Value.dims(x), sizes)
    Ops.lower(name, Value.resized(x, dims), [x, List.to_tuple(sizes), opts])
  end

  defp extremes(x, axis) do
    [reduce(:reduce_max, x, [axis]), reduce(:reduce_min, x, [axis])] ++
      for name <- [:argmax, :argmin], tie <- [:low, :high], do: position(name, x, axis, tie)
  end

  defp assert_extremes(input, axes),
    do:
      assert_as_plain("exla_loop", [input], fn [x] ->
        Enum.flat_map(axes, &extremes(x, &1))
      end)

  test "extremes and their positions are as XLA's, in every type" do
    for type <- @floats ++ @integers do
      assert_as_plain("exla_loop", [mixed(type, {57, 601}, 900)], fn [x] ->
        [reduce(:reduce_max, x, [1]), position(:argmin, x, 1, :high)] ++
          [reduce(:reduce_min, x, [0]), position(:argmax, x, 0, :low)]
      end)
    end
  end

  test "also along short, long and middle axes, and among threads" do
    for {shape, axes} <- [{{3, 5, 2053}, [1]}, {{700, 1, 2}, [0, 1, 2]}, {{3, 49_153}, [0, 1]}],
        do: assert_extremes(mixed({:f, 32}, shape, 5000), axes)
  end

  test "also among zeros of both signs, subnormal numbers, and nothing but one infinity" do
    for {_kind, bits} = type <- @floats do
      sign = 2 ** (bits - 1)
      tiny = drawn({:u, bits}, {300, 4}, fn -> Enum.random([0, sign, 0, sign, 3, sign + 2]) end)

      assert_extremes(
        %{tiny | typespec: Typespec.tensor(type, {300, 4})},
        if(bits == 32, do: [0, 1], else: [1])
      )
    end

    for infinity <- [:infinity, :neg_infinity],
        do: assert_extremes(drawn({:f, 32}, {4, 300}, fn -> infinity end), [1])
  end

  test "several axes are reduced, whether or not they are neighbours" do
    assert_as_plain("exla_loop", [mixed({:f, 32}, {5, 7, 3, 11}, 800)], fn [x] ->
      for axes <- [[0, 1], [1, 2], [0, 2], [0, 1, 3], [0, 1, 2, 3]],
          do: reduce(:reduce_min, x, axes)
    end)
  end

  test "short columns are added up" do
    for type <- [f: 32, f: 64],
        do:
          assert_as_plain(
            "exla_loop",
            [whole(type, {2, 7, 7, 401})],
            &reduce(:sum, hd(&1), [1, 2])
          )
  end

  @windows [
    {[1, 3, 3, 1], [1, 2, 2, 1], [{0, 0}, {1, 1}, {1, 1}, {0, 0}]},
    {[1, 1, 3, 3], [1, 1, 2, 2], [{0, 0}, {0, 0}, {0, 1}, {2, 0}]},
    {[1, 1, 2, 5], [1, 1, 1, 1], [{0, 0}, {0, 0}, {1, 0}, {2, 4}]},
    {[1, 4, 1, 1], [1, 5, 1, 1], [{0, 0}, {3, 3}, {0, 0}, {0, 0}]},
    {[1, 1, 1, 9], [1, 1, 1, 10], [{0, 0}, {0, 0}, {0, 0}, {0, 0}]},
    {[2, 2, 2, 2], [1, 2, 3, 900], [{1, 0}, {0, 0}, {0, 1}, {0, 0}]},
    {[3, 1, 23, 1], [1, 1, 1, 1], [{0, 0}, {0, 0}, {0, 0}, {0, 0}]}
  ]

  defp assert_pools(name, input, windows) do
    assert_as_plain("exla_pool", [input], fn [x] ->
      for {sizes, strides, padding} <- windows,
          do: window(name, x, sizes, strides: strides, padding: padding)
    end)
  end

  test "windows are as XLA's, in any layout" do
    shape = {3, 19, 23, 29}
    assert_pools(:window_max, mixed({:f, 32}, shape, 100), @windows)
    assert_pools(:window_sum, whole({:f, 32}, shape), @windows)
    assert_pools(:window_sum, whole({:f, 64}, shape), Enum.take(@windows, 2))

    for type <- [f: 64, bf: 16, f: 16, u: 8, s: 32],
        do: assert_pools(:window_min, mixed(type, shape, 100), Enum.take(@windows, 2))
  end

  test "also along rows of many tiles, among threads" do
    windows = [{[1, 50], [1, 1], [{0, 0}, {49, 7}]}, {[2, 3], [1, 2], [{1, 1}, {1, 1}]}]
    assert_pools(:window_max, mixed({:f, 32}, {2, 70_001}, 5000), windows)
  end

  test "XLA keeps what is small, empty, short, huge and computed, or not a plain monoid" do
    float = &HLO.constant(&1, {:f, 32})
    pairs = &HLO.subtract(HLO.reshape(&1, {10_000, 1}), &1)

    for {shape, fun} <- [
          {{10, 100}, &extremes(&1, 1)},
          {{0, 5000}, &extremes(&1, 1)},
          {{5000, 0}, &reduce(:reduce_max, &1, [1])},
          {{10_000}, &extremes(HLO.round_nearest_even(pairs.(&1)), 1)},
          {{40_000, 8}, &[reduce(:sum, &1, [1]), position(:argmax, &1, 1, :low)]},
          {{300, 300}, &HLO.reduce(&1, float.(0), [1], fn a, b -> HLO.maximum(a, b) end)},
          {{10, 100}, &window(:window_max, &1, [2, 2], [])},
          {{300, 300}, &window(:window_max, &1, [2, 2], window_dilations: [1, 2])},
          {{300, 300}, &window(:window_max, &1, [2, 2], padding: [{0, 0}, {2, 0}])},
          {{300, 300}, &window(:window_sum, &1, [2, 2], padding: [{0, -1}, {0, 0}])}
        ],
        do:
          refute(
            text([floats(shape, [])], fun, disabled_passes: [:stoppable_loops]) =~ "custom_call"
          )

    both = &[window(:window_max, &1, [2, 2], []) | extremes(&1, 1)]
    refute text([floats({64, 64}, [])], both, disabled_passes: [:reduce, :pool]) =~ "custom_call"
  end

  test "a call that makes no sense is refused" do
    pool = &Keyword.merge([operation: "max", sizes: [2, 2], strides: [1, 1], padding: [0, 0]], &1)

    for {target, shape, out, config, message} <- [
          {"exla_reduce", {2, 3}, f32({2}), [operation: "max"], "expected 3 axes"},
          {"exla_reduce", {1, 2, 3}, f32({1, 2}), [operation: "max"], "does not make"},
          {"exla_reduce", {1, 2, 3}, f32({1, 3}), [operation: "mean"], "cannot fold by mean"},
          {"exla_position", {1, 2, 3}, f32({1, 3}), [operation: "min"], "does not make"},
          {"exla_pool", {1, 2, 3, 1}, f32({1, 1, 2, 2}), pool.([]), "cannot pool"},
          {"exla_pool", {1, 2, 3, 1}, f32({1, 1, 4, 1}), pool.([]), "3 positions, not 4"},
          {"exla_pool", {1, 2, 3, 1}, f32({1, 1, 2, 1}), pool.(strides: [1, 0]), "strides"},
          {"exla_pool", {1, 2, 3, 1}, f32({1, 1, 2, 1}), pool.(padding: [-1, 0]), "padding"},
          {"exla_pool", {1, 2, 3, 1}, f32({1, 1, 2, 1}), pool.(sizes: [2, 2 ** 40]), "sizes"}
        ] do
      assert_raise RuntimeError, ~r/#{message}/, fn ->
        run([counting(shape)], &Kernels.call(target, [&1], [out], config))
      end
    end
  end
end
