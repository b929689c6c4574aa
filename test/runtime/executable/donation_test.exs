defmodule EXLA.DonationTest do
  use EXLA.Case, async: true

  @moduletag :host

  @large Typespec.tensor({:u, 8}, {100_000})

  # Of the memory behind a buffer. The binary is dropped at once, so that it can still be donated.
  defp address(buffer) do
    address = EXLA.NIF.binary_address(DeviceBuffer.read(buffer))
    :erlang.garbage_collect()

    # The scheduler that collects a resource queues its destructor. Each answers this from that queue.
    :erlang.statistics(:garbage_collection)
    EXLA.NIF.cleanup_await()
    address
  end

  test "an argument is overwritten in place, whether one that has to be copied comes before or after it" do
    client = stopped_on_exit(private_client())

    for order <- [& &1, &Enum.reverse/1], do: donate_both(client, order)
  end

  defp donate_both(client, order) do
    typespecs = order.([u8({5000}), @large])
    increment = &[HLO.add(&1, 1), HLO.add(&2, 1)]
    program = compile(typespecs, increment, donate: [{0, 0}, {1, 1}], client: client)

    shared = place_bytes(:binary.copy(<<1>>, 5000), client)
    view = DeviceBuffer.read(shared)
    # A binary that happens to be aligned would be shared, and so could not be overwritten.
    weights = place_bytes(binary_part(:binary.copy(<<7>>, 100_001), 1, 100_000), client)
    before = address(weights)

    [outputs] = Executable.run(program, [order.([shared, weights])])
    [small, large] = order.(outputs)
    assert address(large) == before
    assert {DeviceBuffer.read(small, 1), DeviceBuffer.read(large, 1)} == {<<2>>, <<8>>}
    assert view == :binary.copy(<<1>>, 5000)
    assert DeviceBuffer.deleted?(shared) and DeviceBuffer.deleted?(weights)
  end
end
