defmodule EXLA.Passes.UntouchedZerosTest do
  use EXLA.FusionCase

  defp write(cache, row, at),
    do: HLO.dynamic_update_slice(cache, row, [at, HLO.constant(0, {:s, 32})])

  # Two caches, of which one is first written in the loop.
  defp generate(fill, rows, type) do
    fn row ->
      at = HLO.constant(7, {:s, 32})
      empty = HLO.constant(fill, type, {rows, 256})

      [first, second, _at] =
        repeat(3, [write(empty, row, at), empty, at], fn [first, second, at] ->
          at = HLO.add(at, 100)
          [write(first, row, at), write(second, HLO.negate(row), at), at]
        end)

      for cache <- [first, second], do: row_sum(widen(cache))
    end
  end

  test "each cache gets its own zeros, and every run finds them clear" do
    for type <- [f: 32, bf: 16] do
      inputs = [fill({1, 256}, type, fn -> 1 end)]
      program = generate(0, 600, type)
      assert Enum.count(operations(inputs, program), &(&1 == "exla_zeros")) == 2
      assert_fuses("exla_zeros", inputs, program)
    end
  end

  test "a cache that is mostly written at once keeps its other zeros" do
    inputs = [fill({400, 256}, {:f, 32}, fn -> 1 end)]
    assert_fuses("exla_zeros", inputs, generate(0, 600, {:f, 32}))
  end

  test "zeros that are never written or read take no memory" do
    code = """
    import EXLA.Case
    alias EXLA.StableHLO, as: HLO
    peak = fn -> ~r/VmHWM:\\s*(\\d+)/ |> Regex.run(File.read!("/proc/self/status")) |> List.last() |> String.to_integer() end

    update = fn x, at ->
      cache = HLO.dynamic_update_slice(HLO.constant(0, {:f, 32}, {2 ** 27}), x, [at])
      [cache] = repeat(2, [cache], fn [cache] -> [HLO.dynamic_update_slice(cache, x, [HLO.add(at, 9)])] end)
      HLO.dynamic_slice(cache, [at], [3])
    end

    program = compile([f32({2}), s32({})], update, client: EXLA.Client.fetch!(:host), platform: :host)
    before = peak.()
    [[out]] = EXLA.Executable.run(program, [[buffer([1, 2], f32({2})), buffer([5], s32({}))]])
    IO.inspect({values(out), peak.() - before < 100_000})
    """

    assert {output, 0} = in_new_vm(code)
    assert output =~ "{[1.0, 2.0, 0.0], true}"
  end

  test "other fillings and small caches are left to XLA" do
    inputs = [whole({1, 256})]
    refute fires?(:untouched_zeros, inputs, generate(-0.0, 600, {:f, 32}))
    refute fires?(:untouched_zeros, inputs, generate(0, 200, {:f, 32}))
  end
end
