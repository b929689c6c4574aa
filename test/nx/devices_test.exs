defmodule EXLA.NxDevicesTest do
  use EXLA.NxCase, async: true

  defp shard(fun, shape, shardings, opts \\ []) do
    opts = [client: :four_devices, input_shardings: shardings] ++ opts
    EXLA.shard_jit(fun, %Nx.Mesh{name: "mesh", shape: shape}, opts)
  end

  describe "shard_jit/3" do
    @describetag :devices

    test "takes inputs that are on a device already, their own or another" do
      triple = shard(&Nx.multiply(&1, 3), {2}, [%{0 => [0]}])

      for second <- [
            [],
            [client: :four_devices, device_id: 1],
            [client: :four_devices, device_id: 3]
          ] do
        results = triple.([[device([1, 2])], [device([10, 20], second)]])
        assert Enum.map(results, &Nx.to_list/1) == [[3, 6], [30, 60]]
        assert Enum.map(results, &location/1) == [four_devices: 0, four_devices: 1]
      end
    end

    test "multiplies matrices on a mesh, by named and negative dimensions" do
      {x, y} = {Nx.iota({64, 48}, names: [:rows, nil], type: :f32), Nx.iota({48, 64}, type: :f32)}
      {x, y} = {Nx.remainder(x, 7), Nx.remainder(y, 5)}
      halves = [0..31, 32..63]

      product =
        shard(fn x, _unused, y -> %{z: Nx.dot(x, y)} end, {2, 2}, [
          %{rows: [0]},
          %{},
          %{-1 => [1]}
        ])

      results =
        product.(for rows <- halves, columns <- halves, do: [x[rows], 1, y[[.., columns]]])

      whole = Nx.dot(x, y)

      assert Enum.map(results, &Nx.to_list(&1.z)) ==
               for(rows <- halves, columns <- halves, do: Nx.to_list(whole[[rows, columns]]))
    end

    test "gives the gradient of the whole batch, with one sharding for each container" do
      gradient = fn params, x ->
        Nx.Defn.grad(params, &Nx.mean(Nx.pow(Nx.add(Nx.dot(x, &1.w), &1.b), 2)))
      end

      {params, x} = {%{w: Nx.tensor([0.5, -1.0]), b: Nx.tensor(2.0)}, Nx.iota({8, 2}, type: :f32)}
      expected = numbers(EXLA.jit_apply(gradient, [params, x]))

      for devices <- [1, 4] do
        inputs = for rows <- Nx.to_batched(x, div(8, devices)), do: [params, rows]
        results = shard(gradient, {devices}, [%{}, %{0 => [0]}]).(inputs)
        assert Enum.map(results, &numbers/1) == List.duplicate(expected, devices)
      end
    end

    @tag :tmp_dir
    test "keeps the mesh's name in the executable and its dump, through every cache", %{
      tmp_dir: dir
    } do
      :telemetry.attach(dir, [:exla, :run], &forward/4, {self(), :run})
      on_exit(fn -> :telemetry.detach(dir) end)

      for cache <- [true, Path.join(dir, "cache")], name <- ["rows", "columns", "rows"] do
        mesh = %Nx.Mesh{name: name, shape: {2}}
        opts = [client: :four_devices, input_shardings: [%{0 => [0]}], cache: cache]
        parts = [[Nx.tensor([1])], [Nx.tensor([2])]]

        {results, _log} =
          ExUnit.CaptureLog.with_log(fn -> EXLA.shard_jit(&Nx.negate/1, mesh, opts).(parts) end)

        assert Enum.flat_map(results, &numbers/1) == [-1, -2]

        assert_received {:run, %{executable: %{mesh: ^mesh} = executable}}
        dump = EXLA.Executable.dump(executable)
        assert dump.source =~ "sdy.mesh @#{name} "
        assert EXLA.Executable.load(executable.client, dump).mesh == mesh
      end
    end

    test "divides a vectorised axis" do
      part = &[Nx.vectorize(Nx.tensor([&1]), :batch)]
      results = shard(&Nx.sum/1, {2}, [%{batch: [0]}]).([part.([1, 2]), part.([3, 4])])

      assert Enum.map(results, &{&1.vectorized_axes, numbers(&1)}) == [
               {[batch: 1], [3]},
               {[batch: 1], [7]}
             ]
    end

    test "names what is wrong" do
      x = Nx.iota({2, 2})
      two = [[x, x], [x, x]]

      for {fun, shape, shardings, inputs, message} <- [
            {&Nx.add/2, {2}, nil, two, "input_shardings are required for sharding"},
            {&Nx.add/2, {2}, [%{}], two, "expected 2 input sharding configuration(s), got 1"},
            {&Nx.add/2, {2, 1}, [%{0 => [2]}, %{}], two,
             "axis 2 is not valid for mesh with 2 axes"},
            {&Nx.add/2, {2}, [%{0 => [0], 1 => [0]}, %{}], two, "axis 0 was used twice"},
            {&Nx.add/2, {2}, [%{nope: [0]}, %{}], two, ":nope"},
            {&Nx.add/2, {4}, [%{}, %{}], two, "expected 4 list(s) of arguments"},
            {&Nx.add/2, {8}, [%{}, %{}], two,
             "takes 8 devices, but the client :four_devices has 4"},
            {&Nx.add/2, {2}, [%{}, %{}], [[x, x], [x, x[0]]], "to be s32[2][2], got s32[2]"},
            {&hook(Nx.add(&1, &2), fn _ -> :ok end), {2}, [%{}, %{}], two,
             "cannot have feeds, hooks"}
          ] do
        assert assert_raise(ArgumentError, fn -> shard(fun, shape, shardings).(inputs) end).message =~
                 message
      end

      assert_raise ArgumentError, ~r/provided but no device mesh was provided/, fn ->
        EXLA.jit_apply(&Nx.negate/1, [x], input_shardings: [%{}])
      end
    end

    if function_exported?(Code.ensure_loaded!(Nx), :donatable, 1) do
      test "refuses a donation" do
        assert_raise ArgumentError, ~r/not currently supported with sharded execution/, fn ->
          shard(&Nx.negate/1, {2}, [%{}]).(List.duplicate([Nx.donatable(device([1]))], 2))
        end
      end
    end

    test "has its program shown by to_mlir_module/3" do
      opts = [
        mesh: %Nx.Mesh{name: "mesh", shape: {2, 2}},
        input_shardings: [%{0 => [0], 1 => [1]}]
      ]

      %{mlir_module: text} =
        EXLA.to_mlir_module(&Nx.negate/1, List.duplicate([Nx.iota({1, 3})], 4), opts)

      assert text =~ ~s(sdy.mesh @mesh = <["axis_0"=2, "axis_1"=2]>)

      assert text =~
               ~s(tensor<2x6xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"axis_0", ?}, {"axis_1", ?}]>})
    end
  end

  @tag :devices
  test "a serving with partitions keeps four devices busy at once" do
    test = self()

    build = fn opts ->
      double = EXLA.jit(&Nx.multiply(&1, 2), opts)

      fn batch ->
        result = double.(batch)
        send(test, {:running, self(), location(result)})
        receive do: (:go -> result)
      end
    end

    serving = Nx.Serving.new(build, compiler: EXLA, client: :four_devices)
    start_supervised!({Nx.Serving, serving: serving, name: __MODULE__, partitions: true})
    request = &Nx.Serving.batched_run(__MODULE__, Nx.Batch.stack([device(&1)]))
    tasks = for n <- 1..4, do: Task.async(fn -> request.(n) end)

    workers =
      for id <- 0..3 do
        assert_receive {:running, pid, {:four_devices, ^id}}
        pid
      end

    Enum.each(workers, &send(&1, :go))
    assert Enum.flat_map(Task.await_many(tasks, :infinity), &numbers/1) == [2, 4, 6, 8]
  end

  @tag :cpu
  test "pointers carry a tensor to another device, with its names" do
    for mode <- [:local, :ipc] do
      tensor = device([[1, 2, 3]])
      assert %Nx.Pointer{kind: ^mode, data_size: 12} = pointer = Nx.to_pointer(tensor, mode: mode)
      backend = {EXLA.Backend, client: :four_devices, device_id: 2}
      shared = Nx.from_pointer(backend, pointer, :s32, {3, 1}, names: [:x, nil])
      assert {shared.names, location(shared)} == {[:x, nil], {:four_devices, 2}}
      assert numbers(Nx.add(shared, 1)) == [2, 3, 4]

      assert_raise ArgumentError, ~r/invalid pointer data_size for shape/, fn ->
        Nx.from_pointer(EXLA.Backend, pointer, :s32, {2})
      end

      assert Nx.backend_deallocate(tensor) == :ok
    end
  end
end
