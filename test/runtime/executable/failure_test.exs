defmodule EXLA.FailureTest do
  # What a failure must not cost on a GPU. The kit runs this on a real one, and mock_gpu_test.exs on a mock.
  use EXLA.Case, async: true

  @tag :host_io
  test "a donated argument of a run that fails is gone, or else is as it was" do
    halfway = fn x ->
      [x] = HLO.callback(:fail, [HLO.add(x, 1)], [x.typespec])
      HLO.add(x, 1)
    end

    program = compile([u8({100_000})], halfway, donate: [{0, 0}])
    data = :binary.copy(<<7>>, 100_000)
    argument = place_bytes(data)

    assert_raise RuntimeError, ~r/halfway/, fn ->
      Executable.run(program, [[argument]], callbacks: [fail: fn _ -> raise "halfway" end])
    end

    assert DeviceBuffer.deleted?(argument) or DeviceBuffer.read(argument) == data
  end

  @tag :host_io
  test "runs that fail in a callback leave their memory to later ones" do
    # On an H100 that is under 1 GB, and the failures ask for 2 GB in all.
    client = stopped_on_exit(private_client(memory_fraction: 0.01))

    with_temporary = fn x ->
      large = HLO.add(HLO.iota(f32({16_000_000}), 0), x)
      [index] = HLO.callback(:index, [large], [s32({})])
      HLO.dynamic_slice(large, [index], [1])
    end

    program = compile([f32({})], with_temporary, client: client)
    assert Executable.memory_analysis(program).temporaries >= 64_000_000
    run = &Executable.run(program, [[buffer([0], f32({}))]], callbacks: [index: &1])

    for _ <- 1..30,
        do: assert_raise(RuntimeError, ~r/no index/, fn -> run.(fn _ -> raise "no index" end) end)

    assert [[_result]] = run.(fn _ -> [buffer([0], s32({}))] end)
  end

  test "a program runs on every device, whichever it was compiled for" do
    %{device_count: count} = client = Client.fetch!(:two_devices)

    for own <- 0..(count - 1),
        double = compile([f32({3})], &HLO.add(&1, &1), client: client, device_id: own),
        executable <- [double, Executable.load(client, Executable.dump(double))],
        device_id <- 0..(count - 1) do
      input = place([1, 2, 3], f32({3}), client, device_id)
      assert [[output]] = Executable.run(executable, [[input]], device_id: device_id)
      assert {output.device_id, values(output)} == {device_id, [2.0, 4.0, 6.0]}
    end
  end

  @tag :cuda
  test "a result that the GPU could never hold is refused before the plugin waits for room" do
    program = compile([f32({})], &HLO.add(HLO.iota(f32({2 ** 38}), 0), &1))

    assert_raise RuntimeError, ~r/^out of memory.*:memory_fraction/, fn ->
      Executable.run(program, [[buffer([0], f32({}))]])
    end
  end

  @tag :cuda
  test "an illegal address fails its run and the next, and nobody waits for ever" do
    code = """
    import EXLA.Case
    program = EXLA.Executable.compile(target(), File.read!("test/fixtures/illegal_address.mlir"), disk_cache: false)

    for _run <- 1..2 do
      task = Task.async(fn -> try do: EXLA.Executable.run(program, [[]]), rescue: (error -> IO.puts("Raised: " <> error.message)) end)
      :ok = Task.await(task, 60_000)
    end

    System.halt(0)
    """

    assert {output, 0} = in_new_vm(code)
    assert [[first], _second] = Regex.scan(~r/^Raised: .*/m, output)
    assert first =~ "ILLEGAL_ADDRESS"
  end

  @tag :cuda
  test "cuBLAS is not one that corrupts data on these GPUs" do
    plugin = EXLA.Client.Platform.plugin!(EXLA.Client.Config.options!(:target))
    assert [cublasLt: cublas, cudnn: cudnn] = EXLA.Client.Cuda.library_versions(plugin)
    assert cublas >= 120_000 and cudnn >= 90_000
    generations = EXLA.NIF.client_gpu_generations(target().ref)
    assert cublas >= 130_200 or cublas < 120_800 or Enum.all?(generations, &(&1 not in 10..11))
  end
end
