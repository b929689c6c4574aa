Code.require_file("../fuzz/load.exs", __DIR__)

defmodule EXLA.FuzzTest do
  use ExUnit.Case, async: true

  alias EXLA.Fuzz
  alias EXLA.Fuzz.{Child, Draw, Inventory, Ops, Program, Repeat, Tensor}
  alias EXLA.Fuzz.Program.Var

  @moduletag :host

  test "whole programs give what their operations give one by one" do
    %{tally: tally, findings: findings} = Fuzz.run(Ops, 1..60)
    assert findings == [], Enum.map_join(findings, &Fuzz.format/1)
    assert tally.same > 50 and tally.direct > 200
  end

  # After a change to what is drawn, bin/fuzz-programs --no-nx --disable repairs gives new seeds.
  for {kind, theme, seed} <- [{:difference, :arithmetic, 23}, {:abort, :narrow_types, 26}] do
    test "without the repairs, it finds and shrinks an instance of #{kind}" do
      {seed, themes} = {unquote(seed), [unquote(theme)]}
      unrepaired = Fuzz.run(Ops, [seed], themes: themes, config: [disabled_passes: [:repairs]])
      assert [%{kind: unquote(kind), program: shrunk}] = unrepaired.findings

      assert length(Program.all_steps(shrunk)) <
               length(Program.all_steps(Draw.program(Ops, seed, themes)))

      assert %{tally: %{same: 1}, findings: []} = Fuzz.run(Ops, [seed], themes: themes)
    end
  end

  test "a run tells what it has reached, and packs weights" do
    %{tally: tally, findings: []} = Fuzz.run(Ops, 1..20, themes: [:weights])

    reached = [
      pass: :products,
      kernel: "exla_product",
      weights: "bf16",
      weights: "int8",
      weights: "int4"
    ]

    assert [{:weights, "packed"} | reached] -- Map.keys(tally) == []
    refute is_map_key(tally, {:kernel, "exla_sort"})
  end

  test "padded layers, masks and caches agree with their operations" do
    %{tally: tally, findings: []} = Fuzz.run(Ops, 1..160, themes: [:serving])

    for pass <- [:attention, :grouped_heads, :untouched_zeros, :sibling_products, :folded_rows],
        do: assert(is_map_key(tally, {:pass, pass}))

    assert is_map_key(tally, {:kernel, "exla_quantized_product"})
  end

  test "a repeated run is compared too, if it gives another result" do
    x = Tensor.new([1.0], %{type: {:f, 32}, shape: {}})

    run = fn
      [%EXLA.BinaryBuffer{}] -> [EXLA.Case.place([2.0], Tensor.typespec(x))]
      [%EXLA.DeviceBuffer{} = placed] -> [placed]
    end

    assert [{1, [%{values: [2.0]}]}, {2, [^x]}] = Repeat.runs([x], run)
  end

  test "the passes of other platforms are not among those to reach" do
    {inventory, child} = Child.call(%Child{config: [], timeout: 60_000}, {Inventory, :all}, [])
    Child.stop(child)

    assert [pass: :sub_byte, pass: :products, kernel: "exla_sort"] -- inventory.host == []
    assert {:pass, :full_precision} in inventory.elsewhere
    refute {:pass, :full_precision} in inventory.host
  end

  test "without the pass for long sums, it finds one that drifts" do
    seeds = [36]
    drifting = Fuzz.run(Ops, seeds, themes: [:long], config: [disabled_passes: [:long_sums]])
    assert [%{kind: :rounding}] = drifting.findings
    assert %{tally: %{same: 1}, findings: []} = Fuzz.run(Ops, seeds, themes: [:long])
  end

  test "a seed stands for one program, of 2 to 30 operations" do
    programs = for seed <- 1..200, do: Draw.program(Ops, seed)
    assert programs == for(seed <- 1..200, do: Draw.program(Ops, seed))
    assert Enum.uniq(programs) == programs
    assert Enum.all?(programs, &(length(Program.operations(&1)) in 2..30))
  end

  describe "the reference" do
    test "allows no tolerance while every step is exact" do
      assert %{values: [1.0, 2.0], radii: [0, 0]} =
               reference([41.0, 82.0], divide: 41.0, floor: nil)
    end

    test "bounds a rounded step, and carries the bound through a cancellation" do
      assert %{values: [value], radii: [radius]} = reference([0.1], add: 1000.0, subtract: 1000.0)
      assert abs(value - 0.1) > 1.0e-5 and abs(value - 0.1) < radius and radius < 1.0e-3
    end

    test "allows either side of a jump only where rounding decides it" do
      assert %{radii: [1.0, 0]} = reference([1.0, 1.25], divide: 3.0, multiply: 3.0, floor: nil)
    end

    test "tells the zeros apart, and NaN from the rest" do
      expected = reference([-1.0, :infinity], multiply: 0.0)
      assert Tensor.misses(expected, Tensor.new([-0.0, :nan], expected)) == []
      assert Tensor.misses(expected, Tensor.new([0.0, 0.0], expected)) == [0, 1]
    end
  end

  describe "the bound of a product on the host" do
    test "is 1e-5 for a long sum of equal terms" do
      tenths = List.duplicate(0.1, 37_000)
      assert %{values: [sum], radii: [radius]} = product(tenths, List.duplicate(1.0, 37_000), [])
      assert sum == 3700.0
      assert_in_delta radius / sum, 1.0e-5, 1.0e-6
    end

    test "holds weights that are narrowed to 8 bits, but not data" do
      options = [thresholds: :lowered, weights: :int8]
      outlier = [1000.0 | List.duplicate(1.0, 63)]
      mask = [0.0 | List.duplicate(1.0, 63)]

      # Beside the outlier, each 1 becomes 0.
      assert admits?(product(mask, outlier, options), 0.0)
      refute admits?(product(outlier, mask, options), 0.0)
      refute admits?(product(mask, outlier, weights: :int8), 0.0)
    end

    test "holds weights that are rounded to bf16, but not data" do
      options = [thresholds: :lowered, weights: :bf16]
      assert admits?(product([1.0, 1.0], [257.0, 1.0], options), 257.0)
      refute admits?(product([257.0, 1.0], [1.0, 1.0], options), 257.0)
    end
  end

  defp admits?(expected, value), do: Tensor.misses(expected, Tensor.new([value], expected)) == []

  defp product(data, weights, options) do
    x = %Var{id: 0, type: {:f, 32}, shape: {length(data)}}
    y = %{x | id: 1}
    result = %{x | id: 2, shape: {}}
    tensor = &Tensor.new(Enum.map(&1, fn value -> Fuzz.Number.nearest(value, x.type) end), x)

    steps = [
      {[x], :argument, [tensor.(data)]},
      {[y], :argument, [tensor.(weights)]},
      {[result], :dot, [x, [0], [], y, [0], []]}
    ]

    hd(Ops.one_by_one(%Program{steps: steps, results: [result], options: options}, :quick))
  end

  # Applies each operation in turn, with a constant as its second operand.
  defp reference(values, operations) do
    x = %Var{id: 0, type: {:f, 32}, shape: {length(values)}}
    rounded = Enum.map(values, &Fuzz.Number.nearest(&1, x.type))

    {steps, last} =
      Enum.flat_map_reduce(operations, x, fn {op, number}, x ->
        {constant, y} = {%{x | id: x.id + 1, shape: {}}, %{x | id: x.id + 2}}
        operand = {[constant], :constant, [Tensor.filled(number || 0, constant)]}
        {[operand, {[y], op, if(number, do: [x, constant], else: [x])}], y}
      end)

    steps = [{[x], :argument, [Tensor.new(rounded, x)]} | steps]
    hd(Ops.one_by_one(%Program{steps: steps, results: [last]}, :quick))
  end

  test "a child that ends or hangs is a finding, and the next call has a new one" do
    child = %Child{config: [], timeout: 60_000}
    assert {{:finding, :abort, _, _}, child} = Child.call(child, {:erlang, :halt}, [3])
    {pid, child} = Child.call(child, {System, :pid}, [])

    assert {{:finding, :hang, _, _}, child} =
             Child.call(%{child | timeout: 50}, {Process, :sleep}, [:infinity])

    EXLA.Case.eventually(fn -> refute File.exists?("/proc/#{pid}/fd/0") end)
    Child.stop(child)
  end
end
