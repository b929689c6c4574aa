defmodule EXLA.DumpTest do
  use EXLA.Case, async: true

  alias EXLA.Executable.Dump

  setup_all do
    executable = compile([f32({2})], &HLO.add(&1, &1), donate: [{0, 0}])
    %{executable: executable, dump: Executable.dump(executable)}
  end

  defp assert_doubles(%Executable{client: client, device_id: id} = executable) do
    assert [[output]] = Executable.run(executable, [[place([1, 2], f32({2}), client, id)]])
    assert values(output) == [2.0, 4.0]
  end

  test "loads on another client, as the same executable", %{executable: executable, dump: dump} do
    loaded =
      Executable.load(
        Client.fetch!(:two_devices),
        :erlang.binary_to_term(:erlang.term_to_binary(dump))
      )

    assert_doubles(loaded)
    assert Executable.fingerprint(loaded) == Executable.fingerprint(executable)
    assert Executable.memory_analysis(loaded).aliased == 8
    assert_doubles(Executable.load(target(), Executable.dump(loaded)))
  end

  @tag :devices
  test "keeps its device" do
    client = Client.fetch!(:two_devices)
    dump = Executable.dump(compile([f32({2})], &HLO.add(&1, &1), client: client, device_id: 1))
    assert_doubles(%Executable{device_id: 1} = Executable.load(client, dump))
  end

  test "uses the machine code here, and the source anywhere else", %{dump: dump} do
    assert_doubles(Executable.load(target(), Dump.seal(%{dump | source: "not a program"})))

    assert_doubles(
      Executable.load(target(), Dump.seal(%{dump | identity: "elsewhere", serialized: "foreign"}))
    )
  end

  test "format 1 loads" do
    assert_doubles(
      Executable.load(
        target(),
        :erlang.binary_to_term(File.read!("test/fixtures/double.v1.dump"))
      )
    )
  end

  test "damage anywhere is refused", %{dump: dump} do
    flipped =
      for key <- [:serialized, :source], at <- 0..(byte_size(dump[key]) - 1)//7 do
        <<before::binary-size(^at), byte, rest::binary>> = dump[key]
        %{dump | key => <<before::binary, Bitwise.bxor(byte, 1), rest::binary>>}
      end

    for damaged <- [
          %{dump | num_replicas: 2},
          %{dump | serialized: ""},
          Map.delete(dump, :source) | flipped
        ] do
      assert_raise ArgumentError, ~r/damaged/, fn -> Executable.load(target(), damaged) end
    end
  end

  test "a later format, or anything else, is refused", %{dump: dump} do
    assert_raise ArgumentError, ~r/dumped in format 99/, fn ->
      Executable.load(target(), %{dump | version: 99})
    end

    assert_raise ArgumentError, ~r/expected a map from/, fn ->
      Executable.load(target(), %{serialized: "x"})
    end
  end
end
