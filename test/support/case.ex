defmodule EXLA.Case do
  @moduledoc "Aliases and helpers for tests of the runtime."

  use ExUnit.CaseTemplate

  alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, StableHLO, Typespec}
  alias EXLA.Test.{Data, Target}

  using do
    quote do
      import EXLA.Case, warn: false

      alias EXLA.{BinaryBuffer, Client, DeviceBuffer, Executable, Typespec}, warn: false
      alias EXLA.StableHLO, as: HLO, warn: false
      alias EXLA.Test.Data, warn: false
    end
  end

  defdelegate target, to: Target, as: :client

  def f32(shape), do: Typespec.tensor({:f, 32}, shape)
  def s32(shape), do: Typespec.tensor({:s, 32}, shape)
  def u8(shape), do: Typespec.tensor({:u, 8}, shape)

  @doc "A client that no other test uses, so that its statistics are the caller's alone."
  def private_client(options \\ []), do: Client.fetch!(configure_client(options))

  @doc "A GPU's client has the devices that there are, however many were asked for."
  def last_device(client), do: client.device_count - 1

  @doc "A client that has done host I/O has dozens of threads."
  def stopped_on_exit(client), do: tap(client, &on_exit(fn -> Client.stop(&1) end))

  def configure_client(options) do
    name = :"client_#{System.unique_integer([:positive])}"

    :global.trans({:exla_clients, self()}, fn ->
      Application.put_env(:exla, :clients, [
        {name, Target.options(options)} | Application.get_env(:exla, :clients, [])
      ])
    end)

    name
  end

  def place(values, typespec, client \\ target(), device_id \\ 0) do
    DeviceBuffer.place_on_device(Data.encode(values, typespec.type), typespec, client, device_id)
  end

  def place_bytes(data, client \\ target()) do
    DeviceBuffer.place_on_device(data, u8({byte_size(data)}), client, 0)
  end

  def buffer(values, typespec),
    do: BinaryBuffer.from_binary(Data.encode(values, typespec.type), typespec)

  def values(%BinaryBuffer{data: data, typespec: typespec}), do: Data.decode(data, typespec.type)
  def values(buffer), do: Data.decode(DeviceBuffer.read(buffer), buffer.typespec.type)

  @doc "A binary with the same bytes, that starts `offset` bytes after a multiple of 64."
  def aligned(data, offset \\ 0) do
    padded = <<0::size(offset * 8), data::binary, 0::size(4096 * 8)>>
    padded |> place_bytes() |> DeviceBuffer.read() |> binary_part(offset, byte_size(data))
  end

  def compile(typespecs, fun, opts \\ []) do
    {client, opts} = Keyword.pop_lazy(opts, :client, &target/0)
    {program_opts, opts} = Keyword.split(opts, [:donate, :platform])
    Executable.compile(client, StableHLO.program(typespecs, &apply(fun, &1), program_opts), opts)
  end

  @doc "In a program: passes `state` through `body` `count` times."
  def repeat(count, state, body) do
    [StableHLO.constant(0, {:s, 32}) | state]
    |> StableHLO.while(&StableHLO.compare(hd(&1), :lt, count), fn [round | state] ->
      [StableHLO.add(round, 1) | body.(state)]
    end)
    |> tl()
  end

  @doc "A program that returns the byte that it is fed."
  def echo(client), do: compile([], fn -> StableHLO.infeed([u8({})]) end, client: client)

  @doc "A program that passes a byte through the callback `:call`."
  def relay(client),
    do: compile([u8({})], &StableHLO.callback(:call, [&1], [u8({})]), client: client)

  @doc "A program that calls `:started`, and then computes for `rounds`."
  def busy(client, rounds) do
    compile(
      [f32({})],
      fn x ->
        [x] = StableHLO.callback(:started, [x], [x.typespec])
        repeat(rounds, [x], fn [x] -> [StableHLO.cosine(x)] end)
      end,
      client: client
    )
  end

  def feed(client, byte, device_id \\ 0),
    do: Client.to_infeed(client, device_id, [{<<byte>>, u8({})}])

  def drain(client, typespecs, device_id \\ 0) do
    ref = make_ref()
    :ok = Client.from_outfeed(client, device_id, typespecs, self(), ref)
    for _ <- typespecs, do: receive(do: ({^ref, data} -> data), after: (0 -> flunk("not sent")))
  end

  @doc "The one number that a run has returned."
  def only([[buffer]]), do: hd(values(buffer))

  @doc "Waits until a process is blocked inside `module`."
  def await_blocked(pid, module) do
    eventually(fn ->
      assert [status: :waiting, current_function: {^module, _, _}] =
               Process.info(pid, [:status, :current_function])
    end)
  end

  def kill(pid) do
    monitor = Process.monitor(pid)
    Process.exit(pid, :kill)
    assert_receive {:DOWN, ^monitor, _, _, _}
  end

  def census, do: {Process.list(), File.ls!("/proc/self/task"), File.ls!("/proc/self/fd")}

  def assert_nothing_new(before) do
    eventually(fn ->
      for {now, then} <- Enum.zip(Tuple.to_list(census()), Tuple.to_list(before)),
          do: assert(now -- then == [])
    end)
  end

  @doc "Runs `fun` on `{type, shape, values}` inputs, and returns its outputs in that form."
  def compute(inputs, fun) do
    buffers =
      for {type, shape, values} <- inputs,
          do: BinaryBuffer.from_binary(Data.encode(values, type), Typespec.tensor(type, shape))

    built = fn values ->
      tap(
        List.wrap(apply(fun, values)),
        &Process.put(:inferred, Enum.map(&1, fn v -> v.typespec end))
      )
    end

    executable =
      Executable.compile(
        target(),
        StableHLO.program(Enum.map(buffers, & &1.typespec), built, platform: target().platform)
      )

    assert executable.output_typespecs == Process.delete(:inferred)
    [outputs] = Executable.run(executable, [buffers])
    for output <- outputs, do: {output.typespec.type, output.typespec.shape, values(output)}
  end

  @doc "Asserts that `fun` calls the host's `kernel`, which gives what the plain lowering does."
  def assert_as_plain(kernel, inputs, fun, same? \\ &(&1 === &2)) do
    [plain, native] =
      for platform <- [nil, :host] do
        # The fused kernel would take a large argument for weights.
        computed = &fun.(StableHLO.optimization_barrier(&1))
        program = StableHLO.program(Enum.map(inputs, & &1.typespec), computed, platform: platform)
        assert program =~ kernel == (platform == :host)
        [outputs] = Executable.run(Executable.compile(target(), program), [inputs])
        Enum.flat_map(outputs, &values/1)
      end

    assert Enum.reject(Enum.zip(native, plain), fn {x, y} -> same?.(x, y) end) |> Enum.take(3) ==
             [],
           "#{kernel} differs for #{Enum.map_join(inputs, ", ", & &1.typespec)}"
  end

  @doc "Reads the cases that a script in test/reference has recorded."
  def reference(name) do
    {:ok, cases} = :file.consult(Path.expand("../reference/#{name}.terms", __DIR__))
    cases
  end

  def assert_computes(inputs, expected, fun) do
    outputs = compute(inputs, fun)

    assert Enum.map(outputs, &Tuple.delete_at(&1, 2)) ==
             Enum.map(expected, &Tuple.delete_at(&1, 2))

    for {{type, _, found}, {_, _, wanted}} <- Enum.zip(outputs, expected) do
      assert Enum.all?(Enum.zip_with(found, wanted, &Data.close?(&1, &2, type))),
        left: found,
        right: wanted
    end
  end

  @doc "Waits for what happens on another thread, and fails if it never does."
  def eventually(check, attempts \\ 1000) do
    check.()
  rescue
    error in ExUnit.AssertionError ->
      if attempts == 0, do: reraise(error, __STACKTRACE__)
      Process.sleep(10)
      eventually(check, attempts - 1)
  end

  def code_path_flags do
    for app <- [:exla, :nx, :complex, :telemetry],
        path = :code.lib_dir(app),
        is_list(path),
        flag <- ["-pa", "#{path}/ebin"],
        do: flag
  end

  @doc "Compiles a file of Rust to a shared library in `directory`."
  def rust_library(source, directory, env \\ []) do
    library = Path.join(directory, "lib#{Path.basename(source, ".rs")}.so")
    arguments = ~w(--edition=2024 --crate-type=cdylib -Dwarnings -O -o) ++ [library, source]
    assert {"", 0} = System.cmd("rustc", arguments, env: env, stderr_to_stdout: true)
    library
  end

  @doc "Runs code in a new VM that has the application, and returns its output and exit status."
  def in_new_vm(code, opts \\ []) do
    script = """
    Application.put_env(:exla, :clients, #{inspect(Target.clients())})
    Application.put_env(:exla, :disk_cache, #{inspect(Application.get_env(:exla, :disk_cache))})
    {:ok, _} = Application.ensure_all_started(:exla)
    #{code}
    """

    arguments = code_path_flags() ++ ["--erl", opts[:erl] || "", "-e", script]
    System.cmd("elixir", arguments, env: opts[:env] || [], stderr_to_stdout: true)
  end
end
