defmodule EXLA.Passes.ShortcutsTest do
  # The passes that do, exactly, what XLA's simplifier would do for speed.
  use EXLA.PassCase

  alias EXLA.Ops

  @moduletag :cpu

  describe "powers" do
    test "with a small constant exponent are products" do
      x = floats({7}, [-2, 0.5, 4, -0.0, :nan, :neg_infinity, 2.0 ** 100])
      for n <- [1, 2, 3, 4, -1], do: assert_rewrites(:powers, [x], &HLO.power(&1, n))

      cube = &Ops.lower(:pow, &1.typespec, [&1, HLO.constant(3, {:u, 8})])
      assert_rewrites(:powers, [{{:s, 16}, {3}, [-3, 0, 100]}], cube)
    end

    test "with any other are left" do
      refute fires?(:powers, [counting({2})], &HLO.power(&1, 2.5))
      refute fires?(:powers, [counting({2})], &HLO.power(&1, &1))
      refute fires?(:powers, [counting({2}, {:s, 32})], &HLO.power(&1, -1))
    end
  end

  describe "a convolution" do
    @describetag :host

    test "with a kernel of one point is a product, in any layout" do
      for {shape, kernel, opts} <- [
            {{2, 3, 4, 5}, {6, 3, 1, 1}, []},
            {{2, 4, 5, 3}, {1, 1, 3, 6},
             input_axes: [0, 3, 1, 2], kernel_axes: [3, 2, 0, 1], output_axes: [0, 3, 1, 2]},
            {{3, 5, 2, 4}, {1, 6, 1, 3},
             input_axes: [2, 0, 3, 1], kernel_axes: [1, 3, 2, 0], output_axes: [3, 2, 0, 1]}
          ],
          do:
            assert_rewrites(
              :pointwise_convolutions,
              [counting(shape), counting(kernel)],
              &HLO.convolution(&1, &2, opts)
            )
    end

    test "with a larger one, a stride, padding or groups stays" do
      for {kernel, opts} <- [
            {{2, 2, 2}, []},
            {{2, 2, 1}, strides: [2]},
            {{2, 2, 1}, padding: [{0, 1}]},
            {{2, 2, 1}, base_dilations: [2]},
            {{2, 1, 1}, feature_groups: 2}
          ],
          do:
            refute(
              fires?(
                :pointwise_convolutions,
                [counting({1, 2, 4}), counting(kernel)],
                &HLO.convolution(&1, &2, opts)
              )
            )
    end
  end

  describe "a product" do
    test "of tensors becomes one of matrices" do
      for {left, right, opts} <- [
            {{2, 3, 4}, {4, 5}, []},
            {{3, 2, 4}, {4, 5, 2}, batch: {[1], [2]}, contract: {[2], [0]}},
            {{2, 3, 4}, {4, 2}, contract: {[2, 0], [0, 1]}},
            {{2}, {3}, contract: {[], []}}
          ],
          do:
            assert_rewrites(
              :flat_products,
              [counting(left), counting(right)],
              &HLO.dot(&1, &2, opts)
            )
    end

    test "that is only transposed has its factors swapped" do
      inputs = [counting({2, 3, 4}), counting({2, 3, 5})]
      product = &HLO.dot(&1, &2, contract: {[0, 1], [0, 1]})
      assert_rewrites(:transposed_products, inputs, &HLO.transpose(product.(&1, &2)))

      refute fires?(
               :transposed_products,
               inputs,
               &then(product.(&1, &2), fn p -> [p, HLO.transpose(p)] end)
             )

      refute fires?(
               :transposed_products,
               [counting({2, 3, 4}), counting({4})],
               &HLO.transpose(HLO.dot(&1, &2))
             )
    end

    test "does not copy a matrix that is an argument" do
      program = text([counting({2, 3, 4}), counting({4, 5})], &HLO.dot/2)
      refute Executable.optimized_hlo(Executable.compile(target(), program)) =~ "transpose"
    end

    test "of matrices or vectors stays" do
      refute fires?(:flat_products, [counting({2, 3}), counting({3})], &HLO.dot/2)
      refute fires?(:flat_products, [counting({2, 3})], &HLO.dot(&1, &1, contract: {[1], [1]}))
    end
  end

  describe "what moves no element" do
    test "becomes one reshape" do
      for fun <- [
            &HLO.transpose(&1, [1, 0, 2]),
            &HLO.broadcast(&1, {1, 2, 1, 3}, [1, 2, 3]),
            &HLO.slice(&1, [0..1, 0..0, 0..2]),
            &HLO.reverse(&1, [1]),
            &HLO.concatenate([&1], 0),
            &HLO.pad(&1, HLO.constant(0, {:f, 32}), List.duplicate({0, 0, 0}, 3)),
            &HLO.reshape(HLO.reshape(&1, {6}), {3, 2})
          ],
          do: assert_rewrites(:reshapes, [counting({2, 1, 3})], fun)
    end

    test "is told from what does" do
      for fun <- [
            &HLO.transpose(&1, [2, 1, 0]),
            &HLO.broadcast(&1, {3, 1, 2}, [2, 1, 0]),
            &HLO.broadcast(&1, {2, 2, 3}),
            &HLO.reverse(&1, [0]),
            &HLO.pad(&1, HLO.constant(0, {:f, 32}), [{1, -1, 0}, {0, 0, 0}, {0, 0, 0}]),
            &HLO.reshape(&1, {6})
          ],
          do: refute(fires?(:reshapes, [counting({2, 1, 3})], fun))
    end
  end
end
