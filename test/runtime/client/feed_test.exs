defmodule EXLA.FeedTest do
  use EXLA.Case, async: true

  @moduletag :host_io

  doctest EXLA.StableHLO.Host

  setup do: %{client: stopped_on_exit(private_client(feed_capacity: 10_000))}

  defp passing(client, typespecs, rounds \\ 1) do
    compile([], fn -> repeat(rounds, [], fn [] -> HLO.outfeed(HLO.infeed(typespecs)) end) end,
      client: client
    )
  end

  test "one operation carries values of every type, fed before the run starts", %{client: client} do
    typespecs =
      for type <- Typespec.types(), shape <- [{}, {3}, {0}], do: Typespec.tensor(type, shape)

    data =
      for t <- typespecs,
          do: Data.encode(Enum.take(samples(t.type), Tuple.product(t.shape)), t.type)

    assert :ok = Client.to_infeed(client, 0, Enum.zip(data, typespecs))
    assert [[]] = Executable.run(passing(client, typespecs), [[]])
    assert drain(client, typespecs) == data
  end

  defp samples({:pred, _}), do: [1, 0, 1]
  defp samples({:c, _}), do: [{1.0, 2.0}, {0.0, -1.0}, {3.0, 0.5}]
  defp samples({kind, _}) when kind in [:s, :u], do: [1, 0, if(kind == :s, do: -2, else: 3)]
  defp samples(_float), do: [1.0, 0.0, -2.0]

  test "the program sees sub-byte elements in their order", %{client: client} do
    for {type, count} <- [{{:u, 2}, 7}, {{:u, 4}, 7}, {{:u, 4}, 9001}] do
      {narrow, wide} = {Typespec.tensor(type, {count}), u8({count})}
      numbers = Enum.take(Stream.cycle([0, 1, 2, 3, 3, 1, 0]), count)

      convert = fn ->
        [x, y] = HLO.infeed([narrow, wide])
        HLO.outfeed([HLO.convert(x, {:u, 8}), HLO.convert(y, type)])
      end

      data = [Data.encode(numbers, type), Data.encode(numbers, {:u, 8})]
      Client.to_infeed(client, 0, Enum.zip(data, [narrow, wide]))
      Executable.run(compile([], convert, client: client), [[]])
      assert drain(client, [wide, narrow]) == Enum.reverse(data)
    end
  end

  test "data may come in parts", %{client: client} do
    Client.to_infeed(client, 0, [{["ab", "", "c"], u8({3})}])
    Executable.run(passing(client, [u8({3})]), [[]])
    assert drain(client, [u8({3})]) == ["abc"]
  end

  test "full queues hold back both the feeder and the program, and keep the order", %{
    client: client
  } do
    block = u8({6000})
    blocks = for byte <- 1..20, do: :binary.copy(<<byte>>, 6000)
    fed = :counters.new(1, [])

    feeder =
      Task.async(fn ->
        for data <- blocks,
            do: Client.to_infeed(client, 0, [{data, block}]) && :counters.add(fed, 1, 1)
      end)

    await_blocked(feeder.pid, Client.Feeds)
    assert :counters.get(fed, 1) == 2

    # Two in each queue, and one in the program.
    run = Executable.run_async(passing(client, [block], 20), [[]])
    eventually(fn -> assert :counters.get(fed, 1) == 5 end)
    assert_raise RuntimeError, ~r/did not finish/, fn -> Executable.await(run, 50) end
    assert :counters.get(fed, 1) == 5

    assert drain(client, List.duplicate(block, 20)) == blocks
    assert Executable.await(run) == [[]]
    Task.await(feeder)
  end

  @tag :devices
  test "each device of each client has its own queues", %{client: other} do
    client = stopped_on_exit(private_client(device_count: 2))

    for {to, byte, id} <- [{other, 9, 0}, {client, 11, 1}, {client, 10, 0}],
        do: feed(to, byte, id)

    for id <- [0, 1],
        do: assert(only(Executable.run(echo(client), [[]], device_id: id)) == 10 + id)

    replicated = compile([], fn -> HLO.infeed([u8({})]) end, client: client, num_replicas: 2)
    for id <- [1, 0], do: feed(client, 20 + id, id)
    assert Enum.map(Executable.run(replicated, [[], []]), &only([&1])) == [20, 21]
  end

  test "an infeed of another typespec fails the run, and the next works", %{client: client} do
    echo = echo(client)
    Client.to_infeed(client, 0, [{<<1, 2>>, u8({2})}, {<<0::32>>, f32({})}])

    assert_raise RuntimeError,
                 ~r/infeed failed with INVALID_ARGUMENT: .*\(u8\).*\(u8\[2\], f32\)/,
                 fn ->
                   Executable.run(echo, [[]])
                 end

    feed(client, 7)
    assert only(Executable.run(echo, [[]])) == 7
  end

  test "an outfeed of another typespec raises, and stays", %{client: client} do
    feed(client, 7)
    Executable.run(passing(client, [u8({})]), [[]])

    assert_raise ArgumentError, ~r/expected f32\[2\] .* sent u8/, fn ->
      drain(client, [f32({2})])
    end

    assert drain(client, [u8({})]) == [<<7>>]
  end

  test "bad arguments are refused", %{client: client} do
    dead = tap(spawn(fn -> :ok end), &kill/1)

    for {message, call} <- [
          {"takes 4 bytes, but the data has 1", &Client.to_infeed(&1, 0, [{<<1>>, f32({})}])},
          {"a list of {data, typespec}", &Client.to_infeed(&1, 0, [<<1>>])},
          {"a device id", &Client.to_infeed(&1, 1, [])},
          {"a list of typespecs", &Client.from_outfeed(&1, 0, u8({}), self(), :ref)},
          {"a pid", &Client.from_outfeed(&1, 0, [u8({})], :name, :ref)},
          {"not alive", &Client.from_outfeed(&1, 0, [u8({})], dead, :ref)}
        ] do
      assert Exception.message(assert_raise(ArgumentError, fn -> call.(client) end)) =~ message
    end
  end

  test "a reader that dies takes no data, not even a part", %{client: client} do
    pass = passing(client, [u8({})])
    reader = spawn(fn -> drain(client, [u8({}), u8({})]) end)
    feed(client, 1)
    Executable.run(pass, [[]])
    await_blocked(reader, Client.Feeds)
    kill(reader)
    feed(client, 2)
    Executable.run(pass, [[]])
    assert drain(client, [u8({}), u8({})]) == [<<1>>, <<2>>]
  end

  test "another process is sent each value as it comes", %{client: client} do
    test = self()
    run = Executable.run_async(passing(client, [u8({})], 2), [[]])
    reader = Task.async(fn -> Client.from_outfeed(client, 0, [u8({}), u8({})], test, :out) end)

    for byte <- 1..2 do
      feed(client, byte)
      assert_receive {:out, <<^byte>>}
    end

    assert {Task.await(reader), Executable.await(run)} == {:ok, [[]]}
  end

  test "a run whose caller has died takes no data", %{client: client} do
    echo = echo(client)

    for byte <- 1..20 do
      caller = spawn(fn -> Executable.run(echo, [[]]) end)
      await_blocked(caller, Executable.Run)
      kill(caller)
      feed(client, byte)
      assert only(Executable.run(echo, [[]])) == byte
    end
  end

  test "any number of processes can wait, holding no scheduler", %{client: client} do
    readers = for _ <- 1..100, do: Task.async(fn -> drain(client, [u8({})]) end)
    Enum.each(readers, &await_blocked(&1.pid, Client.Feeds))
    run = Executable.run_async(passing(client, [u8({})], 100), [[]])
    for byte <- 1..100, do: feed(client, byte)
    assert Enum.sort(Task.await_many(readers, 60_000)) == for(byte <- 1..100, do: [<<byte>>])
    Executable.await(run)
  end

  describe "in a program given as text" do
    for {syntax, infeed, outfeed} <- [
          {"properties", ~S|<{infeed_config = "}>", layout = [[0]]}>|,
           ~S|<{outfeed_config = ""}> {a.b}|},
          {"attributes", ~S|{infeed_config = "\"", layout = [[0]]}|, ~S|{outfeed_config = "//"}|}
        ] do
      test "feeds work with #{syntax}, also after a dump", %{client: client} do
        text = """
        // "stablehlo.infeed"(%not) is a comment, with one " too many
        func.func @main() -> () attributes {a.note = "\\"stablehlo.outfeed\\"(%no)"} {
          %t = stablehlo.create_token : !stablehlo.token
          %in:2 = "stablehlo.infeed"(%t) #{unquote(infeed)}
            : (!stablehlo.token) -> (tensor<2xui8>, !stablehlo.token) loc("stablehlo.infeed"("f.py":1:1))
          %sum = stablehlo.add %in#0, %in#0 : tensor<2xui8>
          %out = "stablehlo.outfeed"(%sum, // )
            %in#1) #{unquote(outfeed)} : (tensor<2xui8>, !stablehlo.token) -> !stablehlo.token
          return
        }
        """

        compiled = Executable.compile(client, text)

        for executable <- [compiled, Executable.load(client, Executable.dump(compiled))] do
          Client.to_infeed(client, 0, [{<<1, 2>>, u8({2})}])
          Executable.run(executable, [[]])
          assert drain(client, [u8({2})]) == [<<2, 4>>]
        end
      end
    end
  end

  test "bytecode with a feed is refused", %{client: client} do
    assert_raise ArgumentError, ~r/cannot be compiled from bytecode/, fn ->
      Executable.compile(client, File.read!("test/fixtures/infeed.mlirbc"))
    end
  end
end
