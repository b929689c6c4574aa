defmodule EXLA.SchedulerTest do
  use EXLA.Case, async: true

  # With one scheduler, a process can see another inside a NIF only if that NIF is off the scheduler.
  @script ~S"""
  alias EXLA.{Client, DeviceBuffer, Executable, Typespec}
  alias EXLA.StableHLO, as: HLO

  watch = fn name, work ->
    task = Task.async(work)

    seen =
      Stream.repeatedly(fn -> Process.sleep(1) && Process.info(task.pid, :current_function) end)
      |> Stream.take_while(& &1)
      |> Enum.count(&match?({_, {module, _, _}} when module in [:exla_nif, EXLA.NIF, EXLA.Executable, EXLA.Executable.Run], &1))

    IO.puts("#{name} #{seen > 1}")
    Task.await(task)
  end

  client = Client.fetch!(:host)
  square = Typespec.tensor({:f, 32}, {64, 64})

  program =
    HLO.program([square], fn [x] ->
      HLO.while(
        [HLO.constant(0, {:s, 32}), x],
        fn [round, _] -> HLO.compare(round, :lt, 2000) end,
        fn [round, x] -> [HLO.add(round, 1), Enum.reduce(1..20, x, fn _, x -> HLO.tanh(HLO.dot(x, x)) end)] end
      )
    end)

  executable = watch.("compile", fn -> Executable.compile(client, program) end)
  x = DeviceBuffer.place_on_device(<<0::64*64*32>>, square, client, 0)
  watch.("run", fn -> Executable.run(executable, [[x]]) end)

  <<_, large::binary>> = :binary.copy(<<0::8000>>, 300_000)
  bytes = Typespec.tensor({:u, 8}, {byte_size(large)})
  watch.("place", fn -> DeviceBuffer.place_on_device(large, bytes, client, 0) end)
  """

  test "a long compilation, run or transfer leaves the only scheduler free" do
    assert in_new_vm(@script, erl: "+S 1:1") == {"compile true\nrun true\nplace true\n", 0}
  end

  @tag :host
  test "only a program that is certain to be quick runs inline" do
    inline? = fn typespec, fun ->
      data = :binary.copy(<<0>>, Typespec.bytes(typespec))
      executable = compile([typespec], fun, client: private_client())
      is_list(EXLA.NIF.run_inline(executable.ref, 0, [[{typespec, data}]]))
    end

    assert inline?.(f32({4}), &HLO.add(&1, 1))
    refute inline?.(f32({2000}), &HLO.add(&1, 1))
    refute inline?.(f32({1_000_000}), & &1)

    refute inline?.(f32({}), fn x ->
             HLO.while([x], fn [x] -> HLO.compare(x, :lt, 9) end, fn [x] -> [HLO.add(x, 1)] end)
           end)
  end
end
