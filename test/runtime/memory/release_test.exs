defmodule EXLA.ReleaseTest do
  # Not async: it watches the memory of the whole VM.
  use EXLA.Case

  defp while_owner_lives(create, check) do
    test = self()

    owner =
      spawn_link(fn ->
        owned = create.()
        :erlang.garbage_collect()
        send(test, :created)
        receive do: (:exit -> owned)
      end)

    assert_receive :created, 60_000
    check.()
    send(owner, :exit)
  end

  test "buffers and executables go when their owner exits" do
    client = private_client()

    create = fn ->
      executable = compile([u8({100_000})], &HLO.add(&1, &1), client: client)
      input = place_bytes(:binary.copy(<<1>>, 100_000), client)
      {executable, input, Executable.run(executable, [[input]]), place_bytes("small", client)}
    end

    while_owner_lives(create, fn -> assert EXLA.NIF.client_handle_counts(client.ref) == {3, 1} end)

    eventually(fn -> assert EXLA.NIF.client_handle_counts(client.ref) == {0, 0} end)

    assert {Client.live_buffers(client), Client.get_memory_statistics(client).allocated} ==
             {[], 0}
  end

  @tag :host
  test "a binary that points into a buffer holds its memory until the owner exits" do
    client = private_client()
    read = fn -> DeviceBuffer.read(place_bytes(:binary.copy(<<1>>, 100_000), client)) end

    while_owner_lives(read, fn ->
      eventually(fn -> assert Client.live_buffers(client) == [] end)
      assert EXLA.NIF.client_handle_counts(client.ref) == {1, 0}
    end)

    eventually(fn -> assert EXLA.NIF.client_handle_counts(client.ref) == {0, 0} end)
  end

  @tag :host
  test "a shared binary lives as long as its buffer" do
    {client, size} = {private_client(), 64_000_000}
    baseline = :erlang.memory(:binary)

    # One of the first 64 offsets into a binary of the VM's own is aligned.
    share = fn ->
      data = :binary.copy(<<1>>, size + 64)

      offset =
        Enum.find(
          0..63,
          &DeviceBuffer.zero_copy?(place_bytes(binary_part(data, &1, 1000), client))
        )

      place_bytes(binary_part(data, offset, size), client)
    end

    while_owner_lives(share, fn -> assert :erlang.memory(:binary) > baseline + size / 2 end)
    eventually(fn -> assert :erlang.memory(:binary) < baseline + size / 2 end)
  end
end
