defmodule EXLA.ClientTest do
  use EXLA.Case, async: true

  doctest EXLA.Client, tags: [:host]

  @tag :host
  test "the default is the host, with as many devices as the platform reports" do
    assert Client.default_name() == :host
    assert %Client{name: :host, default_device_id: 0, automatic_transfers: true} = target()
    assert Client.get_supported_platforms() == %{host: target().device_count}
  end

  @tag :devices
  test "is built once, however many processes ask" do
    name = configure_client(device_count: 3, default_device_id: 2)
    clients = 1..8 |> Task.async_stream(fn _ -> Client.fetch!(name) end) |> Enum.uniq()
    assert [{:ok, %Client{device_count: 3, default_device_id: 2} = client}] = clients
    assert Enum.map(Client.devices(client), & &1.id) == [0, 1, 2]
  end

  @tag :tmp_dir
  @tag :host_plugin
  test "a failure raises in the caller, and the server lives", %{tmp_dir: dir} do
    server = Process.whereis(Client.Registry)
    File.write!(Path.join(dir, "text.so"), "not a library")
    nif = Application.app_dir(:exla, "priv/libexla.so")

    for {options, exception, message} <- [
          {[platform: :abacus], ArgumentError, "unknown EXLA platform"},
          {[platform: :host, default_device_id: 1], ArgumentError,
           ":default_device_id must be a number between 0 and 0"},
          {[platform: :host, device_count: 0], ArgumentError, ":device_count to be between"},
          {[preallocate: 1], ArgumentError, ":preallocate to be a boolean"},
          {[platform: :pjrt_plugin], ArgumentError, ":plugin_path and :device_type"},
          {[platform: :rocm], RuntimeError, "no PJRT plugin for :rocm"},
          {[plugin_path: Path.join(dir, "absent.so")], RuntimeError, "absent.so"},
          {[plugin_path: Path.join(dir, "text.so")], RuntimeError, "cannot load the PJRT plugin"},
          {[plugin_path: nif], RuntimeError, "GetPjrtApi"}
        ] do
      name = configure_client(options)
      assert assert_raise(exception, fn -> Client.fetch!(name) end).message =~ message
    end

    assert_raise ArgumentError, ~r/could not find EXLA client named :nope/, fn ->
      Client.fetch!(:nope)
    end

    assert Process.whereis(Client.Registry) == server
  end

  @tag :devices
  test "counts live buffers to the byte, on each device" do
    client = private_client(device_count: 2)
    floats = place([1, 2, 3], f32({3}), client, 0)
    nibbles = place([1, 2, 3], Typespec.tensor({:u, 4}, {3}), client, 1)

    assert Client.get_memory_statistics(client) == %{
             allocated: 14,
             peak: 14,
             packed: 0,
             per_device: %{0 => 12, 1 => 2}
           }

    assert Client.live_buffers(client) == [
             %{device_id: 0, typespec: floats.typespec, bytes: 12},
             %{device_id: 1, typespec: nibbles.typespec, bytes: 2}
           ]

    DeviceBuffer.deallocate(floats)
    assert %{allocated: 2, peak: 14} = Client.get_memory_statistics(client)
    assert [%{device_id: 1}] = Client.live_buffers(client)
    assert Client.reset_peak_memory(client) == :ok
    assert %{allocated: 2, peak: 2} = Client.get_memory_statistics(client)
    assert DeviceBuffer.deallocate(nibbles) == :ok
  end

  @tag :host_plugin
  test "XLA_FLAGS sets the number of host devices, and XLA prints nothing" do
    code = """
    client = EXLA.Client.fetch!(:host)
    program = EXLA.StableHLO.program([], fn [] -> EXLA.StableHLO.constant(1, {:u, 8}) end)
    EXLA.Executable.run(EXLA.Executable.compile(client, program), [[]], device_id: 2)
    IO.write(client.device_count)
    """

    env = [
      {"XLA_FLAGS", "--xla_force_host_platform_device_count=3"},
      {"TF_CPP_MIN_LOG_LEVEL", nil}
    ]

    assert in_new_vm(code, env: env) == {"3", 0}
  end
end
