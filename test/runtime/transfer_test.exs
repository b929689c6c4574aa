defmodule EXLA.TransferTest do
  use EXLA.Case, async: true

  defp allocated(client), do: Client.get_memory_statistics(client).allocated

  describe "chunks" do
    test "of any sizes give the whole, which a program can use" do
      :rand.seed(:exsss, 1)

      for {type, count} <- [{{:u, 8}, 0}, {{:u, 4}, 7}, {{:f, 32}, 1}, {{:s, 32}, 300_000}] do
        typespec = Typespec.tensor(type, {count})
        data = :rand.bytes(Typespec.bytes(typespec))

        cuts =
          Enum.sort([0, 0, byte_size(data) | for(_ <- 1..5, do: Enum.random(0..byte_size(data)))])

        chunks =
          cuts
          |> Stream.chunk_every(2, 1, :discard)
          |> Stream.map(fn [from, to] -> binary_part(data, from, to - from) end)

        buffer = DeviceBuffer.from_chunks(chunks, typespec, target(), 0)
        [[copy]] = Executable.run(compile([typespec], & &1), [[buffer]])
        size = Typespec.bits(typespec)
        assert <<expected::bitstring-size(^size), _padding::bitstring>> = data
        assert DeviceBuffer.read(copy) == expected
      end
    end

    test "that are too few or too many, or that raise, leave nothing behind" do
      client = private_client(memory_limit: 4)

      for {chunks, message} <- [
            {["ab"], ~r/takes 4 bytes, but the chunks have 2$/},
            {["abc", "de"], ~r/takes 4 bytes, but the chunks have 5 or more/},
            {["ab", :cd], ~r/a stream of binaries, got: :cd/},
            {"abcd", ~r/a stream of binaries/},
            {Stream.map(1..2, &if(&1 == 1, do: "ab", else: raise(ArgumentError, "lost"))),
             ~r/lost/}
          ] do
        assert_raise ArgumentError, message, fn ->
          DeviceBuffer.from_chunks(chunks, u8({4}), client, 0)
        end

        assert allocated(client) == 0
      end

      assert_raise RuntimeError, ~r/memory_limit/, fn ->
        DeviceBuffer.from_chunks([], u8({5}), client, 0)
      end
    end

    test "of a process that is killed are freed" do
      {client, test} = {private_client(), self()}

      stuck =
        Stream.map(
          1..2,
          &if(&1 == 1, do: "ab", else: send(test, :stuck) && Process.sleep(:infinity))
        )

      sender = spawn(fn -> DeviceBuffer.from_chunks(stuck, u8({4}), client, 0) end)
      assert_receive :stuck
      assert allocated(client) == 4
      kill(sender)
      eventually(fn -> assert allocated(client) == 0 end)
    end

    @tag :tmp_dir
    test "carry a file that is longer than two of them", %{tmp_dir: dir} do
      {path, data} = {Path.join(dir, "data"), :binary.copy(:rand.bytes(1_000_003), 35)}
      File.write!(path, ["head", data, "tail"])
      on_exit(fn -> File.rm(path) end)
      buffer = DeviceBuffer.from_file(path, u8({byte_size(data)}), target(), 0, offset: 4)
      assert :erlang.md5(DeviceBuffer.read(buffer)) == :erlang.md5(data)
    end
  end

  describe "a memory space" do
    test "keeps a buffer until a program needs it" do
      client = private_client()
      double = compile([u8({2})], &HLO.add(&1, &1), client: client)
      pinned = DeviceBuffer.copy_to_memory_space(place([3, 4], u8({2}), client), "pinned_host")
      again = DeviceBuffer.copy_to_memory_space(pinned, "pinned_host")
      assert {DeviceBuffer.memory_space(again), values(again)} == {"pinned_host", [3, 4]}

      assert_raise ArgumentError, ~r/argument 0 is not in its device's own/, fn ->
        Executable.run(double, [[pinned]])
      end

      assert_raise ArgumentError, ~r/own memory space/, fn -> EXLA.Pointer.from_buffer(pinned) end

      for back <- [
            DeviceBuffer.copy_to_memory_space(pinned, "device"),
            DeviceBuffer.copy_to_device(pinned, client, 0)
          ] do
        assert DeviceBuffer.memory_space(back) == "device"
        assert values(hd(hd(Executable.run(double, [[back]])))) == [6, 8]
      end
    end

    test "that the device lacks is refused, with those that it has" do
      assert_raise ArgumentError, ~r/no memory space "attic", only .*"pinned_host"/, fn ->
        DeviceBuffer.copy_to_memory_space(place_bytes("a"), "attic")
      end
    end
  end

  @tag :cpu
  test "the CPU plugin says that it cannot map a binary" do
    assert_raise RuntimeError, ~r/DmaMap failed with UNIMPLEMENTED/, fn ->
      Client.dma_map(target(), "data")
    end
  end

  @tag :cuda
  test "a GPU takes data from a mapped binary" do
    data = :rand.bytes(10_000_000)
    mapping = Client.dma_map(target(), data)
    assert DeviceBuffer.read(place_bytes(data)) == data
    assert {Client.dma_unmap(mapping), Client.dma_unmap(mapping)} == {:ok, :ok}
  end
end
