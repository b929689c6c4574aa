defmodule EXLA.RetryTest do
  use EXLA.Case, async: true

  @moduletag :host
  @moduletag :tmp_dir

  # The handler adds a byte to a file each time that it is called, and then runs out of memory.
  setup %{tmp_dir: dir} do
    {log, target} = {Path.join(dir, "calls"), "exhausted_#{System.unique_integer([:positive])}"}
    File.write!(log, "")
    library = rust_library("test/fixtures/exhausted.rs", dir, [{"LOG", log}])
    EXLA.FFI.register(target, library, "exhausted")

    %{
      exhaust: &HLO.custom_call(target, &1, [u8({})], &2),
      calls: fn -> byte_size(File.read!(log)) end
    }
  end

  defp assert_out_of_memory(executable, arguments, opts \\ []) do
    assert_raise RuntimeError, ~r/^out of memory: .*the handler has no room/, fn ->
      Executable.run(executable, [arguments], opts)
    end
  end

  test "a run that has had no effect is tried once more", %{exhaust: exhaust, calls: calls} do
    assert_out_of_memory(compile([u8({})], &exhaust.([&1], [])), [buffer([1], u8({}))])
    assert calls.() == 2
  end

  test "so is one that fails before its first callback", %{exhaust: exhaust, calls: calls} do
    program = compile([], fn -> HLO.callback(:hook, exhaust.([], []), [u8({})]) end)
    assert_out_of_memory(program, [], callbacks: [hook: fn _ -> flunk("reached") end])
    assert calls.() == 2
  end

  test "a callback is not repeated", %{exhaust: exhaust, calls: calls} do
    {test, byte} = {self(), u8({})}
    program = compile([byte], &exhaust.(HLO.callback(:hook, [&1], [byte]), []))
    hook = fn operands -> tap(operands, fn _ -> send(test, :fired) end) end
    assert_out_of_memory(program, [buffer([1], byte)], callbacks: [hook: hook])
    assert_received :fired
    refute_received :fired
    assert calls.() == 1
  end

  test "an infeed takes one value", %{exhaust: exhaust} do
    client = stopped_on_exit(private_client())
    program = compile([], fn -> exhaust.(HLO.infeed([u8({})]), []) end, client: client)
    for byte <- [1, 2], do: feed(client, byte)
    assert_out_of_memory(program, [])
    assert only(Executable.await(Executable.run_async(echo(client), [[]]), 10_000)) == 2
  end

  test "a custom call with side effects is not repeated", %{exhaust: exhaust, calls: calls} do
    assert_out_of_memory(compile([], fn -> exhaust.([], side_effect: true) end), [])
    assert calls.() == 1
  end

  test "nor is a run that has consumed its argument", %{exhaust: exhaust, calls: calls} do
    # On a client that other tests keep busy, the run may take another lane, and be given a copy.
    client = stopped_on_exit(private_client())
    consume = &HLO.add(&1, hd(exhaust.([&1], [])))
    program = compile([u8({})], consume, donate: [{0, 0}], client: client)
    argument = place([1], u8({}), client)
    assert_out_of_memory(program, [argument])
    assert {calls.(), DeviceBuffer.deleted?(argument)} == {1, true}
  end

  test "what a callback's error says does not matter" do
    test = self()

    hook = fn _operands ->
      send(test, :fired)
      raise "cannot allocate: out of memory"
    end

    assert_raise RuntimeError, ~r/^(?!out of memory).*cannot allocate/s, fn ->
      Executable.run(relay(target()), [[buffer([1], u8({}))]], callbacks: [call: hook])
    end

    assert_received :fired
    refute_received :fired
  end

  test "a hook fires once when a kernel then finds the address space full" do
    code = ~S"""
    import EXLA.Case
    alias EXLA.StableHLO, as: HLO

    program =
      compile([f32({})], fn x ->
        [x] = HLO.callback(:hook, [x], [x.typespec])
        matrix = HLO.add(HLO.iota(f32({5000, 5000}), 0), x)
        HLO.custom_call("exla_cholesky", [matrix], [matrix.typespec])
      end)

    hook = fn operands ->
      IO.puts("fired")
      [pages | _] = String.split(File.read!("/proc/self/statm"))
      {size, 0} = System.cmd("getconf", ["PAGESIZE"])
      cap = String.to_integer(pages) * String.to_integer(String.trim(size)) + 80_000_000
      {"", 0} = System.cmd("prlimit", ["--pid=#{System.pid()}", "--as=#{cap}"])
      operands
    end

    try do
      EXLA.Executable.run(program, [[buffer([1], f32({}))]], callbacks: [hook: hook])
    rescue
      error in RuntimeError -> IO.puts(error.message)
    end
    """

    assert {"fired\nout of memory: " <> message, 0} = in_new_vm(code)
    assert message =~ "exla_cholesky: cannot allocate"
  end
end
