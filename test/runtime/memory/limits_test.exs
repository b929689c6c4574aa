defmodule EXLA.LimitsTest do
  use EXLA.Case, async: true

  @mib 1024 * 1024

  # Its one temporary is the outer product.
  defp with_temporary(client, side) do
    compile(
      [f32({side, 2})],
      fn x -> x |> HLO.dot(x, contract: {[1], [1]}) |> HLO.dot(x) end,
      client: client
    )
  end

  test "the memory limit holds however many processes allocate at once" do
    size = 4 * @mib
    client = private_client(memory_limit: size + @mib)
    data = :binary.copy(<<1>>, size)
    source = place_bytes(data, private_client())
    fill = compile([], fn -> HLO.iota(u8({size}), 0) end, client: client)
    in_place = compile([u8({size})], &HLO.add(&1, 1), client: client, donate: [{0, 0}])
    run = &hd(hd(Executable.run(&1, [&2])))

    ways = [
      fn -> place_bytes(data, client) end,
      fn -> DeviceBuffer.copy_to_device(source, client, 0) end,
      fn -> run.(fill, []) end,
      fn -> run.(in_place, [place_bytes(data, client)]) end,
      fn -> run.(in_place, [BinaryBuffer.from_binary(data, u8({size}))]) end
    ]

    attempt = fn allocate ->
      try do
        DeviceBuffer.deallocate(allocate.())
      rescue
        error in RuntimeError -> assert(error.message =~ ":memory_limit") && :refused
      end
    end

    outcomes =
      for(_ <- 1..16, way <- ways, do: way)
      |> Task.async_stream(attempt, max_concurrency: 16, timeout: :infinity)
      |> Enum.map(&elem(&1, 1))

    assert :ok in outcomes
    assert Client.get_memory_statistics(client).peak == size
    assert Enum.map(ways, attempt) == List.duplicate(:ok, 5)
  end

  @tag :cpu
  test "the limit covers temporaries" do
    run = fn options ->
      client = private_client(options)
      input = place(List.duplicate(1.0, 2048), f32({1024, 2}), client)
      only(Executable.run(with_temporary(client, 1024), [[input]]))
    end

    assert run.(memory_limit: 5 * @mib) == 2048.0

    assert_raise RuntimeError, ~r/out of memory: 42\d{5} bytes were asked for/, fn ->
      run.(memory_limit: @mib)
    end
  end

  test "the limit covers the copy of a binary that is an argument" do
    client = private_client(memory_limit: @mib)
    sum = compile([u8({2 * @mib})], &HLO.sum/1, client: client)
    input = BinaryBuffer.from_binary(aligned(<<0::size(16 * @mib)>>, 8), u8({2 * @mib}))
    assert_raise RuntimeError, ~r/:memory_limit/, fn -> Executable.run(sum, [[input]]) end
  end

  @tag :host
  test "the limit covers what a kernel allocates for itself" do
    square = f32({1024, 1024})

    for {typespec, fun} <- [
          {square, &HLO.custom_call("exla_cholesky", [&1], [square])},
          {f32({@mib}), &EXLA.Ops.lower(:argsort, s32({@mib}), [&1, [axis: 0, direction: :asc]])}
        ] do
      run = fn limit ->
        client = private_client(memory_limit: limit)
        input = DeviceBuffer.place_on_device(<<0::size(32 * @mib)>>, typespec, client, 0)
        Executable.run(compile([typespec], fun, client: client, platform: :host), [[input]])
      end

      assert_raise RuntimeError, ~r/^out of memory.*exla_.*:memory_limit/, fn ->
        run.(9 * @mib)
      end

      assert [[_result]] = run.(20 * @mib)
    end
  end

  @tag :cpu
  test "with no limit, what the machine cannot hold is refused before it is allocated" do
    size = 2 * EXLA.Client.Machine.memory() + 2 ** 38
    huge = compile([], fn -> HLO.iota(u8({size}), 0) end)

    assert_raise RuntimeError,
                 ~r/^out of memory: .* that the machine, or the control group/,
                 fn ->
                   Executable.run(huge, [[]])
                 end
  end

  @tag :host
  test "memory that many threads have freed goes back to the system" do
    code = """
    import EXLA.Case
    require ExUnit.Assertions
    alias EXLA.StableHLO, as: HLO
    resident = fn -> File.read!("/proc/self/statm") |> String.split() |> Enum.at(1) |> String.to_integer() |> div(256) end
    large = f32({4_000_000})
    hooked = compile([large], &HLO.add(&1, hd(HLO.callback(:same, [HLO.sum(&1)], [f32({})]))))
    input = EXLA.BinaryBuffer.from_binary(<<0::size(128_000_000)>>, large)
    run = fn _n -> EXLA.Executable.run(hooked, [[input]], callbacks: [same: & &1]) && :ok end
    before = resident.()
    1..100 |> Task.async_stream(run, max_concurrency: 16, timeout: :infinity) |> Stream.run()
    ExUnit.Assertions.assert(resident.() > before + 100)
    eventually(fn -> ExUnit.Assertions.assert(resident.() < before + 20) end)
    """

    assert in_new_vm(code) == {"", 0}
  end

  @tag :host
  test "threads of ours use every core, also where the VM binds each scheduler to one" do
    code = """
    import EXLA.Case
    EXLA.Executable.await(EXLA.Executable.run_async(compile([], fn -> EXLA.StableHLO.iota(u8({77}), 0) end), [[]]))
    cores = &hd(Regex.run(~r/Cpus_allowed:.*/, File.read!(&1 <> "/status")))

    for task <- Path.wildcard("/proc/self/task/*"),
        {:ok, name} <- [File.read(task <> "/comm")],
        name =~ ~r/^(exla_(lane|cleanup)|tf_)/,
        cores.(task) != cores.("/proc/self"),
        do: IO.write(name)
    """

    assert in_new_vm(code, erl: "+stbt db") == {"", 0}
  end

  @tag :cpu
  test "the peak of a memory analysis includes the temporaries" do
    analysis = Executable.memory_analysis(with_temporary(target(), 4096))
    assert analysis.temporaries >= 64 * @mib
    assert analysis.peak >= analysis.temporaries + analysis.arguments + analysis.outputs
  end

  @tag :host
  test "memory that was freed goes back to the system" do
    code = """
    import EXLA.Case
    require ExUnit.Assertions
    resident = fn -> File.read!("/proc/self/statm") |> String.split() |> Enum.at(1) |> String.to_integer() |> div(256) end
    typespecs = List.duplicate(f32({600_000}), 100)
    compile = &EXLA.Executable.compile(target(), EXLA.StableHLO.program(&1, &2))
    start = compile.([], fn [] -> for n <- 1..100, do: EXLA.StableHLO.constant(n, {:f, 32}, {600_000}) end)
    step = compile.(typespecs, fn all -> Enum.map(all, &EXLA.StableHLO.add(&1, 1)) end)
    before = resident.()
    steps = fn -> Enum.reduce(1..10, EXLA.Executable.run(start, [[]]), fn _, x -> EXLA.Executable.run(step, x) end) end
    busy = Task.await(Task.async(fn -> steps.() && resident.() end), :infinity)
    ExUnit.Assertions.assert(busy > before + 200)
    eventually(fn -> ExUnit.Assertions.assert(resident.() < before + 50) end)
    """

    assert in_new_vm(code) == {"", 0}
  end

  describe ":threads" do
    @describetag :host

    test "keeps every thread that computes to so many cores" do
      code = """
      import EXLA.Case
      alias EXLA.StableHLO, as: HLO
      client = private_client(threads: 1)
      x = place(List.duplicate(0.0, 512 * 512), f32({512, 512}), client)
      work = &repeat(20, [&1], fn [x] -> [HLO.tanh(HLO.dot(x, x))] end)

      programs =
        for platform <- [nil, :host], before <- [& &1, &hd(HLO.callback(:same, [&1], [x.typespec]))],
          do: compile([x.typespec], &work.(before.(&1)), client: client, platform: platform)

      run = &Task.async(fn -> EXLA.Executable.run(&1, [[x]], callbacks: [same: fn x -> x end]) end)
      {{processor, _}, start} = {:erlang.statistics(:runtime), System.monotonic_time(:millisecond)}
      Task.await_many(Enum.map(programs ++ programs, run), :infinity)
      IO.write((elem(:erlang.statistics(:runtime), 0) - processor) / (System.monotonic_time(:millisecond) - start))
      """

      # A busy machine can only lower the ratio.
      assert {ratio, 0} = in_new_vm(code, erl: "+sbwt none +sbwtdcpu none +sbwtdio none")
      assert String.to_float(ratio) <= 1.25
    end

    test "is part of what an executable is cached under" do
      [one, three, again] =
        for count <- [1, 3, 1] do
          client = private_client(threads: count)
          Executable.fingerprint(compile([u8({})], & &1, client: client))
        end

      assert one == again and one != three
    end
  end
end
