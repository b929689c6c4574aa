defmodule EXLA.Passes.EmptyProductsTest do
  use EXLA.PassCase

  import ExUnit.CaptureLog

  @batched [batch: {[0], [0]}, contract: {[2], [1]}]

  # Powers of two on the diagonal keep every step exact.
  defp systems(count, size) do
    entry = fn n, row, column ->
      if row == column, do: 2, else: rem(n + 2 * row + column, 3) - 1
    end

    floats(
      {count, size, size},
      for(n <- 1..count, row <- 1..size, column <- 1..size, do: entry.(n, row, column))
    )
  end

  test "a sum of no products is zero" do
    for type <- [f: 32, s: 32], {rows, columns} <- [{1, 1}, {1, 3}, {3, 1}] do
      zeros = &List.duplicate(0, &1 * rows * columns)
      assert run([{type, {rows, 0}, []}, {type, {0, columns}, []}], &HLO.dot/2) == zeros.(1)

      assert run(
               [{type, {2, rows, 0}, []}, {type, {2, 0, columns}, []}],
               &HLO.dot(&1, &2, @batched)
             ) ==
               zeros.(2)
    end
  end

  test "many small triangular systems are solved as a few are" do
    for left? <- [true, false],
        lower? <- [true, false],
        transform <- [:no_transpose, :transpose],
        {unit?, columns} <- [{false, 1}, {true, 2}] do
      opts = [left_side: left?, lower: lower?, transform: transform, unit_diagonal: unit?]
      inputs = [systems(10, 3), counting(if(left?, do: {10, 3, columns}, else: {10, columns, 3}))]
      half = &HLO.slice(&1, [&2 | for(size <- tl(HLO.Value.dims(&1)), do: 0..(size - 1))])

      halves =
        &for(
          some <- [0..4, 5..9],
          do: HLO.triangular_solve(half.(&1, some), half.(&2, some), opts)
        )

      refute fires?(:empty_products, inputs, halves)
      assert run(inputs, &HLO.triangular_solve(&1, &2, opts)) == run(inputs, halves)
    end
  end

  @tag :cpu
  test "so are those of the largest size that is at fault, and of the next" do
    for size <- [31, 32] do
      diagonal =
        for _ <- 1..9, row <- 1..size, column <- 1..size, do: if(row == column, do: 2, else: 0)

      {_type, _shape, numbers} = b = counting({9, size, 1})
      inputs = [floats({9, size, size}, diagonal), b]
      assert fires?(:empty_products, inputs, &HLO.triangular_solve/2) == (size == 31)
      assert run(inputs, &HLO.triangular_solve/2) == Enum.map(numbers, &(&1 / 2))
    end
  end

  @tag :cpu
  test "the plugin still dies of both, so a text without the pass gets its simplifier" do
    for {inputs, fun} <- [
          {[systems(9, 2), counting({9, 2, 1})], &HLO.triangular_solve/2},
          {[floats({1, 0}, []), floats({0, 3}, [])], &HLO.dot/2}
        ] do
      {numbers, log} = with_log(fn -> run(inputs, fun, disabled_passes: [:empty_products]) end)
      assert numbers == run(inputs, fun)
      assert log =~ "the compiler crashed without it"
    end
  end
end
