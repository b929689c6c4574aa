defmodule EXLA.CapturedTest do
  # Not async: the caches' settings and counts are the whole VM's, and modules are replaced.
  use EXLA.NxCase

  @moduletag :tmp_dir

  setup %{tmp_dir: dir} do
    before = Application.get_env(:exla, :disk_cache)
    Application.put_env(:exla, :disk_cache, Path.join(dir, "cache"))
    on_exit(fn -> Application.put_env(:exla, :disk_cache, before) end)
  end

  defp secret(count), do: Nx.from_binary(:rand.bytes(4 * count), :u32)

  defp stored(dir),
    do: for(path <- Path.wildcard("#{dir}/**"), File.regular?(path), do: File.read!(path))

  defp leaked?(dir, tensor) do
    start = binary_slice(Nx.to_binary(tensor), 0, 16)
    forms = [start, Base.encode16(start), Base.encode16(start, case: :lower)]
    Enum.any?(stored(dir), &String.contains?(&1, forms))
  end

  defn in_loop(x, opts) do
    {x, _i} =
      while {x, i = 0}, i < 3 do
        {if(i > 0, do: x + opts[:table], else: x), i + 1}
      end

    x
  end

  test "a closure's tensors stay off the disk, and its program is kept for others", %{
    tmp_dir: dir
  } do
    for count <- [4, 100_000] do
      x = Nx.iota({count}, type: :u32)
      misses = fn -> EXLA.Telemetry.cache_statistics().disk.misses end
      before = misses.()

      for tensor <- [secret(count), secret(count)] do
        found = EXLA.jit_apply(&Nx.bitwise_xor(Nx.add(&1, tensor), Nx.reverse(&1)), [x])

        assert Nx.to_binary(found) ==
                 Nx.to_binary(Nx.bitwise_xor(Nx.add(x, tensor), Nx.reverse(x)))

        refute leaked?(dir, tensor)
      end

      assert misses.() == before + 1
    end

    assert length(stored(dir)) == 2
  end

  test "they reach loops and branches, on any device", %{tmp_dir: dir} do
    tensor = secret(2000)
    fun = &in_loop(&1, table: tensor)

    for device_id <- 0..EXLA.Case.last_device(EXLA.Client.fetch!(:two_devices)) do
      found =
        EXLA.jit_apply(fun, [Nx.broadcast(Nx.u32(0), {2000})],
          client: :two_devices,
          device_id: device_id
        )

      assert location(found) == {:two_devices, device_id}
      assert Nx.to_binary(found) == Nx.to_binary(Nx.add(tensor, tensor))
    end

    refute leaked?(dir, tensor)
  end

  @tag :devices
  test "a program that has to hold such data is not written at all", %{tmp_dir: dir} do
    tensor = secret(4)
    scalar = Nx.u32(123_456_789)
    x = Nx.iota({4}, type: :u32)

    assert_as_evaluated(&Nx.add(&1, scalar), [x])
    reducer = fn a, b -> Nx.max(b, Nx.reduce_max(Nx.min(a, tensor))) end
    assert_as_evaluated(&Nx.reduce(&1, Nx.u32(0), reducer), [x])

    mesh = %Nx.Mesh{name: "mesh", shape: {2}}

    sharded =
      EXLA.shard_jit(&Nx.add(&1, tensor), mesh,
        client: :two_devices,
        input_shardings: [%{0 => [0]}]
      )

    assert [_, _] = sharded.([[x[0..1]], [x[2..3]]])
    assert stored(dir) == []
  end

  test "a file that :cache names holds them, and only its owner can read it", %{tmp_dir: dir} do
    tensor = secret(100)
    path = Path.join(dir, "named")
    assert_as_evaluated(&Nx.min(&1, tensor), [Nx.u32(7)], cache: path)
    assert leaked?(dir, tensor) and length(stored(dir)) == 1
    assert Bitwise.band(File.stat!(path).mode, 0o777) == 0o600
  end

  test "closures over large tensors are kept within the cache's bytes" do
    Application.put_env(:exla, :cache_bytes, 20_000_000)
    on_exit(fn -> Application.delete_env(:exla, :cache_bytes) end)
    client = EXLA.Case.stopped_on_exit(EXLA.Case.private_client())

    for _ <- 1..20 do
      tensor = secret(500_000)
      fun = &Nx.reduce_max(Nx.min(&1, tensor))
      assert Nx.to_number(EXLA.jit_apply(fun, [Nx.u32(5)], client: client.name)) == 5
      assert EXLA.cached?(fun, [Nx.u32(5)], client: client.name)
    end

    :erlang.garbage_collect()
    assert EXLA.Client.get_memory_statistics(client).allocated in 2_000_000..10_000_000
  end

  test "a function gives the new answer once a module that it calls is recompiled" do
    define = fn number ->
      ExUnit.CaptureIO.capture_io(:stderr, fn ->
        Code.compile_string("""
        defmodule EXLA.CapturedTest.Inner do
          import Nx.Defn
          defn f(x), do: x + #{number}
        end
        """)
      end)
    end

    inner = Module.concat(__MODULE__, Inner)
    bare = &Module.concat(__MODULE__, Inner).f(&1)

    for number <- [1, 100, 1] do
      define.(number)

      for fun <- [bare, &inner.f(&1), Function.capture(inner, :f, 1)],
          _again <- 1..2,
          do: assert(Nx.to_number(EXLA.jit_apply(fun, [1])) == 1 + number)

      eager = Nx.reduce(device([0]), 0, fn x, _total -> inner.f(x) end)
      assert Nx.to_number(eager) == number
    end
  end
end
