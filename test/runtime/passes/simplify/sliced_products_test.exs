defmodule EXLA.Passes.SlicedProductsTest do
  use EXLA.FusionCase

  defp logits(x, weights), do: HLO.dot(x, weights, contract: {[2], [1]})
  defp last(x), do: HLO.slice(x, [0..1, 7..7, 0..63])
  defp inputs, do: [whole({2, 8, 48}), whole({64, 48})]

  test "only the rows that are kept are multiplied" do
    assert_rewrites(:sliced_products, inputs(), &last(logits(&1, &2)))
    assert text(inputs(), &last(logits(&1, &2))) =~ "2x48xf32"

    assert_rewrites(
      :sliced_products,
      inputs(),
      &HLO.slice(logits(&1, &2), [1..1, 1..7//3, 0..63])
    )
  end

  test "a bias and a rounding may come between" do
    layer = fn x, weights, bias ->
      bias |> HLO.add(logits(x, weights)) |> HLO.convert({:bf, 16}) |> last()
    end

    for bias <- [whole({64}), whole({2, 8, 64})],
        do: assert_rewrites(:sliced_products, inputs() ++ [bias], layer)
  end

  test "the rows may lie behind the axis that is summed, and a batch between them" do
    product = &HLO.dot(&1, &2, batch: {[2], [0]}, contract: {[0], [2]})
    inputs = [whole({32, 4, 3, 6}), whole({3, 16, 32})]

    assert_rewrites(
      :sliced_products,
      inputs,
      &HLO.slice(product.(&1, &2), [0..2, 1..2, 4..5, 0..15])
    )

    refute fires?(
             :sliced_products,
             inputs,
             &HLO.slice(product.(&1, &2), [1..1, 1..2, 4..5, 0..15])
           )
  end

  test "it holds back for columns, for most rows, and if the rest is needed too" do
    for kept <- [
          &HLO.slice(&1, [0..1, 7..7, 0..31]),
          &HLO.slice(&1, [0..1, 0..6, 0..63]),
          &[last(&1), &1]
        ],
        do: refute(fires?(:sliced_products, inputs(), &kept.(logits(&1, &2))))
  end

  test "a product does not move into a loop" do
    summed = fn x, weights ->
      all = logits(x, weights)

      repeat(3, [HLO.constant(0, {:f, 32}, {2, 1, 64})], fn [sum] -> [HLO.add(sum, last(all))] end)
    end

    refute fires?(:sliced_products, inputs(), summed)
  end
end
