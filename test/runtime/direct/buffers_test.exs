defmodule EXLA.Direct.BuffersTest do
  # What holds for the buffers of programs holds for those of direct operations.
  use EXLA.Case, async: true

  alias EXLA.{Direct, Pointer}

  @moduletag :host

  setup do
    client = private_client(device_count: 2)
    %{client: client, place: {client, 0}, x: place([1.0, 2.0, 3.0, 4.0], f32({4}), client)}
  end

  defp negate(x, place), do: Direct.run(:negate, x.typespec, [x], place)
  defp square(x, place), do: Direct.run(:reshape, f32({2, 2}), [x], place)
  defp allocated(client), do: Client.get_memory_statistics(client).allocated

  defp doubling(client, typespec),
    do: compile([typespec], &HLO.add(&1, &1), client: client, donate: [{0, 0}])

  test "a result counts until it is deallocated or collected",
       %{client: client, x: x} = context do
    y = negate(x, context.place)
    assert {allocated(client), values(y)} == {32, [-1.0, -2.0, -3.0, -4.0]}
    assert DeviceBuffer.deallocate(y) == :ok
    assert_raise RuntimeError, ~r/deleted or donated buffer/, fn -> negate(y, context.place) end

    Task.await(Task.async(fn -> length(for _ <- 1..100, do: negate(x, context.place)) end))
    eventually(fn -> assert allocated(client) == 16 end)
    assert values(x) == [1.0, 2.0, 3.0, 4.0]
  end

  test "a result lies on its device", %{client: client} do
    y = negate(place([5.0], f32({1}), client, 1), {client, 1})
    twice = compile([f32({1})], &HLO.add(&1, &1), client: client, device_id: 1)
    assert only(Executable.run(twice, [[y]])) == -10.0
    assert values(DeviceBuffer.copy_to_device(y, client, 0)) == [-5.0]
  end

  test "the memory limit holds" do
    client = private_client(memory_limit: 40)
    x = place([1.0, 2.0, 3.0, 4.0], f32({4}), client)
    y = negate(x, {client, 0})
    assert_raise RuntimeError, ~r/out of memory.*:memory_limit/, fn -> negate(y, {client, 0}) end
    DeviceBuffer.deallocate(x)
    assert values(negate(y, {client, 0})) == [1.0, 2.0, 3.0, 4.0]
  end

  test "a stopped client computes nothing", %{client: client, x: x, place: place} do
    y = negate(x, place)
    Client.stop(client)
    assert DeviceBuffer.deleted?(y)
    assert_raise RuntimeError, ~r/stopped/, fn -> Direct.run(:iota, s32({2}), [nil], place) end
  end

  test "a result can be donated", %{client: client, x: x, place: place} do
    y = negate(x, place)
    [[doubled]] = Executable.run(doubling(client, y.typespec), [[y]])
    assert {values(doubled), DeviceBuffer.deleted?(y)} == {[-2.0, -4.0, -6.0, -8.0], true}
  end

  describe "a reshape" do
    test "copies nothing, whatever its size", %{client: client, place: place} do
      x = place_bytes(:binary.copy(<<7>>, 50_000_000), client)
      assert Direct.plan(:reshape, u8({2, 25_000_000}), [x]).step == x.ref

      assert DeviceBuffer.read(Direct.run(:reshape, u8({2, 25_000_000}), [x], place), 2) ==
               <<7, 7>>
    end

    test "outlives its operand, and a long line of them", %{x: x, place: place} do
      last = Enum.reduce(1..200_000, x, fn _, x -> square(x, place) end)
      DeviceBuffer.deallocate(x)
      assert values(last) == [1.0, 2.0, 3.0, 4.0]
      assert DeviceBuffer.deallocate(last) == :ok
    end

    test "and its operand keep their values when the other is donated", context do
      %{client: client, place: place, x: x} = context
      {first, second} = {square(x, place), square(x, place)}
      Executable.run(doubling(client, first.typespec), [[first]])
      assert values(x) == [1.0, 2.0, 3.0, 4.0]
      Executable.run(doubling(client, x.typespec), [[x]])
      assert values(second) == [1.0, 2.0, 3.0, 4.0]
    end

    test "never changes through a pointer", %{x: x, place: place} do
      before = square(x, place)
      %{handle: name} = Pointer.from_buffer(x, mode: :ipc, permissions: 0o600)
      later = square(x, place)

      File.open!("/dev/shm" <> name, [:read, :write], &IO.binwrite(&1, <<9.0::float-32-native>>))
      assert Enum.map([x, before, later], &hd(values(&1))) == [9.0, 1.0, 1.0]
      assert hd(values(negate(x, place))) == -9.0
    end

    test "has a pointer of its own", %{client: client, x: x, place: place} do
      y = square(x, place)
      pointer = Pointer.from_buffer(y, mode: :local)
      assert pointer.address != Pointer.from_buffer(x, mode: :local).address
      assert values(Pointer.to_buffer(pointer, y.typespec, client, 0)) == values(y)
    end
  end

  describe "the choice of a path" do
    test "gives an exact operation to the compiler once that pays", %{client: client} = context do
      x = place_bytes(:binary.copy(<<7>>, 1_000_003), client)
      direct? = for _ <- 1..60, do: negate(x, context.place) != nil
      assert Enum.dedup(direct?) == [true, false]
    end

    test "never changes for an operation that rounds", %{client: client, place: place} do
      for {count, direct?} <- [{5000, true}, {7000, false}] do
        x = place(List.duplicate(1.0, count), f32({count}), client)
        paths = for _ <- 1..1000, uniq: true, do: Direct.run(:exp, x.typespec, [x], place) != nil
        assert paths == [direct?]
      end
    end
  end

  test "data of the wrong size is refused", %{place: place} do
    assert_raise ArgumentError, ~r/takes 16 bytes, but the data has 3/, fn ->
      negate(BinaryBuffer.from_binary(<<1, 2, 3>>, f32({4})), place)
    end
  end

  test "the scheduler keeps its subnormal numbers", %{x: x, place: place} do
    least_normal = Enum.random([2.2250738585072014e-308])
    for _ <- 1..100, do: assert(negate(x, place) && least_normal / 4 * 4 == least_normal)
  end
end
