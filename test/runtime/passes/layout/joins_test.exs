defmodule EXLA.Passes.JoinsTest do
  use EXLA.PassCase

  alias EXLA.StableHLO.Kernels
  alias EXLA.{Target, Typespec}

  @moduletag :host

  defp join(axis), do: &HLO.concatenate([&1, &2, &1], axis)

  test "the kernel joins any type along any axis" do
    lowered = [target: %{Target.new(:host) | thresholds: :lowered}]

    for type <- [u: 8, bf: 16, f: 64, c: 128], axis <- 0..2, size <- [0, 5] do
      inputs = [counting({2, 3, 4}, type), counting(put_elem({2, 3, 4}, axis, size), type)]
      assert fires?(:joins, inputs, join(axis), lowered)

      assert run(inputs, join(axis), lowered) ==
               run(inputs, join(axis), disabled_passes: [:joins])
    end
  end

  test "threads take over in the middle of a part" do
    for {other, axis} <- [{{301, 3}, 1}, {{2, 223}, 0}],
        do:
          assert_rewrites(
            :joins,
            [counting({301, 223}, {:s, 64}), counting(other, {:s, 64})],
            join(axis)
          )
  end

  test "XLA keeps what is small, in short rows, computed or read only in part" do
    for {shape, fun} <- [
          {{100, 500}, join(1)},
          {{100_000, 5}, join(1)},
          {{1000, 500}, &join(1).(HLO.negate(&1), &2)},
          {{1000, 500}, &HLO.slice(join(1).(&1, &2), [0..1, 0..600])}
        ],
        do: refute(fires?(:joins, [floats(shape, []), floats(shape, [])], fun))
  end

  test "a call that does not fit is an error" do
    for {type, shape} <- [
          {{:f, 32}, {2, 7}},
          {{:f, 32}, {3, 6}},
          {{:s, 32}, {2, 6}},
          {{:f, 32}, {12}}
        ] do
      call = &Kernels.call("exla_join", [&1, &1], [Typespec.tensor(type, shape)], [])

      assert_raise RuntimeError, ~r/do not fill|no part of|expected 2 axes/, fn ->
        run([counting({2, 3})], call)
      end
    end
  end
end
