defmodule EXLA.DeviceBufferTest do
  use EXLA.Case, async: true

  doctest EXLA.DeviceBuffer

  setup do
    :rand.seed(:exsss, 1)
    :ok
  end

  defp random_data(%Typespec{type: {:pred, 8}} = typespec),
    do: for(<<byte <- :rand.bytes(Typespec.bytes(typespec))>>, into: <<>>, do: <<rem(byte, 2)>>)

  defp random_data(typespec) do
    bits = Typespec.bits(typespec)
    <<data::bitstring-size(^bits), _::bitstring>> = :rand.bytes(Typespec.bytes(typespec))
    data
  end

  test "holds every type in every shape, and copies it anywhere" do
    [two, other] = Enum.map([:two_devices, :other_host], &Client.fetch!/1)

    for type <- Typespec.types(), shape <- [{}, {0}, {3, 0, 2}, {1}, {7}, {3, 5}, {301, 301}] do
      typespec = Typespec.tensor(type, shape)
      data = random_data(typespec)
      buffer = DeviceBuffer.place_on_device(data, typespec, two, 0)
      assert is_reference(buffer.ref)

      copies =
        for {client, id} <- [{two, 0}, {two, last_device(two)}, {other, 0}] do
          copy = Client.copy_buffer_to_device(client, buffer, id)
          assert {copy.client_name, copy.device_id, copy.typespec} == {client.name, id, typespec}
          copy
        end

      assert DeviceBuffer.read(buffer) == data
      DeviceBuffer.deallocate(buffer)
      assert Enum.map(copies, &DeviceBuffer.read/1) == [data, data, data]
    end
  end

  test "reads a number of bytes, or of sub-byte elements" do
    bytes = place_bytes(<<1, 2, 3>>)

    assert Enum.map([0, 2, 10 ** 30, -5], &DeviceBuffer.read(bytes, &1)) == [
             "",
             <<1, 2>>,
             <<1, 2, 3>>,
             <<1, 2, 3>>
           ]

    assert DeviceBuffer.read(place([-1, 2, -8, 7], Typespec.tensor({:s, 4}, {4})), 3) ==
             <<15::4, 2::4, 8::4>>
  end

  test "refuses data of the wrong size, giving both" do
    for {data, typespec, message} <- [
          {<<1, 2, 3>>, f32({2}), "f32[2] takes 8 bytes, but the data has 3"},
          {<<1::4>>, Typespec.tensor({:u, 2}, {3}), "u2[3] takes 6 bits, but the data has 4"},
          {<<>>, f32({2 ** 40, 2 ** 40, 0}), "overflowing size"},
          {<<>>, %Typespec{type: {:f, 24}, shape: {}}, "a valid typespec"},
          {[1], u8({1}), "to be a binary"}
        ] do
      error =
        assert_raise ArgumentError, fn ->
          DeviceBuffer.place_on_device(data, typespec, target(), 0)
        end

      assert error.message =~ message
    end

    assert_raise ArgumentError, ~r/device id between 0 and 0/, fn ->
      place([1], u8({1}), private_client(), 1)
    end
  end

  test "raises on any use after deallocation" do
    buffer = place_bytes(<<1>>)
    refute DeviceBuffer.deleted?(buffer)
    assert DeviceBuffer.deallocate(buffer) == :ok
    assert DeviceBuffer.deallocate(buffer) == :already_deallocated
    assert DeviceBuffer.deleted?(buffer)

    for use <- [
          &DeviceBuffer.read/1,
          &DeviceBuffer.zero_copy?/1,
          &DeviceBuffer.copy_to_device(&1, target(), 0)
        ] do
      assert_raise RuntimeError, ~r/called on deleted or donated buffer/, fn -> use.(buffer) end
    end
  end

  test "says so when it lives on another node" do
    ref = :erlang.binary_to_term(<<131, 90, 3::16, 119, 3, "a@b", 1::32, 1::96>>)

    assert_raise ArgumentError, ~r/another node, :a@b.*Nx.backend_transfer\/1/, fn ->
      DeviceBuffer.read(%{place_bytes(<<1>>) | ref: ref})
    end
  end

  describe "zero copy" do
    @tag :host
    test "shares an aligned binary, and copies any other" do
      for size <- [1000, 100_000, 3_000_000],
          {offset, shared?} <- [{0, true}, {8, false}, {64, true}] do
        data = :rand.bytes(size)
        buffer = place_bytes(aligned(data, offset))
        :erlang.garbage_collect()

        assert {DeviceBuffer.zero_copy?(buffer), DeviceBuffer.read(buffer) == data} ==
                 {shared?, true}
      end
    end

    test "copies a binary that starts inside a byte" do
      <<_::3, data::binary-size(5000), _::5>> = aligned(:rand.bytes(5001))
      buffer = place_bytes(data)
      refute DeviceBuffer.zero_copy?(buffer)
      assert DeviceBuffer.read(buffer) == data
    end

    test "a binary that is appended to afterwards leaves its buffer unchanged" do
      grow = fn _, {data, placed} ->
        {data <> :rand.bytes(64), [{place_bytes(data), :erlang.md5(data)} | placed]}
      end

      {_data, placed} = Enum.reduce(1..500, {<<>>, []}, grow)
      for {buffer, digest} <- placed, do: assert(:erlang.md5(DeviceBuffer.read(buffer)) == digest)
    end

    test "what was read outlives its buffer, and the reuse of other memory" do
      data = :rand.bytes(3_000_000)
      buffer = place_bytes(aligned(data, 8))
      read = DeviceBuffer.read(buffer)
      DeviceBuffer.deallocate(buffer)
      zeros = aligned(<<0::3_000_000*8>>, 8)
      for _ <- 1..10, do: DeviceBuffer.deallocate(place_bytes(zeros))
      assert read == data
    end

    # The VM's JIT matches a few bits by loading a word that ends with them.
    test "the first bits of what was read can be matched" do
      code = """
      defmodule Bits, do: def(first(<<bits::12, _rest::bitstring>>), do: bits)
      client = EXLA.Client.fetch!(:host)

      reads =
        for megabytes <- 2..20 do
          data = :binary.copy(<<1>>, megabytes * 1_000_000)
          typespec = EXLA.Typespec.tensor({:u, 8}, {byte_size(data)})
          data = EXLA.DeviceBuffer.read(EXLA.DeviceBuffer.place_on_device(data, typespec, client, 0))
          {Bits.first(data), Base.encode64(binary_part(data, 0, 600)), data}
        end

      IO.write(inspect(Enum.uniq(Enum.map(reads, &elem(&1, 0)))))
      """

      assert in_new_vm(code) == {"[16]", 0}
    end

    test "a read that races a deallocation is whole, or raises" do
      data = :rand.bytes(200_000)

      for type <- [{:u, 8}, {:u, 4}], _ <- 1..50 do
        typespec = Typespec.tensor(type, {div(bit_size(data), elem(type, 1))})
        buffer = DeviceBuffer.place_on_device(data, typespec, target(), 0)
        spawn_link(fn -> DeviceBuffer.deallocate(buffer) end)

        try do
          assert DeviceBuffer.read(buffer) == data
        rescue
          error in RuntimeError -> assert error.message =~ "deleted or donated"
        end
      end
    end
  end

  describe "from_file/5" do
    @describetag :tmp_dir

    @tag :host
    test "reads from an offset into aligned memory", %{tmp_dir: dir} do
      {path, data} = {Path.join(dir, "weights é"), :rand.bytes(3_000_000)}
      File.write!(path, ["abc", data, "rest"])

      read =
        DeviceBuffer.read(DeviceBuffer.from_file(path, f32({750_000}), target(), 0, offset: 3))

      assert read == data
      assert DeviceBuffer.zero_copy?(place_bytes(read))

      assert values(DeviceBuffer.from_file(path, Typespec.tensor({:u, 4}, {3}), target(), 0)) == [
               6,
               1,
               6
             ]
    end

    test "names what is wrong with the file", %{tmp_dir: dir} do
      File.write!(Path.join(dir, "short"), "12345")
      load = &DeviceBuffer.from_file(Path.join(dir, &1), f32({1}), target(), 0, offset: &2)

      assert_raise ArgumentError, ~r/takes 4 bytes, but .*short has 3 from offset 2/, fn ->
        load.("short", 2)
      end

      assert_raise ArgumentError, ~r/:offset/, fn -> load.("short", -1) end
      assert_raise ArgumentError, ~r/not a regular file/, fn -> load.(".", 0) end

      assert_raise RuntimeError, ~r/cannot read .*absent: No such file/, fn ->
        load.("absent", 0)
      end
    end
  end
end
