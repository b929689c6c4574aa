defmodule EXLA.Passes.GroupedHeadsTest do
  use EXLA.FusionCase

  @cache {2, 40, 6, 8}

  # Each of two heads three times in a row, or else the pair three times.
  defp repeated(%{typespec: %{shape: {2, count, 2, 8}}} = keys, how) do
    {shape, axes} =
      case how do
        :each -> {{2, count, 2, 3, 8}, [0, 1, 2, 4]}
        :all -> {{2, count, 3, 2, 8}, [0, 1, 3, 4]}
      end

    keys |> HLO.broadcast(shape, axes) |> HLO.reshape({2, count, 6, 8})
  end

  defp write(cache, keys, at) do
    zero = HLO.constant(0, {:s, 32})
    HLO.dynamic_update_slice(cache, keys, [zero, at, zero, zero])
  end

  defp read(queries, cache),
    do: HLO.dot(queries, cache, batch: {[0, 1], [0, 2]}, contract: {[3], [3]})

  defp generate(start, first, later) do
    fn prompt, keys, queries ->
      cache = HLO.constant(start, {:f, 32}, @cache)
      cache = write(cache, repeated(prompt, first), HLO.constant(0, {:s, 32}))

      repeat(3, [cache, read(queries, cache), HLO.constant(5, {:s, 32})], fn [cache, scores, at] ->
        cache = write(cache, repeated(keys, later), at)
        [cache, HLO.add(scores, read(queries, cache)), HLO.add(at, 1)]
      end)
    end
  end

  defp inputs, do: Enum.map([{2, 5, 2, 8}, {2, 1, 2, 8}, {2, 6, 1, 8}], &whole/1)

  test "a cache holds each head once, before a loop and in it" do
    program = generate(0, :each, :each)
    assert_rewrites(:grouped_heads, inputs(), program)
    updated = ~r/dynamic_update_slice.*-> \(tensor<(\w+)>/
    shapes = Regex.scan(updated, text(inputs(), program), capture: :all_but_first)
    assert shapes == [["2x40x2x8xf32"], ["2x40x2x8xf32"]]
  end

  test "heads that are repeated in two ways, or a cache that is not zeros, give the same results" do
    inputs = inputs()

    for program <- [
          generate(0, :each, :all),
          generate(0, :all, :each),
          generate(-0.0, :each, :each)
        ],
        do:
          assert(run(inputs, program) === run(inputs, program, disabled_passes: [:grouped_heads]))
  end

  test "a cache that no product reads is left alone" do
    fun =
      &write(HLO.constant(0, {:f, 32}, @cache), repeated(&1, :each), HLO.constant(1, {:s, 32}))

    refute fires?(:grouped_heads, [whole({2, 5, 2, 8})], fun)
  end
end
