defmodule EXLA.DevicesTest do
  use EXLA.Case, async: true

  @moduletag :devices

  doctest EXLA.StableHLO.Sharding

  defp four, do: Client.fetch!(:four_devices)

  defp replicated(rows, fun) do
    typespec = s32({length(hd(rows))})
    executable = compile([typespec], fun, client: four(), num_replicas: 4)
    inputs = Enum.with_index(rows, &[place(&1, typespec, four(), &2)])
    for [output] <- Executable.run(executable, inputs), do: values(output)
  end

  defp sharded(typespecs, shardings, mesh, fun) do
    program = HLO.program(typespecs, &apply(fun, &1), mesh: mesh, shardings: shardings)
    Executable.compile(four(), program, num_partitions: Tuple.product(mesh))
  end

  describe "collectives" do
    @rows [[1, 2, 3, 4], [10, 20, 30, 40], [100, 200, 300, 400], [5, 6, 7, 8]]

    test "all_reduce combines within each group" do
      assert replicated(@rows, &HLO.all_reduce(&1, 4)) == List.duplicate([116, 228, 340, 452], 4)

      assert replicated(
               @rows,
               &HLO.all_reduce(&1, [[0, 3], [1, 2]], fn a, b -> HLO.maximum(a, b) end)
             ) ==
               Enum.map([3, 2, 2, 3], &Enum.at(@rows, &1))
    end

    test "the others move each part to its replica" do
      assert replicated(@rows, &HLO.all_gather(&1, 4, 0)) == List.duplicate(Enum.concat(@rows), 4)
      assert replicated(@rows, &HLO.reduce_scatter(&1, 4, 0)) == [[116], [228], [340], [452]]
      assert replicated(@rows, &HLO.all_to_all(&1, 4, 0, 0)) == Enum.zip_with(@rows, & &1)
      assert replicated(@rows, fn _ -> HLO.replica_id() end) == [[0], [1], [2], [3]]

      assert replicated([[1], [2], [3], [4]], &HLO.collective_permute(&1, [{0, 1}, {3, 0}])) ==
               [[4], [1], [0], [0]]
    end

    test "groups that do not fit are errors" do
      for {fun, message} <- [
            {&HLO.all_reduce(&1, [[0, 1], [1, 2]]), ~r/hold each once/},
            {&HLO.reduce_scatter(&1, 3, 0), ~r/cannot divide axis 0 of s32\[4\] by 3/}
          ],
          do: assert_raise(ArgumentError, message, fn -> replicated(@rows, fun) end)

      # In a VM of its own, because XLA also prints this error.
      code = """
      program = EXLA.StableHLO.program([EXLA.Case.s32({})], &EXLA.StableHLO.all_reduce(hd(&1), 8))
      EXLA.Executable.compile(EXLA.Client.fetch!(:four_devices), program, num_replicas: 4)
      """

      assert {output, 1} = in_new_vm(code)
      assert output =~ ~r/RuntimeError.*should contain 4 replicas, but found 8/
    end
  end

  describe "a sharded program" do
    test "gives each partition its slice, or the whole of what is summed" do
      executable = sharded([s32({8})], [%{0 => [0]}], {4}, &[HLO.multiply(&1, 3), HLO.sum(&1)])
      inputs = for id <- 0..3, do: [buffer([id, 10 * id], s32({2}))]

      for {[part, sum], id} <- Enum.with_index(Executable.run(executable, inputs)),
          do: assert({values(part), values(sum), part.device_id} == {[3 * id, 30 * id], [66], id})
    end

    test "takes the slices that were declared, though others would suit it better" do
      shardings = [%{0 => [0]}, %{-1 => [1]}]
      executable = sharded([s32({2, 2}), s32({2, 2})], shardings, {2, 2}, &HLO.multiply/2)

      inputs =
        for row <- [[1, 2], [3, 4]],
            column <- [[10, 30], [20, 40]],
            do: [buffer(row, s32({1, 2})), buffer(column, s32({2, 1}))]

      for executable <- [executable, Executable.load(four(), Executable.dump(executable))] do
        assert Enum.map(Executable.run(executable, inputs), &values(hd(&1))) == [
                 [10],
                 [40],
                 [90],
                 [160]
               ]
      end
    end

    test "refuses shardings that do not fit" do
      for {shardings, mesh, message} <- [
            {[%{0 => [2]}], {2, 2}, "axis 2 is not valid for mesh with 2 axes"},
            {[%{0 => [0], 1 => [0]}], {2}, "axis 0 was used twice in the same input sharding"},
            {[%{0 => [0], -2 => [1]}], {2, 2}, "a dimension is given twice"},
            {[%{2 => [0]}], {2}, "expected a dimension of s32[4][6]"},
            {[%{1 => [0]}], {4}, "cannot divide the 6 of s32[4][6] into 4 parts"},
            {[%{}, %{}], {2}, "expected 1 input sharding configuration(s), got 2"},
            {[%{}], {0}, "expected a mesh to be a tuple of sizes"},
            {[%{}], nil, "no device mesh was provided"}
          ] do
        build = fn -> HLO.program([s32({4, 6})], & &1, mesh: mesh, shardings: shardings) end
        assert assert_raise(ArgumentError, build).message =~ message
      end
    end
  end

  test "concurrent runs on 1, 2 and 4 devices of two clients all finish" do
    other = stopped_on_exit(private_client(device_count: 4))

    executables =
      for client <- [four(), other], count <- [1, 2, 4] do
        twice = &(&1 |> HLO.all_reduce(count) |> HLO.all_reduce(count))
        {count, compile([s32({4096})], twice, client: client, num_replicas: count)}
      end

    run = fn {count, executable}, n ->
      inputs = List.duplicate([buffer(List.duplicate(n, 4096), s32({4096}))], count)

      for [sum] <- Executable.run(executable, inputs),
          do: assert(DeviceBuffer.read(sum, 4) == <<n * count * count::32-native>>)
    end

    tasks =
      for n <- 1..4,
          one <- executables,
          do: Task.async(fn -> for _ <- 1..20, do: run.(one, n) end)

    Task.await_many(tasks, :infinity)
  end

  test "a buffer is copied between any devices and clients" do
    places = [{four(), 3}, {four(), 1}, {Client.fetch!(:host), 0}, {four(), 2}, {target(), 0}]

    for typespec <- [f32({3}), Typespec.tensor({:s, 4}, {3})] do
      Enum.reduce(places, place([1, -2, 3], typespec), fn {client, id}, source ->
        copy = DeviceBuffer.copy_to_device(source, client, id)
        DeviceBuffer.deallocate(source)
        assert {values(copy), copy.client_name, copy.device_id} == {[1, -2, 3], client.name, id}
        copy
      end)
    end
  end
end
