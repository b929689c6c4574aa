defmodule EXLA.PackedTest do
  use EXLA.Case, async: true

  alias EXLA.Pointer

  @moduletag :host

  @rows 4
  @side 128
  @bytes @side * @side * 4

  defp square, do: f32({@side, @side})
  defp filled(value), do: :binary.copy(<<value::float-32-native>>, @side * @side)

  defp weights(client, value),
    do: DeviceBuffer.place_on_device(filled(value), square(), client, 0)

  defp packed(client), do: Client.get_memory_statistics(client).packed

  defp dot(x, weights), do: HLO.dot(x, weights)

  defp program(client, fun \\ &dot/2, opts \\ []) do
    typespecs = [f32({@rows, @side}), square()]
    assert HLO.program(typespecs, &apply(fun, &1), platform: :host) =~ "exla_product"
    compile(typespecs, fun, [client: client, platform: :host] ++ opts)
  end

  # Each row sums to 1, so a product's every element is that of the weights.
  defp run(executable, weights) do
    means = buffer(List.duplicate(1 / @side, @rows * @side), f32({@rows, @side}))
    [[product | others]] = Executable.run(executable, [[means, weights]])
    assert [value] = Enum.uniq(values(product))
    DeviceBuffer.deallocate(product)
    if others == [], do: value, else: {value, hd(others)}
  end

  defp packed_weights(executable, value) do
    weights = weights(executable.client, value)
    assert [run(executable, weights), run(executable, weights)] == [value, value]
    weights
  end

  # The product, and the weights plus one. A plain sum would be taken for training, and not be fused.
  defp step(x, weights), do: [dot(x, weights), HLO.subtract(1, HLO.negate(weights))]

  test "a copy is made on reuse, serves every program, and is counted apart" do
    client = private_client()
    {product, weights} = {program(client), weights(client, 3)}

    assert {run(product, weights), packed(client)} == {3, 0}
    assert {run(product, weights), packed(client)} == {3, @bytes}
    assert {run(product, weights), packed(client)} == {3, @bytes}
    assert run(program(client, &HLO.negate(dot(&1, &2))), weights) == -3

    Client.reset_peak_memory(client)

    assert Client.get_memory_statistics(client) ==
             %{allocated: @bytes, peak: @bytes, per_device: %{0 => @bytes}, packed: @bytes}

    assert DeviceBuffer.read(weights) == filled(3)
  end

  test "a loop makes the copy within one run, and one of a binary goes with the run" do
    client = private_client()

    looping =
      program(client, fn x, weights ->
        hd(repeat(3, [x, weights], fn [x, weights] -> [dot(x, weights), weights] end))
      end)

    expected = @side ** 2 * 2 ** 3
    assert run(looping, BinaryBuffer.from_binary(filled(2), square())) == expected
    assert packed(client) == 0

    weights = weights(client, 2)
    assert {run(looping, weights), packed(client)} == {expected, @bytes}
    DeviceBuffer.deallocate(weights)
  end

  test "deallocation drops the copy at once, even if a binary points into the buffer" do
    client = private_client()
    weights = packed_weights(program(client), 1)
    binary = DeviceBuffer.read(weights)

    assert packed(client) == @bytes
    DeviceBuffer.deallocate(weights)
    assert {packed(client), binary} == {0, filled(1)}
  end

  test "so do collection and stopping the client" do
    client = private_client()
    product = program(client)
    kept = packed_weights(product, 1)

    Task.await(
      Task.async(fn ->
        weights = packed_weights(product, 2)
        assert {packed(client), run(product, weights)} == {2 * @bytes, 2}
      end)
    )

    eventually(fn -> assert packed(client) == @bytes end)
    Client.stop(client)
    assert {packed(client), DeviceBuffer.deleted?(kept)} == {0, true}
  end

  test "a buffer that takes the address of another does not take its copy" do
    product = program(private_client())
    for value <- 1..50, do: DeviceBuffer.deallocate(packed_weights(product, value))
  end

  test "a donation drops the copy, and what is written in its place gets its own" do
    client = private_client()
    {product, step} = {program(client), program(client, &step/2, donate: [{1, 1}])}

    last =
      Enum.reduce(1..4, weights(client, 1), fn value, weights ->
        assert [run(product, weights), run(product, weights)] == [value, value]
        assert packed(client) == @bytes
        {found, next} = run(step, weights)
        assert {found, packed(client)} == {value, 0}
        next
      end)

    assert run(product, last) == 5
  end

  test "weights that are new at each step are never copied" do
    client = private_client()

    for opts <- [[], [donate: [{1, 1}]]], step = program(client, &step/2, opts) do
      Enum.reduce(1..5, [weights(client, 1)], fn value, [weights | _] = all ->
        {found, next} = run(step, weights)
        assert {found, packed(client)} == {value, 0}
        [next | all]
      end)
    end
  end

  for mode <- [:local, :ipc], uses <- [0, 3] do
    test "a write through a pointer that is #{mode}, taken after #{uses} runs, is seen" do
      client = private_client()
      {product, weights} = {program(client), weights(client, 1)}
      for _ <- 1..unquote(uses)//1, do: assert(run(product, weights) == 1)
      assert packed(client) == min(unquote(uses), 1) * @bytes

      pointer = Pointer.from_buffer(weights, mode: unquote(mode), permissions: 0o600)
      imported = Pointer.to_buffer(pointer, square(), client, 0)
      assert packed(client) == 0

      for value <- 2..4 do
        overwrite(pointer, filled(value))
        assert [run(product, weights), run(product, imported)] == [value, value]
      end

      assert packed(client) == 0
    end
  end

  defp overwrite(%Pointer{kind: :local} = pointer, data),
    do: overwrite("/proc/self/mem", pointer.address, data)

  defp overwrite(%Pointer{kind: :ipc} = pointer, data),
    do: overwrite(Path.join("/dev/shm", pointer.handle), 0, data)

  defp overwrite(file, offset, data),
    do: :ok = File.open!(file, [:read, :write, :raw], &:file.pwrite(&1, offset, data))

  test "under :memory_limit a copy gives way to a buffer, and returns when there is room" do
    client = private_client(memory_limit: div(5 * @bytes, 2))
    product = program(client)
    first = packed_weights(product, 1)
    assert packed(client) == @bytes

    second = packed_weights(product, 2)
    assert {run(product, first), packed(client)} == {1, 0}
    assert_raise RuntimeError, ~r/^out of memory/, fn -> weights(client, 3) end

    DeviceBuffer.deallocate(second)
    assert {run(product, first), packed(client)} == {1, @bytes}

    assert {1.0, next} = run(program(client, &step/2), first)
    assert {packed(client), run(product, next), run(product, first)} == {0, 2, 1}
  end

  test ":packed_limit bounds the copies, and not the results" do
    for {limit, count} <- [{0, 0}, {@bytes - 1, 0}, {2 * @bytes, 2}, {:infinity, 3}] do
      client = private_client(packed_limit: limit)
      product = program(client)
      all = Enum.map(1..3, &packed_weights(product, &1))
      assert packed(client) == count * @bytes
      assert Enum.map(all, &run(product, &1)) == [1, 2, 3]
    end

    for limit <- [-1, 0.5, nil] do
      assert_raise ArgumentError, ~r/expected :packed_limit to be a number of bytes/, fn ->
        private_client(packed_limit: limit)
      end
    end
  end

  test "runs that ask at once share one copy" do
    client = private_client()
    product = program(client)

    for value <- 1..20 do
      weights = weights(client, value)
      tasks = for _ <- 1..8, do: Task.async(fn -> for _ <- 1..3, do: run(product, weights) end)
      assert tasks |> Task.await_many(60_000) |> List.flatten() |> Enum.uniq() == [value]
      assert packed(client) == @bytes
      DeviceBuffer.deallocate(weights)
    end
  end

  test "runs are right while their copies are pushed out and made again" do
    client = private_client(memory_limit: div(7 * @bytes, 2))
    product = program(client)
    all = for value <- 1..2, do: {value, weights(client, value)}

    tasks =
      for {value, weights} <- all ++ all do
        Task.async(fn -> for _ <- 1..100, do: assert(run(product, weights) == value) end)
      end

    for _ <- 1..200, do: DeviceBuffer.deallocate(weights(client, 0))
    Task.await_many(tasks, 60_000)
    for {_value, weights} <- all, do: DeviceBuffer.deallocate(weights)
    assert packed(client) == 0
  end

  test "the memory of a large copy goes back to the system" do
    code = """
    import EXLA.Case
    alias EXLA.{DeviceBuffer, Executable}
    typespecs = [f32({4, 4096}), f32({4096, 4096})]
    product = compile(typespecs, &EXLA.StableHLO.dot/2, platform: :host)
    [x, weights] = for typespec <- typespecs, do: hd(hd(Executable.run(compile([], fn -> EXLA.StableHLO.add(EXLA.StableHLO.iota(typespec, 0), 0.1) end), [[]])))

    # It keeps the buffer's own memory.
    binary = DeviceBuffer.read(weights)

    run = fn -> Executable.run(product, [[x, weights]]) end

    for action <- [run, run, fn -> DeviceBuffer.deallocate(weights) end] do
      action.()
      EXLA.NIF.cleanup_await()
      [_line, kilobytes] = Regex.run(~r/^RssAnon:\\s*(\\d+)/m, File.read!("/proc/self/status"))
      IO.puts(div(String.to_integer(kilobytes), 1024))
    end

    IO.puts(div(byte_size(binary), 2 ** 20))
    """

    assert {output, 0} = in_new_vm(code)
    [before, held, left, size] = output |> String.split() |> Enum.map(&String.to_integer/1)
    assert held - before > size / 2 and held - left > size / 2
  end

  describe "weights that a narrower type holds" do
    @wide 256

    # The results of three runs, and the bytes of the copies per weight.
    defp thrice(rows, values) do
      client = private_client()
      typespecs = [f32({rows, @wide}), f32({@wide, @wide})]
      executable = compile(typespecs, &dot/2, client: client, platform: :host)
      x = place(Enum.map(1..(rows * @wide), &:math.sin/1), hd(typespecs), client)
      weights = place(values, f32({@wide, @wide}), client)
      results = for _run <- 1..3, do: values(hd(hd(Executable.run(executable, [[x, weights]]))))
      size = div(packed(client), @wide * @wide)
      DeviceBuffer.deallocate(weights)
      assert packed(client) == 0
      {results, size}
    end

    defp multiples(levels, unit),
      do: for(n <- 1..(@wide * @wide), do: (rem(n * 37, 2 * levels) - levels) * unit)

    test "are copied in it, and give the same bits" do
      for values <- [multiples(128, 2.0 ** -70), multiples(1024, 2.0 ** -24)], rows <- [1, 5] do
        assert {[same, same, same], 2} = thrice(rows, values)
      end
    end

    test "are not taken for such if a single one needs f32" do
      for odd <- [0.1, 1025 * 2.0 ** -30, 1025 * 2.0 ** 10], {rows, size} <- [{1, 0}, {5, 4}] do
        values = List.replace_at(multiples(8, 1.0), -1, odd)
        assert {[same, same, same], ^size} = thrice(rows, values)
      end
    end
  end
end
