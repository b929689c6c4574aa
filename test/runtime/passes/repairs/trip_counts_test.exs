defmodule EXLA.Passes.TripCountsTest do
  use EXLA.PassCase

  @inputs [{{:s, 32}, {}, [0]}]

  defp steps(zero, first, comparison, limit, by, type \\ {:s, 32}) do
    continue? = &HLO.compare(hd(&1), comparison, HLO.constant(limit, type))
    step = fn [counter, steps] -> [HLO.add(counter, by), HLO.add(steps, 1)] end
    List.last(HLO.while([HLO.constant(first, type), zero], continue?, step))
  end

  test "a loop takes each step that its condition asks for, whatever its counter goes up by" do
    for type <- [s: 32, u: 8], by <- 1..3 do
      loops =
        for first <- 0..3, limit <- 0..5, comparison <- [:lt, :le], do: {first, comparison, limit}

      fun =
        &for(
          {first, comparison, limit} <- loops,
          do: steps(&1, first, comparison, limit, by, type)
        )

      expected =
        for {first, comparison, limit} <- loops,
            do: Range.size(first..if(comparison == :lt, do: limit - 1, else: limit)//by)

      assert run(@inputs, fun) == expected
    end
  end

  @tag :host
  test "the plugin still miscounts" do
    assert unrepaired([:trip_counts], @inputs, &steps(&1, 0, :lt, 1, 2)) == [0]
  end

  test "it holds back for a counter that goes up by one" do
    refute fires?(:trip_counts, @inputs, &steps(&1, 0, :lt, 5, 1))
  end
end
