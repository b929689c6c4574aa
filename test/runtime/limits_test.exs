defmodule EXLA.LimitsTest do
  use EXLA.Case, async: true

  import ExUnit.CaptureLog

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
  test "the limit covers temporaries only when asked to" do
    run = fn options ->
      client = private_client(options)
      input = place(List.duplicate(1.0, 2048), f32({1024, 2}), client)
      only(Executable.run(with_temporary(client, 1024), [[input]]))
    end

    assert run.(memory_limit: @mib) == 2048.0
    assert run.(memory_limit: 5 * @mib, limit_temporaries: true) == 2048.0

    assert_raise RuntimeError, ~r/out of memory: 42\d{5} bytes were asked for/, fn ->
      run.(memory_limit: @mib, limit_temporaries: true)
    end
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

  test "a client's options that have no effect are named in a warning" do
    log = capture_log(fn -> private_client(memory_limt: 5, colour: :red, threads: :many) end)
    assert log =~ ~r/:memory_limt of the client :client_\d+. Did you mean :memory_limit\?/
    assert log =~ ~r/unknown option :colour of the client :client_\d+\n/
    assert log =~ ~r/ignoring :threads, expected it to be .*, got: :many/
  end

  test "so are unknown keys of the configuration" do
    code = """
    Logger.configure(level: :warning)
    Application.stop(:exla)
    Application.put_env(:exla, :default_clinet, :host)
    Application.start(:exla)
    Logger.flush()
    """

    assert {output, 0} = in_new_vm(code)
    assert [[warning]] = Regex.scan(~r/EXLA ignores.*/, output)
    assert warning =~ ":default_clinet in `config :exla`. Did you mean :default_client?"
  end
end
