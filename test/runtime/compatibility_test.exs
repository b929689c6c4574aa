Code.require_file("../fixtures/kernel_dumps/data.exs", __DIR__)

defmodule EXLA.CompatibilityTest do
  # The v1 fixtures were written by version 0.13.1, whose machine code scrambles the gather.
  use EXLA.Case, async: true

  import ExUnit.CaptureLog

  alias EXLA.Executable.{CacheFile, Dump}
  alias EXLA.Test.KernelDumps

  @right [31, 11, 21, 61, 41, 51]

  defp load(name) do
    dump = :erlang.binary_to_term(File.read!("test/fixtures/#{name}.v1.dump"))
    Executable.load(target(), dump)
  end

  defp result(executable, inputs \\ [], opts \\ []) do
    [[output]] = Executable.run(executable, [inputs], opts)
    values(output)
  end

  test "a dump is compiled again from its source, with the repairs" do
    assert result(load("constant_gather")) == @right
  end

  @tag :host_io
  test "a dump keeps its options and its callbacks" do
    executable = load("callback")
    assert executable.xla_options == [{"xla_disable_hlo_passes", "algsimp"}]
    input = buffer([1, 2, 3, 4], f32({2, 2}))
    assert result(executable, [input], callbacks: [call: & &1]) == [2.0, 4.0, 6.0, 8.0]
  end

  @tag :tmp_dir
  test "a cache file gets repaired machine code, once and without a warning", %{tmp_dir: dir} do
    {path, old} = {Path.join(dir, "cache"), File.read!("test/fixtures/constant_gather.v1.cache")}
    source = File.read!("test/fixtures/constant_gather.mlir")
    open = fn -> assert result(CacheFile.compile(path, target(), source, [], false)) == @right end
    File.write!(path, old)

    refute capture_log(open) =~ path
    assert File.read!(path) != old
    stamp = CacheFile.stamp(path)
    open.()
    assert CacheFile.stamp(path) == stamp
  end

  # test/fixtures/kernel_dumps/record.exs wrote each file in a build of the commit that it is named
  # after. It holds that commit's dumps of programs.exs, and the results that they gave there.
  @first ~w(matmul matvec sort argsort top_k scan softmax svd lu cholesky solve)
  @later ~w(product convolution attention rows reduce position pool transpose update depthwise
            depthwise_gradient kernel_gradient overlap_add unless_stopped)
  @by_type for name <- ~w(qr eigh),
               type <- ~w(f16 bf16 f32 f64 c64 c128),
               do: "#{name}_cpu_custom_call_#{type}"

  for {commit, kernels} <- [{"0e4b11e", @first}, {"5d49d70", @first ++ @later}] do
    describe "the dumps of #{commit}" do
      @describetag :host
      @describetag commit: commit

      test "call every kernel that it had", %{commit: commit} do
        expected = @by_type ++ Enum.map(unquote(kernels), &"exla_#{&1}")

        assert Enum.sort(Enum.uniq(captured(commit, ~r/call_target_name"? = "(\w+)"/))) ==
                 Enum.sort(expected)
      end

      test "give their results", %{commit: commit} do
        for record <- records(commit), do: assert_results(record, record.dump)
      end

      test "give their results where their machine code is of no use", %{commit: commit} do
        for record <- records(commit),
            do: assert_results(record, Dump.seal(%{record.dump | identity: "another processor"}))
      end
    end
  end

  test "the dumps of 5d49d70 hold every step of a formula, and every form of weights" do
    formulas = captured("5d49d70", ~r/formula = array<i64: ([\d, ]+)>/)
    codes = Enum.flat_map(formulas, &(&1 |> String.split(", ") |> codes()))
    assert Enum.sort(Enum.uniq(codes)) == Enum.to_list(0..25)
    assert Enum.uniq(captured("5d49d70", ~r/weights = "(\w+)"/)) == ["bf16", "int8"]
  end

  defp codes([]), do: []

  defp codes([code | rest]) do
    code = String.to_integer(code)
    [code | codes(Enum.drop(rest, arity(code)))]
  end

  defp arity(20), do: 3
  defp arity(code) when code in 2..7 or code in 16..19, do: 2
  defp arity(_code), do: 1

  defp records(commit),
    do: :erlang.binary_to_term(File.read!("test/fixtures/kernel_dumps/#{commit}.dumps"))

  defp captured(commit, pattern) do
    for %{dump: dump} <- records(commit), [_, text] <- Regex.scan(pattern, dump.source), do: text
  end

  defp assert_results(record, dump) do
    inputs =
      for {{type, shape}, seed} <- Enum.with_index(record.inputs) do
        data = KernelDumps.Data.input(seed, type, shape)
        BinaryBuffer.from_binary(data, Typespec.tensor(type, shape))
      end

    executable = Executable.load(target(), dump)
    placed = Enum.map(inputs, &DeviceBuffer.place_on_device(&1.data, &1.typespec, target(), 0))

    # Weights on the device are packed in a later run.
    for inputs <- [inputs, placed, placed, placed] do
      [outputs] = Executable.run(executable, [inputs])

      assert Enum.map(outputs, & &1.typespec) ==
               for({type, shape, _data} <- record.results, do: Typespec.tensor(type, shape))

      for {{output, {type, _shape, stored}}, index} <-
            Enum.with_index(Enum.zip(outputs, record.results)) do
        found = KernelDumps.Data.sample(DeviceBuffer.read(output), type)
        misses = Enum.take(misses(found, stored, type), 3)
        assert misses == [], "result #{index} of #{record.name} has #{inspect(misses)}"
      end
    end
  end

  defp misses(found, stored, {:c, bits}), do: misses(found, stored, {:f, div(bits, 2)})

  defp misses(found, stored, type) do
    stored = Data.decode(stored, type)
    sizes = for x <- stored, is_number(x), do: abs(x)
    typical = Enum.sum(sizes) / length(stored)

    for {x, y} <- Enum.zip(Data.decode(found, type), stored),
        x != y,
        not (is_float(x) and is_float(y) and abs(x - y) <= rounding(type) * (abs(y) + typical)),
        do: [found: x, stored: y]
  end

  # A unit in the last place of a narrow type, and 16 of a type that sums are taken in.
  defp rounding({:f, 64}), do: 2 ** -48
  defp rounding({:f, 32}), do: 2 ** -19
  defp rounding({:f, 16}), do: 2 ** -10
  defp rounding({:bf, 16}), do: 2 ** -7
  defp rounding(_only_moved), do: 0
end
