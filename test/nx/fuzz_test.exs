Code.require_file("../fuzz/load.exs", __DIR__)

defmodule EXLA.NxFuzzTest do
  # For a longer search, see docs/fuzzing.md.
  use ExUnit.Case, async: true

  alias EXLA.Fuzz
  alias EXLA.Fuzz.{Draw, Printer, Program, Reference, Repeat, Tensor}
  alias EXLA.Fuzz.Nx.Backends

  @moduletag :host

  test "whole programs give what their operations give, eagerly and on the binary backend" do
    %{tally: tally, findings: findings} = Fuzz.run(Fuzz.Nx, 1..120, thorough: 3)
    assert findings == [], Enum.map_join(findings, &Fuzz.format/1)
    assert tally.same > 100 and tally.direct > 500
  end

  test "a printed program computes what the program does" do
    for theme <- ~w(control reducers transforms functions long weights)a, seed <- 1..3 do
      program = Draw.for_host(Fuzz.Nx, seed, [theme])
      source = String.replace(Printer.source(program), "Finding", "Finding_#{theme}_#{seed}")
      {{results, _binding}, _unused} = Code.with_diagnostics(fn -> Code.eval_string(source) end)
      assert Enum.map(Tuple.to_list(results), &Backends.from_nx/1) === whole(program)
    end
  end

  defp whole(program) do
    {_vars, tensors} = Program.arguments(program)
    [{1, results} | _others] = Repeat.runs(tensors, Fuzz.Nx.compile(program))
    results
  end

  test "the reference leaves the sign of a rounded zero open only if its operand's is" do
    reference = %Reference{run: &Backends.eager/3, aid: &Backends.binary/3}
    x = Tensor.from_elements([{0.0, 1.0e-6}, {0.25, 1.0e-6}], %{type: {:f, 64}, shape: {2}})
    rounded = Reference.operation(:round, x, [x], reference)
    assert Tensor.misses(rounded, Tensor.new([-0.0, -0.0], x)) == [1]
  end

  test "the reference meets the elements of a window as the binary backend does" do
    x = Nx.iota({4, 5}, backend: Nx.BinaryBackend)
    opts = [padding: [{1, -1}, {0, 2}], strides: [1, 2], window_dilations: [2, 1]]
    expected = Nx.window_reduce(x, 7, {2, 3}, opts, &Nx.subtract/2)

    reference = %Reference{run: &Backends.binary/3, aid: &Backends.binary/3}
    subtract = &Reference.operation(:subtract, &1, [&1, &2], reference)

    args = [
      Backends.from_nx(x),
      Tensor.filled(7, %{type: x.type, shape: {}}),
      {2, 3},
      opts,
      subtract
    ]

    assert Reference.operation(:window_reduce, expected, args, reference) ==
             Backends.from_nx(expected)
  end
end
