defmodule EXLA.CompilerTest do
  # Not async: it reads the log, and changes the configuration.
  use EXLA.NxCase

  import ExUnit.CaptureLog

  doctest EXLA, except: [shard_jit: 3]
  doctest EXLA, only: [shard_jit: 3], tags: [:devices]
  doctest EXLA.Profile

  # A function that no other test has compiled.
  defp fresh(n \\ System.unique_integer([:positive, :monotonic])), do: &Nx.bitwise_xor(&1, n)

  test "a function is traced again when its module is recompiled" do
    for factor <- [2, 3] do
      Code.compile_string(
        "defmodule Recompiled, do: def(scale(x), do: Nx.multiply(x, #{factor}))"
      )

      assert numbers(EXLA.jit_apply(Function.capture(Recompiled, :scale, 1), [1])) == [factor]
      :code.delete(Recompiled)
      :code.purge(Recompiled)
    end
  end

  test "compiles once for each shape, and reports it" do
    fun = fresh()

    {_, events} =
      compilations(fn -> for x <- [1, 2, Nx.iota({2})], do: EXLA.jit_apply(fun, [x]) end)

    assert [%{key: ^fun, eval_time: eval, compile_time: compile, total_time: total}, _] = events
    assert total == eval + compile

    assert {_, [_, _]} =
             compilations(fn -> for _ <- 1..2, do: EXLA.jit_apply(fun, [1], cache: false) end)
  end

  test "processes that ask at once share one compilation" do
    compiled = EXLA.jit(fresh())

    assert {_, [_one]} =
             compilations(fn ->
               1..8 |> Task.async_stream(compiled, max_concurrency: 8) |> Stream.run()
             end)
  end

  test "compile/3 takes templates" do
    add = EXLA.compile(&Nx.add/2, [Nx.template({2}, :s32), Nx.template({}, :f32)])
    assert Nx.to_list(add.(device([1, 2]), 0.5)) == [1.5, 2.5]
  end

  test "an input that is not used is not touched" do
    gone = tap(device([1]), &Nx.backend_deallocate/1)
    second = fn _unused, x -> Nx.negate(x) end
    assert Nx.to_number(EXLA.jit_apply(second, [gone, 3])) == -3

    assert %{used_inputs: used, mlir_module: text, output_container: output} =
             EXLA.to_mlir_module(second, [gone, 3])

    assert {used, output} == {MapSet.new([1]), Nx.template({}, :s32)}
    assert text =~ "func.func public @main"
  end

  test "another compiler can ask for the module" do
    %{used_inputs: used} =
      EXLA.Defn.Tracer.with_trace(fn _, y -> y end, [1, 2], [], fn _key, vars, fun, _opts ->
        EXLA.to_mlir_module(fun, vars, within_defn_compiler: true)
      end)

    assert used == MapSet.new([1])
  end

  test "a deallocated input raises, and the next call works" do
    negate = EXLA.jit(&Nx.negate/1)
    gone = tap(device([1]), &Nx.backend_deallocate/1)
    assert_raise RuntimeError, ~r/called on deleted or donated buffer/, fn -> negate.(gone) end
    assert Nx.to_list(negate.(device([1]))) == [-1]
  end

  @tag :devices
  test "an input moves to the device only if its client allows it" do
    negate = EXLA.jit(&Nx.negate/1, client: :two_devices, device_id: 1)
    assert location(negate.(device([1]))) == {:two_devices, 1}
    fixed = EXLA.Case.configure_client(automatic_transfers: false)

    assert_raise ArgumentError, ~r/on #{fixed}:0 is needed on two_devices:1/, fn ->
      negate.(device([1], client: fixed))
    end
  end

  @tag :devices
  test "tells Nx its partitions and its backend" do
    assert Enum.map(EXLA.__partitions_options__(client: :two_devices), & &1[:device_id]) == [0, 1]

    assert Nx.Defn.to_backend(compiler: EXLA, client: :two_devices) ==
             {EXLA.Backend, client: :two_devices, device_id: 0}
  end

  test ":precision reaches products, and is checked" do
    assert EXLA.to_mlir_module(&Nx.dot(&1, &1), [Nx.iota({2})], precision: :highest).mlir_module =~
             "HIGHEST"

    assert_raise ArgumentError,
                 "expected precision configuration to be one of :default, :high, or :highest, got: :bad",
                 fn ->
                   EXLA.jit_apply(&Nx.negate/1, [1], precision: :bad)
                 end
  end

  test ":debug logs each step" do
    compiled = EXLA.jit(fresh(), debug: true)

    for status <- ~w(miss hit) do
      log = capture_log(fn -> compiled.(Nx.iota({11})) end)
      assert log =~ ~r/EXLA defn evaluation #Function<[^>]+> cache #{status} in \d+\.\dms/
      assert log =~ ~r/EXLA compilation #Function<[^>]+> cache #{status} in \d+\.\dms/
      assert log =~ ~r/EXLA device 0 lock in \d+\.\dms/
      assert log =~ ~r/EXLA execution on device 0 in \d+\.\dms/
    end
  end

  test ":check_recompilation warns of a closure that keeps changing" do
    Application.put_env(:exla, :check_recompilation, 3)
    on_exit(fn -> Application.delete_env(:exla, :check_recompilation) end)
    logs = for _ <- 1..4, do: capture_log(fn -> EXLA.jit_apply(fresh(), [Nx.iota({12})]) end)

    assert Enum.map(logs, &(&1 =~ ~r/EXLA has compiled .* 3 times with the same input shapes/)) ==
             [false, false, true, false]

    assert Enum.at(logs, 2) =~ "Pass changing tensors as explicit function arguments"
  end

  describe "cache: path" do
    @describetag :tmp_dir

    defp cached(fun, path),
      do:
        with_log(fn ->
          Nx.to_list(EXLA.jit_apply(fun, [Nx.tensor([4, 9])], cache: path, debug: true))
        end)

    test "is keyed on the program", %{tmp_dir: dir} do
      {path, increment} = {Path.join(dir, "cache"), &Nx.add(&1, 1)}
      assert {[5, 10], first} = cached(increment, path)
      assert {[5, 10], second} = cached(increment, path)
      assert {[-4, -9], third} = cached(&Nx.negate/1, path)
      assert first =~ "EXLA disk cache not found" and second =~ "EXLA disk cache found"
      assert third =~ "EXLA disk cache does not match configuration"
    end

    test "survives an empty, a cut-off and a text file", %{tmp_dir: dir} do
      path = Path.join(dir, "cache")
      cached(&Nx.negate/1, path)

      for contents <- ["", binary_part(File.read!(path), 0, 500), "some text"] do
        File.write!(path, contents)
        assert {[-4, -9], log} = cached(&Nx.negate/1, path)
        assert log =~ "[warning] EXLA disk cache does not match configuration"
      end
    end

    test "serves the next VM", %{tmp_dir: dir} do
      path = Path.join(dir, "cache")
      cached(&Nx.negate/1, path)

      code =
        "IO.inspect(Nx.to_list(EXLA.jit_apply(&Nx.negate/1, [Nx.tensor([4, 9])], cache: #{inspect(path)}))); Logger.flush()"

      assert EXLA.Case.in_new_vm(code) == {"[-4, -9]\n", 0}
    end
  end

  if function_exported?(Code.ensure_loaded!(Nx), :donatable, 1) do
    test "a donated input is consumed, and the result is not donatable" do
      x = device([1, 2])
      result = EXLA.jit_apply(fn a, b -> Nx.add(a, b) end, [3, Nx.donatable(x)])
      assert {Nx.to_list(result), Nx.donatable?(result)} == {[4, 5], false}
      assert inspect(x) =~ "Deallocated due to buffer donation"
    end

    test "a donation needs an output to go to" do
      x = device([1, 2])

      assert_raise ArgumentError, ~r/no output with matching shape/, fn ->
        EXLA.jit_apply(&Nx.sum/1, [Nx.donatable(x)])
      end

      assert Nx.to_list(x) == [1, 2]
    end
  end
end
