defmodule EXLA.Passes.SubByteTest do
  use EXLA.PassCase

  @flag {{:pred, 8}, {}, [1]}

  defp twice_transposed(x, flag) do
    {kind, _bits} = type = x.typespec.type
    wide = &HLO.convert(&1, {kind, 8})
    t = x |> wide.() |> HLO.transpose() |> HLO.convert(type)
    HLO.branch(flag, fn -> [HLO.convert(HLO.add(wide.(t), wide.(t)), type)] end, fn -> [t] end)
  end

  test "packed elements pass through branches and loops" do
    for {type, two} <- [{{:s, 4}, 2}, {{:u, 4}, 2}, {{:u, 2}, 2}, {{:s, 2}, -2}] do
      x = {type, {2, 3}, [1, 0, 1, 0, 1, 1]}
      right = [two, 0, 0, two, two, two]
      assert run([x, @flag], &twice_transposed/2) == right
      assert run([x], &repeat(1, [HLO.transpose(&1)], fn [t] -> [HLO.add(t, t)] end)) == right
    end
  end

  @tag :cpu
  test "the plugin still dies of moving them, and sorts them wrongly" do
    x = {{:u, 2}, {2, 2}, [0, 1, 2, 3]}
    turn = &repeat(3, [&1], fn [y] -> [HLO.transpose(y)] end)
    assert run([x], turn) == [0, 2, 1, 3]
    assert unrepaired([:sub_byte], [x], turn) == :dies

    sort = &HLO.sort(&1, 1, fn a, b -> HLO.compare(a, :gt, b) end)
    assert run([x], sort) == [1, 0, 3, 2]
    assert unrepaired([:sub_byte], [x], sort) != [1, 0, 3, 2]
  end

  test "they still wrap around at their own width, and a float still saturates" do
    signed = {{:s, 4}, {4}, [7, -8, -1, 3]}
    assert run([signed], &HLO.compare(HLO.add(&1, 1), :lt, 0)) == [1, 1, 0, 0]
    assert run([signed], &HLO.convert(HLO.bitcast(&1, {:u, 4}), {:s, 32})) == [7, 8, 15, 3]
    assert run([signed], &HLO.shift_right_logical(&1, 1)) == [3, 4, 7, 1]
    assert run([signed], &HLO.sum/1) == [1]

    assert run(
             [floats({3}, [100, -100, 2.5])],
             &[HLO.convert(&1, {:s, 4}), HLO.convert(&1, {:u, 2})]
           ) == [7, -8, 2, 3, 0, 2]
  end

  test "a program without them is left alone" do
    refute fires?(:sub_byte, [counting({2}, {:s, 8})], &HLO.transpose/1)
  end
end
