defmodule EXLA.Passes.Layout.SiblingProductsTest do
  use EXLA.FusionCase

  @kernel "exla_product"

  defp calls(inputs, fun, opts \\ []),
    do: Enum.count(operations(inputs, fun, opts), &(&1 == @kernel))

  defp three(x, q, k, v, bias),
    do: [HLO.dot(x, q), HLO.add(HLO.dot(x, k), bias), HLO.maximum(HLO.dot(x, v), 0)]

  defp gated(x, gate, up), do: HLO.multiply(HLO.maximum(HLO.dot(x, gate), 0), HLO.dot(x, up))

  test "products of one matrix are one call, whatever their widths" do
    for rows <- [1, 2, 8, 70] do
      inputs = Enum.map([{rows, 300}, {300, 450}, {300, 17}, {300, 130}, {17}], &whole/1)
      assert calls(inputs, &three/5) == 1
      assert_fuses(@kernel, inputs, &three/5)
    end
  end

  test "a product reads the result of the one before, in each form of weights" do
    for rows <- [1, 8, 70],
        {form, within} <- [exact: 0, bf16: 0, int8: 0.03, int4: 0.3] do
      inputs = Enum.map([{rows, 96}, {96, 700}, {96, 700}], &whole/1)
      opts = [target: %{EXLA.Target.new(:host) | weights: form}]
      assert calls(inputs, &gated/3, opts) == 1
      assert_fuses(@kernel, inputs, &gated/3, [within: within] ++ opts)
    end
  end

  test "each keeps its own way of storing and packing its weights" do
    both = &[HLO.dot(&1, &2), HLO.dot(&1, &3, contract: {[1], [1]})]

    for rows <- [1, 8] do
      inputs = [whole({rows, 260}), whole({260, 260}), noise({270, 260})]
      assert calls(inputs, both) == 1
      assert_fuses(@kernel, inputs, both, within: 1.0e-6)
    end
  end

  test "equal rows are computed once for all, and unfolded where a result leaves" do
    {type, _shape, row} = whole({1, 96})
    {_type, _shape, other} = whole({1, 96})
    x = {type, {20, 96}, Enum.flat_map(1..20, &if(rem(&1, 7) == 0, do: other, else: row))}
    inputs = [x | Enum.map([{96, 600}, {96, 600}, {96, 40}, {600, 200}], &whole/1)]

    block = fn x, gate, up, side, down ->
      [HLO.dot(gated(x, gate, up), down), HLO.dot(x, side)]
    end

    assert calls(inputs, block) == 2
    assert text(inputs, block, []) =~ "folding = array<i64: 0, 1, 3>"
    assert_fuses(@kernel, inputs, block)
  end

  test "the gates of a recurrent cell are two calls, though each adds a product of its input to one of its state" do
    inputs = Enum.map([{4, 80}, {4, 96}, {80, 96}, {96, 96}, {80, 96}, {96, 96}], &whole/1)

    cell = fn x, state, w, u, other_w, other_u ->
      for {w, u} <- [{w, u}, {other_w, other_u}], do: HLO.add(HLO.dot(x, w), HLO.dot(state, u))
    end

    assert calls(inputs, cell) == 2
    assert_fuses(@kernel, inputs, cell)
  end

  test "a product stays apart if it waits for what is made of the first, or has other weights' type" do
    inputs = Enum.map([{4, 96}, {96, 96}, {96, 96}], &whole/1)
    waiting = &HLO.add(HLO.reverse(HLO.dot(&1, &2), [0]), HLO.dot(&1, &3))
    assert calls(inputs, waiting) == 2
    assert_fuses(@kernel, inputs, waiting)

    mixed = List.replace_at(inputs, 2, whole({96, 96}, {:bf, 16}))
    assert calls(mixed, &[HLO.dot(&1, &2), HLO.dot(&1, widen(&3))]) == 2
  end

  test "a description that does not fit the operands is refused" do
    inputs = Enum.map([{4, 96}, {96, 96}, {96, 96}], &whole/1)
    program = text(inputs, &gated/3, [])
    described = "layers = array<i64: 96, 2, 0, -1, 96, 12, 0, 0>"
    assert program =~ described

    for {numbers, message} <- [
          {"96, 900, 0, -1", "do not describe a layer"},
          {"96, 2, 0", "do not describe a layer"},
          {"96, 2, 0, -1", "expected fewer operands or results"},
          {"96, 2, 0, 0, 96, 12, 0, 0", "do not go together"},
          {"96, 2, 0, -1, 96, 12, 0, 1", "do not go together"}
        ] do
      wrong = String.replace(program, described, "layers = array<i64: #{numbers}>")
      assert_raise RuntimeError, ~r/#{message}/, fn -> run_text(wrong, inputs, []) end
    end
  end
end
