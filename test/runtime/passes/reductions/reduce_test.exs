defmodule EXLA.Passes.ReduceTest do
  # What `:reduce` takes into a reduction. folds_test.exs has the reductions themselves.
  use EXLA.PassCase

  alias EXLA.Executable
  alias EXLA.StableHLO.Value

  @moduletag :host

  # Sums of these are exact in any order.
  defp whole(shape, type \\ {:f, 32}),
    do: {type, shape, for(i <- 1..Tuple.product(shape), do: rem(i * i + div(i, 7), 11))}

  defp maximum(x, axes),
    do: HLO.reduce(x, HLO.constant(:neg_infinity, Value.type(x)), axes, &HLO.maximum/2)

  defp square(x), do: HLO.multiply(x, x)
  defp pairs(x, y), do: HLO.subtract(HLO.reshape(x, Tuple.insert_at(Value.shape(x), 1, 1)), y)

  defp temporaries(inputs, fun),
    do: Executable.memory_analysis(Executable.compile(target(), text(inputs, fun))).temporaries

  defp steps(inputs, fun, opts \\ []),
    do:
      List.flatten(
        Regex.scan(~r/steps = "(.*?)"/, text(inputs, fun, opts), capture: :all_but_first)
      )

  test "the terms of a sum are not written to memory, in any type and along any axes" do
    for type <- [f: 32, f: 64, s: 32, u: 8], axes <- [[0], [1], [2], [0, 2], [0, 1, 2]] do
      inputs = [whole({33, 35, 37}, type), whole({35, 37}, type)]
      fun = &HLO.sum(square(HLO.subtract(&1, &2)), axes)
      assert_rewrites(:reduce, inputs, fun)
      assert temporaries(inputs, fun) == 0
    end
  end

  test "nor are complex ones" do
    numbers = fn {type, shape, values} ->
      {type, shape, Enum.with_index(values, &{&1, rem(&2, 5)})}
    end

    conjugate = &HLO.complex(HLO.real(&1), HLO.negate(HLO.imag(&1)))

    for type <- [c: 64, c: 128], axes <- [[0], [2], [0, 1, 2]] do
      inputs = [numbers.(whole({33, 35, 37}, type)), numbers.(whole({35, 37}, type))]
      fun = &HLO.sum(HLO.multiply(HLO.subtract(&1, &2), conjugate.(&1)), axes)
      assert_rewrites(:reduce, inputs, fun)
      assert temporaries(inputs, fun) == 0
    end
  end

  test "nor are those of all pairs of points" do
    for type <- [f: 32, f: 64], depth <- [33, 150] do
      inputs = [whole({30, depth}, type), whole({70, depth}, type)]
      fun = &HLO.sum(square(pairs(&1, &2)), [2])
      assert_rewrites(:reduce, inputs, fun)
      assert temporaries(inputs, fun) <= 70 * depth * div(elem(type, 1), 8) + 64
    end
  end

  test "not even if a function among them has no vectors" do
    inputs = [whole({30, 40}, {:f, 64}), whole({70, 40}, {:f, 64})]
    fun = &maximum(HLO.exponential(pairs(&1, &2)), [2])
    assert temporaries(inputs, fun) <= 70 * 40 * 8 + 64

    for {found, plain} <- Enum.zip(run(inputs, fun), run(inputs, fun, disabled_passes: [:reduce])),
        do: assert_in_delta(found / plain, 1, 1.0e-15)
  end

  test "operands are read through slices, reversals, transposes and indices" do
    for view <- [
          &HLO.slice(&1, [1..299//2, 3..298//1]),
          &HLO.reverse(&1, [0, 1]),
          &HLO.transpose/1,
          &HLO.add(&1, HLO.transpose(&1)),
          &HLO.multiply(&1, HLO.iota(&1.typespec, 1)),
          &HLO.convert(HLO.compare(&1, :lt, 5), {:s, 32})
        ],
        axis <- 0..1 do
      fun = &HLO.sum(view.(&1), [axis])
      assert_rewrites(:reduce, [whole({300, 300})], fun)
      assert temporaries([whole({300, 300})], fun) <= 300 * 4 + 64
    end
  end

  test "truths are reduced too" do
    for {start, combine} <- [{true, &HLO.bitwise_and/2}, {false, &HLO.bitwise_or/2}],
        bar <- [0, 9, 20] do
      fun = &HLO.reduce(HLO.compare(&1, :lt, bar), HLO.constant(start, {:pred, 8}), [1], combine)
      assert_rewrites(:reduce, [whole({1000, 33})], fun)
    end
  end

  test "what XLA computes too is repeated only if both get the same bits" do
    inputs = [whole({300, 1}, {:f, 64}), whole({1, 300}, {:f, 64})]

    with_maximum = fn terms ->
      &[HLO.compare(terms.(&1, &2), :gt, 3), maximum(terms.(&1, &2), [1])]
    end

    opts = [disabled_passes: [:elementwise_loops]]

    assert steps(inputs, with_maximum.(&HLO.multiply/2), opts) == ["multiply 0 1"]
    assert steps(inputs, with_maximum.(&HLO.add(HLO.multiply(&1, &2), &1)), opts) == [""]
  end

  test "a sum of products of two broadcasts is a product of matrices" do
    for type <- [f: 32, f: 64, s: 32] do
      inputs = [whole({2, 9, 200, 1}, type), whole({200, 12}, type)]
      assert_rewrites(:contractions, inputs, &HLO.sum(HLO.multiply(&1, &2), [2]))
      assert_rewrites(:contractions, inputs, &HLO.sum(HLO.multiply(&2, &1), [2]))
      refute fires?(:contractions, inputs, &HLO.sum(HLO.multiply(&1, &2), [2, 3]))
      refute fires?(:contractions, inputs, &HLO.sum(HLO.add(&1, &2), [2]))
    end
  end

  test "whose factors are not narrowed as weights are" do
    inputs = [whole({20, 300, 1}), whole({300, 300})]

    refute text(inputs, &HLO.sum(HLO.multiply(&1, &2), [1]),
             target: %{target().target | weights: :int8}
           ) =~ "int8"
  end

  test "a product of a vector and short rows is a sum of products" do
    inputs = [whole({5000, 12}), whole({5000})]
    fun = &HLO.dot(&2, &1)
    assert steps(inputs, fun) != []
    assert_rewrites(:products, inputs, fun)
  end

  test "rows are added into a small table as XLA adds them, and indices out of range are skipped" do
    for row <- [[8], [4, 50]], rows <- [2, 600] do
      indices = {{:s, 32}, {1500, 1}, for(i <- 1..1500, do: rem(i * i, rows + 2) - 1)}
      inputs = [whole(List.to_tuple([rows | row])), indices, whole(List.to_tuple([1500 | row]))]
      out = f32(List.to_tuple([rows | row]))

      assert_rewrites(
        :segment_sums,
        inputs,
        &EXLA.Ops.lower(:indexed_add, out, [&1, &2, &3, [axes: [0]]])
      )

      refute fires?(
               :segment_sums,
               inputs,
               &EXLA.Ops.lower(:indexed_put, out, [&1, &2, &3, [axes: [0]]])
             )
    end
  end
end
