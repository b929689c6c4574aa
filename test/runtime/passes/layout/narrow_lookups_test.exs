defmodule EXLA.Passes.NarrowLookupsTest do
  use EXLA.PassCase

  @moduletag :cpu

  defp table(rows, type),
    do: {type, {rows, 64}, for(n <- 1..(rows * 64), do: rem(n, 251) - 125)}

  @indices {{:s, 32}, {3}, [1023, -1, 7]}

  defp look_up(table, indices) do
    repeat(3, [HLO.take(table, indices, 0), indices], fn [_rows, indices] ->
      [HLO.take(table, indices, 0), HLO.add(indices, 5)]
    end)
  end

  test "the rows of a large bf16 table are looked up with no copy of it, in a loop too" do
    inputs = [table(1024, {:bf, 16}), @indices]
    assert_rewrites(:narrow_lookups, inputs, &look_up/2)

    [ours, plain] =
      for passes <- [[], [:narrow_lookups]] do
        executable =
          Executable.compile(target(), text(inputs, &look_up/2, disabled_passes: passes))

        Executable.memory_analysis(executable).temporaries
      end

    assert ours < 4096 and plain >= 4 * 1024 * 64
  end

  test "other tables are left alone" do
    refute fires?(:narrow_lookups, [table(1024, {:f, 32}), @indices], &look_up/2)
    refute fires?(:narrow_lookups, [table(8, {:bf, 16}), @indices], &look_up/2)

    refute fires?(:narrow_lookups, [table(1024, {:bf, 16}), @indices], &look_up/2,
             platform: :cuda
           )
  end
end
