defmodule EXLA.APITest do
  # Not async: spoiled calls stop clients.
  use EXLA.Case

  alias EXLA.{FFI, Pointer}
  alias EXLA.Test.API

  @moduletag :host

  @seed String.to_integer(System.get_env("EXLA_SEED", "1"))
  @draws String.to_integer(System.get_env("EXLA_DRAWS", "60"))

  setup do
    :rand.seed(:exsss, @seed)
    :ok
  end

  test "every public function has a doc and a spec" do
    for module <- API.modules(), {name, arity, doc} <- API.functions(module) do
      {:ok, specs} = Code.Typespec.fetch_specs(module)
      {:ok, callbacks} = Code.Typespec.fetch_callbacks(module)
      assert doc != :none, "#{inspect(module)}.#{name}/#{arity} has no doc"

      assert List.keymember?(specs ++ callbacks, {name, arity}, 0),
             "#{inspect(module)}.#{name}/#{arity} has no spec"
    end
  end

  # Each gives valid arguments. They are made afresh, as a call may use them up.
  defp calls(client) do
    {pair, byte} = {u8({2}), u8({})}
    program = HLO.program([pair], &HLO.add(hd(&1), 1))
    executable = Executable.compile(client, program)
    {host, data} = {buffer([1, 2], pair), fn -> place([1, 2], pair, client) end}

    inputs = fn ->
      [executable, [[Enum.random([data.(), host])]], [device_id: 0, callbacks: [a: & &1]]]
    end

    run = fn -> Executable.run_async(executable, [[host]]) end
    outfeed = compile([], fn -> HLO.outfeed([HLO.constant(1, {:u, 8})]) end, client: client)
    shared = Pointer.from_buffer(EXLA.Test.Cluster.kept(data.()), mode: :ipc)
    each = fn module, names, arguments -> for name <- names, do: {module, name, arguments} end

    List.flatten([
      each.(Typespec, [:to_type], fn -> [pair, {:f, 32}] end),
      each.(Typespec, [:to_shape], fn -> [pair, {3}] end),
      each.(Typespec, [:tensor], fn -> [{:f, 32}, {3}] end),
      each.(Typespec, [:bits, :bytes], fn -> [pair] end),
      each.(BinaryBuffer, [:from_binary], fn -> [<<1, 2>>, pair] end),
      each.(Client, [:fetch!], fn -> [client.name] end),
      each.(Client, [:stop], fn -> [private_client()] end),
      each.(Client, ~w(devices live_buffers get_memory_statistics reset_peak_memory)a, fn ->
        [client]
      end),
      each.(Client, [:copy_buffer_to_device], fn -> [client, data.(), 1] end),
      each.(Client, [:to_infeed], fn -> [client, 0, [{[<<1>>], byte}]] end),
      each.(Client, [:from_outfeed], fn ->
        for id <- 0..1, do: Executable.run(outfeed, [[]], device_id: id)
        [client, 0, [byte], self(), :label]
      end),
      each.(DeviceBuffer, [:place_on_device], fn -> [<<1, 2>>, pair, client, 0] end),
      each.(DeviceBuffer, [:from_file], fn -> ["mix.exs", pair, client, 0, [offset: 1]] end),
      each.(DeviceBuffer, [:read], fn -> [data.(), 1] end),
      each.(DeviceBuffer, [:copy_to_device], fn -> [data.(), client, 1] end),
      each.(DeviceBuffer, ~w(deallocate deleted? zero_copy? ready? memory_space)a, fn ->
        [data.()]
      end),
      each.(DeviceBuffer, [:from_chunks], fn -> [[<<1>>, <<2>>], pair, client, 0] end),
      each.(DeviceBuffer, [:await], fn -> [data.(), 100] end),
      each.(DeviceBuffer, [:copy_to_memory_space], fn -> [data.(), "pinned_host"] end),
      each.(Client, [:dma_map], fn -> [client, "data"] end),
      each.(Client, [:dma_unmap], fn -> [make_ref()] end),
      each.(EXLA.DryRun, [:compile], fn ->
        [
          program,
          [plugin_path: "absent.so", num_replicas: 1, xla_options: [], custom_calls: ["a"]]
        ]
      end),
      each.(Executable, [:compile], fn ->
        [client, program, [device_id: 1, num_replicas: 1, xla_options: []]]
      end),
      each.(Executable, [:run, :run_async], inputs),
      each.(Executable, [:await], fn -> [run.(), 5000] end),
      each.(Executable, [:cancel], fn -> [run.()] end),
      each.(Executable, [:load], fn -> [client, Executable.dump(executable)] end),
      each.(Executable, ~w(dump fingerprint cost_analysis memory_analysis optimized_hlo)a, fn ->
        [executable]
      end),
      each.(Pointer, [:from_buffer], fn -> [data.(), [mode: :ipc, permissions: 0o600]] end),
      each.(Pointer, [:to_buffer], fn ->
        [Enum.random([shared, %{shared | kind: :local, address: 64}]), pair, client, 0]
      end),
      each.(FFI, [:load_dylib], fn -> ["absent.so"] end),
      each.(FFI, [:register], fn -> ["name", "absent.so", "symbol", [client: client.name]] end)
    ])
  end

  test "the runtime answers ill-formed arguments with a result or an exception" do
    calls = calls(stopped_on_exit(private_client(device_count: 2)))
    modules = calls |> Enum.map(&elem(&1, 0)) |> Enum.uniq()

    public =
      for module <- modules,
          {name, arity, _doc} <- API.functions(module),
          arity > 0,
          do: {module, name}

    assert public -- Enum.map(calls, &Tuple.delete_at(&1, 2)) == []

    failures =
      for {module, name, arguments} <- calls,
          _draw <- 1..if(name in [:optimized_hlo, :stop], do: div(@draws, 6), else: @draws),
          seed = :rand.uniform(2 ** 32),
          failure =
            API.complaint(fn -> "#{inspect(module)}.#{name}" end, fn ->
              :rand.seed(:exsss, seed)
              apply(module, name, API.spoil_one(arguments.()))
            end),
          uniq: true,
          do: failure

    assert Enum.join(failures, "\n") == ""
  end

  test "a client's options may be anything" do
    valid = [
      device_count: 1,
      default_device_id: 0,
      lanes: 2,
      max_inflight: 1,
      feed_capacity: 9,
      memory_limit: 9,
      packed_limit: 9
    ]

    valid =
      valid ++
        [platform: :host, memory_fraction: 0.5, preallocate: true, automatic_transfers: true]

    for _draw <- 1..@draws do
      name =
        configure_client(
          List.update_at(
            valid,
            :rand.uniform(length(valid)) - 1,
            &put_elem(&1, 1, API.spoil(nil))
          )
        )

      refute API.complaint(
               fn -> inspect(Application.get_env(:exla, :clients)[name]) end,
               fn -> Client.stop(Client.fetch!(name)) end
             )
    end
  end

  test "the builder answers any arguments with a program or an exception, and XLA each program" do
    families = Enum.filter(API.modules(), &String.starts_with?(inspect(&1), "EXLA.StableHLO."))

    operations =
      for module <- families,
          {name, arity, _} <- API.functions(module),
          function_exported?(HLO, name, arity),
          do: {name, arity}

    sweep = fn ->
      for {name, arity} <- operations, draw <- 1..div(@draws, 3), seed = :rand.uniform(2 ** 32) do
        API.complaint(fn -> "#{name}/#{arity}" end, fn ->
          :rand.seed(:exsss, seed)

          program =
            HLO.program([f32({2, 2}), s32({})], fn [x, i] = values ->
              likely = [
                x,
                x,
                x,
                i,
                values,
                [0],
                [1, 0],
                1,
                {4},
                [],
                f32({2}),
                [f32({2})],
                {:s, 32},
                :lt
              ]

              arguments = for _ <- 1..arity//1, do: Enum.random(likely)

              apply(
                HLO,
                name,
                if(arity > 0 and rem(draw, 2) == 0, do: API.spoil_one(arguments), else: arguments)
              )
            end)

          if draw <= 4, do: Executable.compile(target(), program)
        end)
      end
    end

    # An atom in place of a value also draws a deprecation warning.
    {failures, _warnings} = ExUnit.CaptureIO.with_io(:stderr, sweep)
    assert Enum.uniq(failures) -- [nil] == []
  end
end
