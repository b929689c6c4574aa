defmodule EXLA.DoctestTest do
  # The examples that are not tested beside their module. They name the client `:host`.
  use EXLA.Case, async: true

  @moduletag :host

  doctest EXLA.BinaryBuffer
  doctest EXLA.Lists
  doctest EXLA.StableHLO.Collectives
  doctest EXLA.StableHLO.Constants
  doctest EXLA.StableHLO.Control
  doctest EXLA.StableHLO.Elementwise
  doctest EXLA.StableHLO.Indexing
  doctest EXLA.StableHLO.Linear
  doctest EXLA.StableHLO.Reduction
  doctest EXLA.StableHLO.Shaping
  doctest EXLA.StableHLO.Value

  test "lists that are no array are refused, and what is not finite comes back by name" do
    for input <- [[[1], [2, 3]], [[1, 2], 3, 4], [:a], 2 ** 31, "text"],
        do:
          assert_raise(ArgumentError, ~r/equal lengths/, fn -> EXLA.Lists.run([input], & &1) end)

    assert EXLA.Lists.run([[1.0, 0.0, -1.0]], &HLO.divide(&1, 0)) == [
             :infinity,
             :nan,
             :neg_infinity
           ]

    assert EXLA.Lists.run([[[], []]], & &1) == [[], []]
  end
end
