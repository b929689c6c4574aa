defmodule EXLA.ConfigurationTest do
  # Not async: the configuration is the whole VM's.
  use EXLA.NxCase

  defp configure(key, value) do
    before = Application.fetch_env(:exla, key)
    Application.put_env(:exla, key, value)

    on_exit(fn ->
      case before do
        {:ok, value} -> Application.put_env(:exla, key, value)
        :error -> Application.delete_env(:exla, key)
      end
    end)
  end

  defp take_and_add do
    Nx.tensor([[10, 20, 30], [40, 50, 60]]) |> Nx.take(Nx.tensor([2, 0, 1]), axis: 1) |> Nx.add(1)
  end

  defp right?(opts),
    do: numbers(EXLA.jit_apply(&take_and_add/0, [], opts)) == [31, 11, 21, 61, 41, 51]

  # XLA's simplifier multiplies by the reciprocal, and gets 1.
  defp repaired?(opts),
    do:
      numbers(EXLA.jit_apply(&Nx.floor(Nx.divide(&1, 41)), [Nx.tensor([82.0, 82.0])], opts)) == [
        2,
        2
      ]

  @tag :cpu
  test ":disabled_passes is an option and a key, and the option wins" do
    assert {repaired?([]), repaired?(disabled_passes: [:repairs]), repaired?([])} ==
             {true, false, true}

    configure(:disabled_passes, [:repairs])
    assert {repaired?([]), repaired?(disabled_passes: [])} == {false, true}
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

    assert count.() == 0
    configure(:disabled_passes, [:xla_options])
    assert count.() == 3
  end

  test "with a pass turned off, eager operations are XLA's" do
    configure(:disabled_passes, [:accuracy])
    assert {_result, [_compilation]} = compilations(fn -> Nx.cbrt(device([[[8.0, 27.0]]])) end)
  end

  test "a bad value of an option is named, also for a function that is compiled already" do
    fun = &Nx.negate/1
    EXLA.jit_apply(fun, [1])

    for key <- ~w(weights cache lazy_transfers debug debug_nans disabled_passes)a do
      message = ~r/expected #{inspect(key)} to be .*, got: :int3/
      assert_raise ArgumentError, message, fn -> EXLA.jit_apply(fun, [1], [{key, :int3}]) end
    end

    assert_raise ArgumentError, ~r/one of \[:exact, :bf16, :int4, :int8\], got: :int3/, fn ->
      EXLA.jit_apply(fun, [1], weights: :int3)
    end
  end

  test "so is one in the configuration" do
    for key <- ~w(disabled_passes cache_size cache_bytes check_recompilation compile_timeout
                  disk_cache_size add_backend_on_inspect)a do
      configure(key, :bad)
      unique = System.unique_integer([:positive])

      assert_raise ArgumentError, ~r/expected #{inspect(key)} to be .*, got: :bad/, fn ->
        EXLA.Backend.inspect(EXLA.jit_apply(&Nx.add(&1, unique), [1]), %Inspect.Opts{})
      end

      Application.delete_env(:exla, key)
    end
  end

  test "a misspelt option is named once, also for a function that is compiled already" do
    fun = &Nx.negate/1
    EXLA.jit_apply(fun, [1])

    log = fn ->
      ExUnit.CaptureLog.capture_log(fn -> EXLA.jit_apply(fun, [1], weihgts: :int8) end)
    end

    assert log.() =~ "unknown option :weihgts of the compiler. Did you mean :weights?"
    assert log.() == ""
  end

  test "the compiler and the backend are not taken for each other" do
    assert_raise ArgumentError, ~r/As a backend, give EXLA.Backend/, fn ->
      Nx.tensor([1], backend: EXLA)
    end

    assert_raise ArgumentError, ~r/As a backend, give EXLA.Backend/, fn ->
      Nx.default_backend(EXLA)
    end

    assert_raise ArgumentError, ~r/As a compiler, give EXLA$/, fn ->
      Nx.Defn.jit_apply(&Nx.negate/1, [1], compiler: EXLA.Backend)
    end
  end
end
