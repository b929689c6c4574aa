defmodule EXLA.Passes.PoolGradientsTest do
  use EXLA.PassCase

  alias EXLA.Ops
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.{Kernels, Value}

  @moduletag :host

  @special [:nan, :infinity, :neg_infinity, -0.0, 0.0]

  defp drawn(type, shape, draw) do
    {type, shape,
     for n <- 1..Tuple.product(shape) do
       hash = :erlang.phash2({shape, n})
       if rem(hash, 11) == 0, do: Enum.at(@special, rem(hash, 5)), else: draw.(div(hash, 55))
     end}
  end

  # The operand is mostly ties, and sums of the gradient depend on their order.
  defp inputs(shape, {window, strides, padding}, type \\ {:f, 32}) do
    positions =
      Enum.zip_with([Tuple.to_list(shape), window, strides, padding], fn
        [dim, size, stride, {low, high}] -> div(low + dim + high - size, stride) + 1
      end)

    [
      drawn(type, shape, &(rem(&1, 5) - 2.0)),
      drawn(type, List.to_tuple(positions), &((rem(&1, 2001) - 1000) / 7))
    ]
  end

  defp scatter({window, strides, padding}, name \\ :window_scatter_max, initial \\ 0) do
    fn x, gradient ->
      operands = [x, gradient, HLO.constant(initial, Value.type(x)), List.to_tuple(window)]
      Ops.lower(name, x.typespec, operands ++ [[strides: strides, padding: padding]])
    end
  end

  # Along two neighbours of four axes.
  defp square(first, size, stride, padding \\ {0, 0}) do
    along = &for(axis <- 0..3, do: if(axis in first..(first + 1), do: &1, else: &2))
    {along.(size, 1), along.(stride, 1), along.(padding, {0, 0})}
  end

  # As bytes, since before OTP 27 the two zeros are equal.
  defp assert_same(inputs, fun) do
    assert fires?(:pool_gradients, inputs, fun)
    plain = run(inputs, fun, disabled_passes: [:pool_gradients])
    assert :erlang.term_to_binary(run(inputs, fun)) == :erlang.term_to_binary(plain)
  end

  describe "maxima and minima" do
    test "are one call and nothing else, with the channels last or first" do
      for {shape, geometry} <- [
            {{4, 32, 32, 20}, square(1, 2, 2)},
            {{1, 71, 33, 32}, square(1, 3, 2, {1, 1})},
            {{2, 9, 7, 3}, square(1, 3, 1, {2, 0})},
            {{3, 5, 9, 9}, square(2, 2, 2)},
            {{2, 3, 12, 40}, square(2, 3, 2, {0, 1})},
            {{2, 3, 11, 11}, square(2, 2, 4, {1, 0})},
            {{3, 40, 5}, {[1, 4, 1], [1, 3, 1], [{0, 0}, {1, 2}, {0, 0}]}},
            {{500}, {[70], [9], [{0, 0}]}},
            {{9, 9}, {[9, 2], [100, 1], [{0, 0}, {0, 0}]}}
          ],
          name <- [:window_scatter_max, :window_scatter_min] do
        inputs = inputs(shape, geometry)
        assert_same(inputs, scatter(geometry, name))

        refute text(inputs, scatter(geometry, name)) =~
                 ~r/select_and_scatter|stablehlo\.(pad|add)/
      end
    end

    test "take any float" do
      geometry = square(1, 3, 2, {1, 1})

      for type <- [f: 64, bf: 16, f: 16],
          do: assert_same(inputs({2, 7, 7, 5}, geometry, type), scatter(geometry))
    end

    test "pad with the initial value, and add it" do
      geometry = square(1, 3, 2, {1, 1})

      for initial <- [1.0, -0.0, :neg_infinity, :nan] do
        fun = scatter(geometry, :window_scatter_max, initial)
        assert_same(inputs({2, 7, 7, 5}, geometry), fun)
      end
    end

    test "give a sum that underflows no sign" do
      geometry = {[2], [1], [{0, 0}]}
      x = floats({65}, for(n <- 0..64, do: rem(n, 2) * 1.0))
      gradient = floats({64}, for(n <- 0..63, do: Enum.at([-1.5e-38, 1.4e-38], rem(n, 2))))
      assert_same([x, gradient], scatter(geometry))
    end

    test "leave padding that is negative or wider than a window to XLA" do
      for padding <- [{-1, 0}, {3, 1}] do
        geometry = square(1, 2, 2, padding)
        assert_same(inputs({2, 7, 7, 5}, geometry), scatter(geometry))
      end
    end

    test "stay along other axes, for integers, and if they are few" do
      none = List.duplicate({0, 0}, 3)

      for {shape, geometry, type} <- [
            {{6, 6, 6}, {[2, 1, 2], [2, 1, 2], none}, {:f, 32}},
            {{6, 6, 6}, {[2, 2, 2], [2, 2, 2], none}, {:f, 32}},
            {{1, 8, 8, 4}, square(1, 2, 2), {:s, 32}},
            {{1, 4, 4, 1}, square(1, 2, 2), {:f, 32}}
          ],
          do: refute(fires?(:pool_gradients, inputs(shape, geometry, type), scatter(geometry)))
    end

    test "stay with another choice, start or padding" do
      fires? = fn keep?, initial, padding ->
        fires?(:pool_gradients, [counting({100}), counting({50})], fn x, gradient ->
          opts = [strides: [2], padding: [padding]]
          HLO.select_and_scatter(x, gradient, HLO.constant(initial, {:f, 32}), [2], opts, keep?)
        end)
      end

      usual = &HLO.bitwise_not(HLO.compare(&2, :ge, &1))
      assert fires?.(usual, 0, {0, 0})
      refute fires?.(usual, 1, {0, 0})
      refute fires?.(usual, -0.0, {0, 0})
      refute fires?.(usual, 0, {1, 0})

      for keep? <- [
            &HLO.compare(&1, :gt, &2),
            &HLO.bitwise_not(HLO.compare(&2, :gt, &1)),
            &HLO.bitwise_not(HLO.compare(&1, :ge, &2)),
            &HLO.bitwise_not(HLO.compare(&2, :ge, &1, total_order: true))
          ],
          do: refute(fires?.(keep?, 0, {0, 0}))
    end
  end

  describe "sums" do
    defp spread(padding, window, opts \\ [], filler \\ 0) do
      fn x ->
        zero = HLO.constant(0, Value.type(x))
        padded = HLO.pad(x, HLO.constant(filler, Value.type(x)), padding)
        HLO.reduce_window(padded, zero, window, opts, &HLO.add/2)
      end
    end

    test "of windows that lay side by side are repeats" do
      inputs = [drawn({:f, 32}, {3, 5, 4}, &(&1 / 7))]

      for fun <- [
            spread([{0, 0, 0}, {1, 1, 1}, {3, 3, 3}], [1, 2, 4]),
            spread([{2, 4, 2}, {0, 1, 1}, {0, 0, 0}], [3, 2, 1]),
            spread([{1, -1, 0}, {-1, -2, 2}, {0, 0, 0}], [1, 3, 1])
          ] do
        assert_same(inputs, fun)
        refute text(inputs, fun) =~ ~r/reduce_window|custom_call/
      end
    end

    test "of any other windows stay" do
      for fun <- [
            spread([{2, 2, 1}], [3]),
            spread([{1, 1, 2}], [2]),
            spread([{1, 1, 0}], [1]),
            spread([{1, 1, 1}], [2], strides: [2]),
            spread([{1, 1, 1}], [2], padding: [{1, 0}]),
            spread([{1, 1, 1}], [2], window_dilations: [2]),
            spread([{1, 1, 1}], [2], [], 1)
          ],
          do: refute(fires?(:pool_gradients, [counting({9})], fun))
    end
  end

  test "a call that makes no sense is refused" do
    good = [operation: "max", sizes: [2, 2], strides: [1, 1], padding: [0, 0]]
    image = {1, 2, 3, 1}

    for {filler, gradient, out, config, message} <- [
          {{}, {1, 2}, image, [], "expected 4 axes"},
          {{}, {1, 1, 2, 2}, image, [], "cannot pool"},
          {{}, {1, 1, 4, 1}, image, [], "3 positions, not 4"},
          {{}, {1, 1, 2, 1}, {1, 3, 2, 1}, [], "the gradient of"},
          {{2}, {1, 1, 2, 1}, image, [], "cannot pad"},
          {{}, {1, 1, 2, 1}, image, [operation: "sum"], "only a maximum or a minimum"},
          {{}, {1, 1, 2, 1}, image, [strides: [1, 0]], "strides"},
          {{}, {1, 1, 2, 1}, image, [padding: [2, 0]], "padding"},
          {{}, {1, 1, 2, 1}, image, [sizes: [2, 2 ** 40]], "sizes"}
        ] do
      assert_raise RuntimeError, ~r/#{message}/, fn ->
        run(
          Enum.map([image, filler, gradient], &counting/1),
          &Kernels.call(
            "exla_pool_gradient",
            [&1, &2, &3],
            [f32(out)],
            Keyword.merge(good, config)
          )
        )
      end
    end
  end
end
