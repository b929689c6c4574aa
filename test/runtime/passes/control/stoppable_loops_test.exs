defmodule EXLA.Passes.StoppableLoopsTest do
  use EXLA.PassCase

  @moduletag :host

  @one [floats({}, [1.0])]

  defp first(x), do: x |> HLO.slice(for _ <- HLO.Value.axes(x), do: 0..0) |> HLO.reshape({})

  # The cosine stays positive, which XLA cannot know.
  defp forever(x, step \\ &HLO.cosine/1),
    do: hd(HLO.while([x], &HLO.compare(first(hd(&1)), :gt, -2), &[step.(hd(&1))]))

  defp times(count, x, step), do: hd(repeat(count, [x], &[step.(hd(&1))]))

  defp endless do
    wide = &HLO.broadcast(&1, {64, 64})
    branch = &hd(HLO.branch(HLO.compare(first(&1), :gt, -2), fn -> [&2.(&1)] end, fn -> [&1] end))

    [
      scalars: &forever/1,
      alternating: &forever(&1, fn x -> HLO.negate(x) end),
      integers: &forever(HLO.convert(&1, {:s, 32}), fn n -> HLO.bitwise_xor(n, 1) end),
      tensors: &forever(wide.(&1)),
      kernels: &forever(wide.(&1), fn x -> HLO.tanh(HLO.dot(x, x)) end),
      counted: &times(2_000_000_000, &1, fn x -> times(1000, x, fn y -> HLO.cosine(y) end) end),
      counting_bytes:
        &HLO.while([HLO.constant(0, {:u, 8}), &1], fn [_n, x] -> HLO.compare(x, :gt, -2) end, fn [
                                                                                                   n,
                                                                                                   x
                                                                                                 ] ->
          [HLO.add(n, 1), HLO.cosine(x)]
        end),
      in_a_short_loop: &times(3, &1, fn x -> forever(x) end),
      in_a_loop_of_tensors: &times(3, wide.(&1), fn x -> HLO.add(x, forever(first(x))) end),
      three_deep: &forever(&1, fn x -> forever(x, fn y -> forever(y) end) end),
      in_a_condition:
        &hd(
          HLO.while([&1], fn [x] -> HLO.compare(forever(x), :gt, -2) end, fn [x] ->
            [HLO.negate(x)]
          end)
        ),
      in_a_branch: &branch.(&1, fn x -> forever(x) end),
      in_a_branch_in_a_loop: &times(3, wide.(&1), fn x -> branch.(x, fn y -> forever(y) end) end),
      in_a_reducer: &HLO.reduce(wide.(&1), &1, [0], fn x, y -> forever(HLO.minimum(x, y)) end),
      side_by_side: &[forever(&1), forever(wide.(&1)), forever(forever(HLO.negate(&1)))]
    ]
  end

  defp start(client, fun, opts \\ []) do
    executable = compile([f32({})], fun, client: client, platform: :host)
    run = Executable.run_async(executable, [[buffer([1.0], f32({}))]], opts)
    tap(run, fn _run -> eventually(fn -> assert started?(run) end) end)
  end

  defp started?(run), do: Executable.Run.queued_microseconds(run) > 0

  # With `max_inflight: 1`, nothing else runs until the loop has left its lane.
  defp assert_free(client) do
    run = Executable.run_async(compile([], fn -> HLO.iota(u8({9}), 0) end, client: client), [[]])
    assert only(Executable.await(run)) == 0
  end

  test "a cancelled loop of any shape ends" do
    client = private_client(max_inflight: 1)

    for {name, fun} <- endless() do
      run = start(client, fun)
      assert_raise RuntimeError, ~r/did not finish/, fn -> Executable.await(run, 20) end
      Executable.cancel(run)
      assert_raise RuntimeError, ~r/cancelled/, fn -> Executable.await(run) end
      assert Task.yield(Task.async(fn -> assert_free(client) end), 20_000), "#{name} goes on"
    end

    eventually(fn -> :erlang.garbage_collect() && assert Client.live_buffers(client) == [] end)
  end

  test "loops end when their callers are killed" do
    {client, test} = {private_client(threads: 2), self()}

    for _lane <- 1..2 do
      caller = spawn(fn -> send(test, start(client, &forever/1)) && Process.sleep(:infinity) end)
      assert_receive %Executable.Run{}
      kill(caller)
    end

    assert_free(client)
  end

  test "loops end when their client stops" do
    code = """
    import EXLA.Case
    require ExUnit.Assertions
    alias EXLA.StableHLO, as: HLO
    lanes = fn -> Enum.count(Path.wildcard("/proc/self/task/*/comm"), &(File.read(&1) == {:ok, "exla_lane\\n"})) end
    forever = fn x -> HLO.while([x], &HLO.compare(hd(&1), :gt, -2), &[HLO.cosine(hd(&1))]) end
    EXLA.Executable.run_async(compile([f32({})], forever, platform: :host), [[buffer([1.0], f32({}))]])
    eventually(fn -> ExUnit.Assertions.assert(lanes.() == 1) end)
    Process.sleep(50)
    EXLA.Client.stop(:host)
    eventually(fn -> ExUnit.Assertions.assert(lanes.() == 0) end)
    """

    assert in_new_vm(code) == {"", 0}
  end

  test "no callback or outfeed gets what a stopped loop leaves" do
    {client, test} = {stopped_on_exit(private_client(lanes: 1)), self()}

    for deliver <- [&HLO.callback(:got, [&1], []), &HLO.outfeed([&1])] do
      run = start(client, &deliver.(forever(&1)), callbacks: [got: &send(test, {:got, &1})])
      Executable.cancel(run)
    end

    Executable.await(start(client, &HLO.outfeed([HLO.add(&1, 6)])))
    assert drain(client, [f32({})]) == [<<7.0::float-32-native>>]
    refute_received {:got, _}
  end

  test "another library's handler is called only if the loop before it was not stopped" do
    client = private_client(max_inflight: 1)
    # A factorization's handler has a name that is not ours.
    factor =
      &HLO.custom_call("qr_cpu_custom_call_f32", [HLO.reshape(&1, {1, 1})], [
        f32({1, 1}),
        f32({1, 1})
      ])

    long = &factor.(times(9_000_000, &1, fn x -> HLO.add(x, 1) end))

    assert text(@one, long) =~ "exla_unless_stopped"
    refute text(@one, &forever/1) =~ "exla_unless_stopped"
    assert Enum.product(run(@one, long)) == 9_000_001

    Executable.cancel(start(client, &factor.(forever(&1))))
    assert_free(client)
  end

  test "all the lanes that only compute are used" do
    client = private_client(threads: 8)
    executable = compile([f32({})], &forever/1, client: client, platform: :host)
    runs = for _ <- 1..12, do: Executable.run_async(executable, [[buffer([1.0], f32({}))]])
    eventually(fn -> assert Enum.count(runs, &started?/1) == 8 end)
    Enum.each(runs, &Executable.cancel/1)
  end

  test "callers see nothing of the flag, in a run, a donation or a dump" do
    count =
      &hd(HLO.while([&1], fn [x] -> HLO.compare(x, :lt, &2) end, fn [x] -> [HLO.add(x, 1)] end))

    executable = compile([f32({}), f32({})], count, platform: :host, donate: [{0, 0}])

    for executable <- [executable, Executable.load(target(), Executable.dump(executable))] do
      assert only(Executable.run(executable, [[place([1], f32({})), place([500], f32({}))]])) ==
               500

      assert_raise ArgumentError, ~r/takes 2 argument/, fn -> Executable.run(executable, [[]]) end
    end
  end

  test "it leaves alone a loop that is known to be short" do
    refute fires?(:stoppable_loops, @one, &times(1000, &1, fn x -> HLO.cosine(x) end))

    assert fires?(
             :stoppable_loops,
             @one,
             &times(1000, HLO.broadcast(&1, {9000}), fn x -> HLO.cosine(x) end)
           )

    # This counter wraps around, and never passes its limit.
    wrapping = fn _x ->
      HLO.while([HLO.constant(0, {:u, 8})], &HLO.compare(hd(&1), :le, 255), &[HLO.add(hd(&1), 1)])
    end

    assert fires?(:stoppable_loops, @one, wrapping)
  end

  test "a step ends between its costly operations" do
    client = private_client(max_inflight: 1)
    spectrum = &HLO.real(HLO.fft(HLO.convert(&1, {:c, 64}), :fft, [300]))

    for operation <- [&HLO.dot(&1, &1), spectrum] do
      step = &HLO.cosine(operation.(&1))
      program = &forever(HLO.broadcast(&1, {300, 300}), step)
      # With its check of the flag made always true, only the operations themselves can stop it.
      deaf =
        String.replace(text(@one, program), "comparison_direction EQ", "comparison_direction GE")

      assert deaf != text(@one, program)

      run = Executable.run_async(Executable.compile(client, deaf), [[buffer([1.0], f32({}))]])
      assert_raise RuntimeError, ~r/did not finish/, fn -> Executable.await(run, 50) end
      Executable.cancel(run)
      assert_free(client)
    end
  end

  describe "among devices that wait for each other" do
    setup do: %{client: private_client(device_count: 4)}

    defp mean(x, groups), do: x |> HLO.all_reduce(groups) |> HLO.divide(4) |> HLO.cosine()

    defp assert_stops(client, program, input, opts) do
      executable = Executable.compile(client, program, opts)
      inputs = List.duplicate([input], 4)

      # Such programs run one at a time, so each start shows that the run before has ended.
      for wait <- [30, 1, 2, 3, 0] do
        run = Executable.run_async(executable, inputs)
        eventually(fn -> assert started?(run) end)
        assert_raise RuntimeError, ~r/did not finish/, fn -> Executable.await(run, wait) end
        Executable.cancel(run)
      end
    end

    test "replicas stop together", %{client: client} do
      ring = &HLO.collective_permute(&1, [{0, 1}, {1, 2}, {2, 3}, {3, 0}])

      for fun <- [
            &forever(&1, fn x -> mean(x, 4) end),
            &forever(&1, fn x -> mean(x, [[0, 2], [1, 3]]) end),
            &forever(&1, ring),
            &forever(&1, fn x -> mean(forever(x), 4) end),
            &forever(&1, fn x -> forever(x, fn y -> mean(y, 4) end) end),
            &mean(forever(&1), 4),
            &forever(HLO.broadcast(&1, {64, 64}), fn x -> mean(HLO.dot(x, x), 4) end)
          ],
          do: assert_stops(client, text(@one, fun), buffer([1.0], f32({})), num_replicas: 4)
    end

    test "partitions stop together", %{client: client} do
      for step <- [&HLO.cosine/1, &HLO.cosine(HLO.add(&1, HLO.sum(&1))), &forever/1] do
        opts = [mesh: {2, 2}, shardings: [%{0 => [0]}]]
        program = text([counting({8})], &forever(&1, step), opts)
        assert_stops(client, program, buffer([1, 1, 1, 1], f32({4})), num_partitions: 4)
      end
    end

    test "a loop that ends takes each of its steps once", %{client: client} do
      up_to = &hd(HLO.while([&1], fn [x] -> HLO.compare(HLO.sum(x), :lt, &2) end, &3))
      results = &Enum.map(Executable.run(&1, &2), fn [result] -> values(result) end)

      for limit <- [0, 1, 2047, 2048, 2049, 5000] do
        step = fn [x] -> [HLO.add(HLO.all_reduce(x, 4, &HLO.maximum/2), 1)] end
        program = text(@one, &up_to.(&1, limit, step))
        replicated = Executable.compile(client, program, num_replicas: 4)
        inputs = List.duplicate([buffer([0], f32({}))], 4)
        assert results.(replicated, inputs) == List.duplicate([limit], 4)
      end

      opts = [mesh: {4}, shardings: [%{0 => [0]}]]
      program = text([counting({4})], &up_to.(&1, 20_000, fn [x] -> [HLO.add(x, 1)] end), opts)
      sharded = Executable.compile(client, program, num_partitions: 4)
      inputs = for n <- 0..3, do: [buffer([n], f32({1}))]
      assert results.(sharded, inputs) == [[4999], [5000], [5001], [5002]]
    end

    test "it holds back where a branch has a collective" do
      branch = &hd(HLO.branch(HLO.compare(&1, :gt, 0), fn -> [mean(&1, 4)] end, fn -> [&1] end))
      refute fires?(:stoppable_loops, @one, &forever(&1, branch))
    end
  end

  test "it holds back without a platform" do
    refute fires?(:stoppable_loops, @one, &forever/1, platform: nil)
  end
end
