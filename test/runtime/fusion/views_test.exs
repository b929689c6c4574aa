defmodule EXLA.Passes.ViewsTest do
  # Kernels read through whatever reshapes, transposes and broadcasts lead up to them.
  use EXLA.FusionCase

  import Enum, only: [random: 1]

  defp factors(1), do: []

  defp factors(n) do
    factor = random(for d <- 2..n, rem(n, d) == 0, do: d)
    [factor | factors(div(n, factor))]
  end

  # Random moves that end in `shape`, and the shape that they start from.
  defp moves(shape, 0), do: {shape, & &1}

  defp moves(shape, count) do
    dims = factors(Tuple.product(shape))
    {axes, split} = {Enum.to_list(0..(length(dims) - 1)//1), List.to_tuple(dims)}

    {before, move} =
      if length(dims) > 1 and :rand.uniform(4) == 1 do
        kept = axes -- [random(axes)]
        {Enum.map(kept, &elem(split, &1)), &HLO.broadcast(&1, split, kept)}
      else
        order = Enum.shuffle(axes)

        {for({_axis, dim} <- Enum.sort(Enum.zip(order, dims)), do: dim),
         &HLO.transpose(&1, order)}
      end

    {start, earlier} = moves(List.to_tuple(before), count - 1)
    {start, &(&1 |> earlier.() |> move.() |> HLO.reshape(shape))}
  end

  defp assert_moved(shapes, fun, within) do
    for _draw <- 1..25 do
      {starts, moves} = shapes |> Enum.map(&moves(&1, random([0, 1, 1, 2]))) |> Enum.unzip()
      inputs = Enum.map(starts, &whole/1)
      program = &apply(fun, Enum.zip_with(moves, [&1, &2, &3], fn move, x -> move.(x) end))

      assert_near(
        run(inputs, program),
        run(inputs, program, platform: nil),
        within,
        text(inputs, program)
      )
    end
  end

  test "for a product" do
    assert_moved([{6, 60}, {60, 72}, {6, 72}], &HLO.add(HLO.dot(&1, &2), &3), 0)
  end

  test "for rows" do
    assert_moved(
      [{12, 48}, {12, 48}, {12, 1}],
      &HLO.multiply(HLO.add(HLO.subtract(&1, row_sum(&1)), &2), &3),
      0
    )
  end

  test "for attention" do
    product = &HLO.dot(&1, &2, batch: {[0], [0]}, contract: {[2], [1]})
    attend = &product.(softmax(product.(&1, &2)), &3)
    assert_moved([{12, 6, 8}, {12, 8, 18}, {12, 18, 10}], attend, 1.0e-5)
  end
end
