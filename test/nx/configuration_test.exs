defmodule EXLA.ConfigurationTest do
  # Not async: the configuration is the whole VM's.
  use EXLA.NxCase

  defp configure(key, value) do
    Application.put_env(:exla, key, value)
    on_exit(fn -> Application.delete_env(:exla, key) end)
  end

  defp take_and_add do
    Nx.tensor([[10, 20, 30], [40, 50, 60]]) |> Nx.take(Nx.tensor([2, 0, 1]), axis: 1) |> Nx.add(1)
  end

  defp right?(opts),
    do: numbers(EXLA.jit_apply(&take_and_add/0, [], opts)) == [31, 11, 21, 61, 41, 51]

  @tag :cpu
  test ":disabled_passes is an option and a key, and the option wins" do
    assert {right?([]), right?(disabled_passes: [:xla_options]), right?([])} ==
             {true, false, true}

    configure(:disabled_passes, [:repairs])
    assert {right?([]), right?(disabled_passes: [])} == {false, true}
  end

  @tag :tmp_dir
  @tag :cpu
  test "a cache file of unrepaired code is not taken for repaired code", %{tmp_dir: dir} do
    cache = Path.join(dir, "cache")
    refute right?(cache: cache, disabled_passes: [:xla_options])
    assert right?(cache: cache)
  end

  @tag :tmp_dir
  test "a cache file of version 0.13.1 is replaced, and then serves", %{tmp_dir: dir} do
    cache = Path.join(dir, "cache")
    File.cp!("test/fixtures/take.v1.cache", cache)
    ExUnit.CaptureLog.capture_log(fn -> assert right?(cache: cache) end)
    replaced = File.read!(cache)
    assert replaced != File.read!("test/fixtures/take.v1.cache")
    assert ExUnit.CaptureLog.capture_log(fn -> assert right?(cache: cache) end) == ""
    assert File.read!(cache) == replaced
  end

  test "eager operations and functions are compiled again under another configuration" do
    configure(:direct, false)
    x = device([[1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5]])

    work = fn ->
      {Nx.as_type(x, :s16), Nx.cumulative_sum(x), EXLA.jit_apply(&Nx.negate/1, [x])}
    end

    count = fn -> length(elem(compilations(work), 1)) end
    work.()

    for {key, value} <- [float_to_integer: :saturate, disabled_passes: [:xla_options]] do
      assert count.() == 0
      configure(key, value)
      assert count.() == 3
    end
  end

  test "with a pass turned off, eager operations are XLA's" do
    configure(:disabled_passes, [:accuracy])
    assert {_result, [_compilation]} = compilations(fn -> Nx.cbrt(device([[[8.0, 27.0]]])) end)
  end

  test ":callback_errors is an option and a key, and the option wins" do
    fun = &hook(&1, fn _ -> raise ArithmeticError end)
    configure(:callback_errors, :reraise)
    assert_raise ArithmeticError, fn -> EXLA.jit_apply(fun, [1]) end
    assert_raise RuntimeError, fn -> EXLA.jit_apply(fun, [1], callback_errors: :wrap) end
  end

  test "a bad value is named, in the options and in the configuration" do
    fun = &hook(&1, fn _ -> :ok end)

    for key <- [:callback_errors, :float_to_integer, :disabled_passes] do
      message = ~r/expected #{inspect(key)} to be .*, got: :bad/
      assert_raise ArgumentError, message, fn -> EXLA.jit_apply(fun, [1], [{key, :bad}]) end
      configure(key, :bad)
      assert_raise ArgumentError, message, fn -> EXLA.jit_apply(fun, [1]) end
      Application.delete_env(:exla, key)
    end
  end
end
