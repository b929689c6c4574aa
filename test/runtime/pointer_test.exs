defmodule EXLA.PointerTest do
  use EXLA.Case, async: true

  alias EXLA.Pointer

  doctest Pointer

  @size 8192
  @ones :binary.copy(<<1>>, @size)

  defp open(pointer), do: Pointer.to_buffer(pointer, u8({pointer.data_size}), target(), 0)
  defp path(pointer), do: Path.join("/dev/shm", pointer.handle)

  defp overwrite(file, offset, data),
    do: :ok = File.open!(file, [:read, :write, :raw], &:file.pwrite(&1, offset, data))

  defp increment(buffer) do
    executable = compile([buffer.typespec], &HLO.add(&1, 1), donate: [{0, 0}])
    executable |> Executable.run([[buffer]]) |> hd() |> hd() |> DeviceBuffer.read(1)
  end

  describe "a local pointer" do
    test "leads to the same memory, which outlives the first buffer" do
      first = place_bytes(@ones)
      pointer = Pointer.from_buffer(first)
      second = open(pointer)
      assert {Pointer.from_buffer(first), Pointer.from_buffer(second)} == {pointer, pointer}
      assert increment(first) == <<2>>
      assert DeviceBuffer.deleted?(first) and DeviceBuffer.read(second) == @ones
    end

    @tag :cpu
    test "is never to the memory of a binary" do
      binary = aligned(@ones)

      for buffer <- [place_bytes(binary), place_bytes(@ones)] do
        before = DeviceBuffer.read(buffer)
        pointer = Pointer.from_buffer(buffer)
        between = DeviceBuffer.read(buffer)
        overwrite("/proc/self/mem", pointer.address, <<9>>)
        assert DeviceBuffer.read(buffer, 2) == <<9, 1>>
        assert {binary, before, between} == {@ones, @ones, @ones}
      end
    end

    @tag :cpu
    test "is checked before use" do
      buffer = place_bytes(@ones)
      %{address: address} = pointer = Pointer.from_buffer(buffer)
      assert values(open(%{pointer | address: address + 64, data_size: 2})) == [1, 1]

      for {fields, message} <- [
            {[address: address + 1, data_size: 8], "is not aligned"},
            {[address: address + 64], "the memory behind the pointer has 8128"},
            {[address: 0], "no 8192 readable bytes at the pointer 0x0"},
            {[address: 2 ** 64 - 64], "readable bytes"},
            {[address: -1], "expected a :local pointer with an :address"},
            {[kind: :far], "expected a :local pointer"}
          ] do
        assert assert_raise(ArgumentError, fn -> open(struct!(pointer, fields)) end).message =~
                 message
      end

      assert_raise ArgumentError, ~r/invalid pointer data_size for shape/, fn ->
        Pointer.to_buffer(pointer, f32({3}), target(), 0)
      end

      assert_raise ArgumentError, ~r/has a :local pointer/, fn ->
        Pointer.from_buffer(buffer, mode: :ipc)
      end
    end

    @tag :cpu
    test "may lead to read-only memory of other code, which a donation leaves alone" do
      maps = File.read!("/proc/self/maps")
      [_, start] = Regex.run(~r/^(\w+)-\w+ r--p 0+ .*libexla\.so/m, maps)
      pointer = %Pointer{kind: :local, address: String.to_integer(start, 16), data_size: 4}
      assert increment(open(pointer)) == <<0x80>>
      assert DeviceBuffer.read(open(pointer)) == "\x7FELF"
    end
  end

  describe "shared memory" do
    @describetag :cpu

    test "is private, is never overwritten by a program, and goes with its buffer" do
      buffer = place_bytes(@ones)
      pointer = Pointer.from_buffer(buffer, mode: :ipc)
      assert Pointer.from_buffer(buffer, mode: :ipc) == pointer
      assert {File.stat!(path(pointer)).mode, File.read!(path(pointer))} == {0o100400, @ones}

      [first, second] = [open(pointer), open(pointer)]
      assert File.read!("/proc/self/maps") =~ ~r/r--s .*#{pointer.handle}/
      assert {increment(first), increment(buffer)} == {<<2>>, <<2>>}
      eventually(fn -> refute File.exists?(path(pointer)) end)
      assert DeviceBuffer.read(second) == @ones
      assert_raise RuntimeError, ~r/cannot open the shared memory object/, fn -> open(pointer) end
    end

    test "carries writes both ways between VMs, and is removed when its VM ends" do
      buffer = place_bytes(@ones)
      pointer = Pointer.from_buffer(buffer, mode: :ipc, permissions: 0o600)
      overwrite(path(pointer), 0, <<5>>)

      code = """
      client = EXLA.Client.fetch!(:host)
      buffer = EXLA.Pointer.to_buffer(#{inspect(pointer)}, EXLA.Typespec.tensor({:u, 8}, {#{@size}}), client, 0)
      <<5, 1>> = EXLA.DeviceBuffer.read(buffer, 2)
      File.open!("/proc/self/mem", [:read, :write], &:file.pwrite(&1, EXLA.Pointer.from_buffer(buffer).address + 1, <<6>>))
      :persistent_term.put(:kept, own = EXLA.DeviceBuffer.copy_to_device(buffer, client, 0))
      IO.write(EXLA.Pointer.from_buffer(own, mode: :ipc).handle)
      """

      assert {"/exla_" <> _ = handle, 0} = in_new_vm(code)
      refute File.exists?(path(%{handle: handle}))
      assert DeviceBuffer.read(buffer, 3) == <<5, 6, 1>>
      assert only(Executable.run(compile([buffer.typespec], &HLO.sum/1), [[buffer]])) == 9
    end

    test "is checked before use" do
      buffer = place_bytes(<<1, 2>>)
      pointer = Pointer.from_buffer(buffer, mode: :ipc)

      assert_raise ArgumentError,
                   ~r/takes 3 bytes, but the memory behind the pointer has 2/,
                   fn ->
                     open(%{pointer | data_size: 3})
                   end

      for handle <- ["", "/", "/a/b", "a\0b", String.duplicate("a", 999)],
          do:
            assert_raise(RuntimeError, ~r/cannot open/, fn ->
              open(%{pointer | handle: handle})
            end)

      for permissions <- [-1, 0o10000, :all] do
        assert_raise ArgumentError,
                     ~r/:permissions must be an integer in the range 0..0o7777/,
                     fn ->
                       Pointer.from_buffer(buffer, mode: :ipc, permissions: permissions)
                     end
      end
    end
  end

  @tag :cuda
  test "a CUDA handle opens, and a bad one is an error" do
    buffer = place_bytes(@ones)
    pointer = Pointer.from_buffer(buffer, mode: :ipc)
    assert DeviceBuffer.read(open(pointer)) == @ones
    assert Pointer.from_buffer(buffer, mode: :ipc) == pointer

    code = """
    buffer = EXLA.Pointer.to_buffer(#{inspect(pointer, structs: false, limit: :infinity)}, EXLA.Case.u8({#{byte_size(@ones)}}), EXLA.Case.target(), 0)
    IO.write(Base.encode16(EXLA.DeviceBuffer.read(buffer)))
    """

    assert in_new_vm(code) == {Base.encode16(@ones), 0}
    assert DeviceBuffer.read(buffer) == @ones

    assert_raise RuntimeError, ~r/unable to get pointer for IPC handle/, fn ->
      open(%{pointer | handle: <<0::512>>})
    end
  end

  test "some buffers have none" do
    gone = tap(place_bytes(<<1>>), &DeviceBuffer.deallocate/1)
    assert_raise RuntimeError, ~r/deleted or donated/, fn -> Pointer.from_buffer(gone) end

    for buffer <- [place_bytes(""), place([1, 2], Typespec.tensor({:u, 4}, {2}))],
        do: assert_raise(ArgumentError, ~r/no pointer/, fn -> Pointer.from_buffer(buffer) end)
  end
end
