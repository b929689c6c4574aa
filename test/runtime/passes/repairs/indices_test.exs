defmodule EXLA.Passes.IndicesTest do
  # XLA works out the range of an index, and clamps it only where that seems needed.
  use EXLA.PassCase

  defp take(table, indices) do
    HLO.gather(table, HLO.reshape(indices, {EXLA.StableHLO.Value.size(indices), 1}), [1],
      offset_dims: [],
      collapsed_slice_dims: [0],
      start_index_map: [0],
      index_vector_dim: 1
    )
  end

  defp extremes({:s, bits}), do: [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1, -1, 0, 1, 2, -3]
  defp extremes({:u, bits}), do: [2 ** bits - 1, 2 ** (bits - 1), 0, 1, 2, 7, bits]

  test "an index that has wrapped around is clamped, whatever has computed it" do
    unary = for name <- ~w(abs negate sign bitwise_not)a, do: &apply(HLO, name, [&1])

    binary =
      for name <-
            ~w(add subtract multiply divide remainder bitwise_and bitwise_xor)a ++
              ~w(shift_left shift_right_logical shift_right_arithmetic)a,
          constant <- [1, 3],
          fun <- [&[&1, constant], &[constant, &1]],
          do: &apply(HLO, name, fun.(&1))

    for type <- [s: 8, s: 32, s: 64, u: 8, u: 32] do
      funs = if elem(type, 0) == :s, do: unary ++ binary, else: binary
      x = {type, {7}, extremes(type)}
      indices = run([x], &for(fun <- funs, do: fun.(&1)))
      taken = run([x, counting({3})], &for(fun <- funs, do: take(&2, fun.(&1))))
      assert taken == Enum.map(indices, &(&1 |> max(0) |> min(2))), inspect(type)
    end

    assert fires?(:lowest_integer, [counting({3}, {:s, 32})], &HLO.abs/1)
    refute fires?(:lowest_integer, [counting({3})], &HLO.abs/1)
  end
end
