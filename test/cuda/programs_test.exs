defmodule EXLA.Cuda.ProgramsTest do
  use EXLA.CudaCase, async: true

  defp lines(dry_run, text),
    do: for(line <- String.split(dry_run.hlo, "\n"), line =~ text, do: line)

  describe "a dry run" do
    test "gives the memory that a program needs, and whether that fits" do
      square = &for_h100([f32({&1, &1})], fn [x] -> HLO.add(x, HLO.transpose(x, [1, 0])) end)
      assert %{fits?: true, memory: %{arguments: 4_000_000, outputs: 4_000_000}} = square.(1000)
      assert %{fits?: false, memory: %{peak: 320_000_000_000}} = square.(200_000)
    end

    test "counts a donation once" do
      dry_run = for_h100([f32({1000})], &HLO.add(hd(&1), 1), donate: [{0, 0}])
      assert dry_run.memory.aliased == 4000 and dry_run.hlo =~ "input_output_alias"
    end

    test "refuses a kernel of the host, and takes a custom call that it is told of" do
      text = HLO.program([f32({9})], &HLO.custom_call("exla_sort", &1, [f32({9})]))

      assert_raise RuntimeError, ~r/exla_sort/, fn ->
        DryRun.compile(text, plugin_path: plugin())
      end

      assert targets(
               for_h100([f32({9})], &HLO.custom_call("own", &1, [f32({9})]),
                 custom_calls: ["own"]
               )
             ) == ["own"]
    end

    test "quotes the line of a mistake, and survives what kills XLA" do
      assert_raise RuntimeError, ~r/line 1 \| nonsense/, fn ->
        DryRun.compile("nonsense", plugin_path: plugin())
      end

      text =
        HLO.program([f32({99})], &branching_sum/1, platform: :cuda, disabled_passes: [:repairs])

      assert_raise RuntimeError, ~r/would crash XLA/, fn ->
        DryRun.compile(text, plugin_path: plugin())
      end
    end

    @tag :no_gpu
    test "says how to get the plugin" do
      assert_raise RuntimeError, ~r/XLA_TARGET=cuda13 EXLA_CUDA_LIBRARIES=compiler/, fn ->
        DryRun.compile("")
      end
    end
  end

  defp branching_sum([x]) do
    HLO.reduce(x, HLO.constant(0, {:f, 32}), [0], fn a, b ->
      hd(HLO.branch(HLO.compare(a, :gt, 0), fn -> [HLO.add(a, b)] end, fn -> [b] end))
    end)
  end

  test "control flow compiles, also in a reducer" do
    halve =
      &hd(HLO.while([&1], fn [x] -> HLO.compare(x, :gt, 1) end, fn [x] -> [HLO.divide(x, 2)] end))

    zero = fn -> HLO.constant(0, {:f, 32}) end

    [
      branch_in_reducer: &branching_sum/1,
      loop_in_reducer: fn [x] -> HLO.reduce(x, zero.(), [0], &halve.(HLO.add(&1, &2))) end,
      loop_in_window: fn [x] ->
        HLO.reduce_window(x, zero.(), [3], [], &halve.(HLO.add(&1, &2)))
      end,
      nested: fn [x] -> repeat(3, [x], fn [x] -> [HLO.add(x, halve.(branching_sum([x])))] end) end
    ]
    |> assert_all_compile(fn {_name, fun} -> for_h100([f32({99})], fun) end)
  end

  test "XLA's simplifier leaves the repairs in place" do
    steps = fn [x] ->
      [
        HLO.log(HLO.exponential(x)),
        HLO.sqrt(HLO.multiply(x, x)),
        x |> HLO.add(3) |> HLO.add(-2),
        HLO.multiply(x, HLO.convert(HLO.compare(x, :lt, 0), {:f, 32}))
      ]
    end

    hlo = for_h100([f32({9})], steps).hlo

    for step <- [" log(", " sqrt(", "constant(3)", "constant(-2)", " convert("],
        do: assert(hlo =~ step)

    dilated = &HLO.convolution(hd(&1), List.last(&1), base_dilations: [3, 2], batch_groups: 3)
    refute for_h100([f32({6, 1, 3, 4}), f32({3, 1, 1, 1})], dilated).hlo =~ "lhs_dilate"
  end

  test "a slice in a loop is no plain copy, and its start may be hidden" do
    step = fn [i, x] ->
      [start] = HLO.optimization_barrier([i])

      [
        HLO.add(i, 1),
        HLO.dynamic_update_slice(x, HLO.dynamic_slice(x, [start], [1]), [HLO.add(i, 7)])
      ]
    end

    loop =
      &HLO.while([HLO.constant(0, {:s, 32}) | &1], fn [i, _] -> HLO.compare(i, :lt, 5) end, step)

    refute for_h100([f32({9})], loop).hlo =~ "dynamic_slice_config"
  end

  test "feeds and callbacks get row-major data, and give it" do
    turned = &HLO.transpose(&1, [1, 0])

    for fun <- [
          &HLO.callback(:hook, [turned.(hd(&1))], []),
          &HLO.outfeed([turned.(hd(&1))]),
          &turned.(hd(HLO.callback(:call, [turned.(hd(&1))], [f32({50, 30})]))),
          fn _ -> turned.(hd(HLO.infeed([f32({50, 30})]))) end,
          &repeat(9, &1, fn [x] ->
            [turned.(hd(HLO.callback(:call, [turned.(x)], [f32({50, 30})])))]
          end)
        ] do
      dry_run = for_h100([f32({30, 50})], fun)
      assert [call] = lines(dry_run, "exla_host_")
      assert call =~ "f32[50,30]{1,0}" and call =~ "operand_layout_constraints"
      refute call =~ "{0,1}"
    end
  end

  test "a gather from a constant has the right rows, also where it is folded" do
    text = File.read!("test/fixtures/constant_gather.mlir")
    hlo = &DryRun.compile(text, plugin_path: plugin(), hlo: true, disabled_passes: &1).hlo
    assert hlo.([]) =~ " gather("
    assert hlo.([:xla_options]) =~ "{ { 31, 11, 21 }, { 61, 41, 51 } }"
  end

  test "the program with which the kit makes a GPU fail compiles" do
    text = File.read!("test/fixtures/illegal_address.mlir")

    assert targets(DryRun.compile(text, plugin_path: plugin(), hlo: true)) == [
             "__gpu$xla.gpu.ptx"
           ]
  end

  test "windows with negative padding, and masks of packed integers, compile" do
    for_h100([s32({4})], fn [x] ->
      HLO.reduce_window(x, HLO.constant(0, {:s, 32}), [1], [padding: [{0, -1}]], &HLO.minimum/2)
    end)

    for_h100([Typespec.tensor({:u, 4}, {3, 3})], fn [x] ->
      mask = x |> Ops.Types.truth() |> HLO.convert({:u, 4})
      Ops.lower(:reshape, Typespec.tensor({:u, 4}, {3, 1, 3}), [mask])
    end)
  end

  test "feeds and callbacks take every type" do
    typespecs = for type <- Typespec.types(), do: Typespec.tensor(type, {3, 5})
    fun = &(HLO.outfeed(&1) ++ HLO.callback(:all, HLO.infeed(typespecs), typespecs))
    assert length(targets(for_h100(typespecs, fun))) == 3
  end

  test "replicas and partitions get collectives" do
    for {opcode, fun} <- [
          {"all-reduce", &HLO.all_reduce(&1, 4)},
          {"all-gather", &HLO.all_gather(&1, 4, 0)},
          {"reduce-scatter", &HLO.reduce_scatter(&1, 4, 0)},
          {"all-to-all", &HLO.all_to_all(&1, 4, 0, 1)},
          {"collective-permute", &HLO.collective_permute(&1, [{0, 1}, {1, 0}])}
        ],
        do: assert(for_h100([f32({8, 8})], &fun.(hd(&1)), num_replicas: 4).hlo =~ opcode)

    opts = [mesh: {2, 2}, shardings: [%{0 => [0], 1 => [1]}], num_partitions: 4]
    sharded = for_h100([f32({64, 64})], &HLO.sum(hd(&1)), opts)
    assert sharded.memory.arguments == 32 * 32 * 4 and sharded.hlo =~ "all-reduce"
  end

  describe "the GPU's libraries get" do
    test "products" do
      for type <- [f: 32, bf: 16, f: 16, f: 64, c: 64] do
        square = Typespec.tensor(type, {1024, 1024})

        dry_run =
          for_h100([square, square], fn [x, y] ->
            Ops.lower(:dot, square, [x, [1], [], y, [0], []])
          end)

        assert targets(dry_run) == ["__cublas$lt$matmul"]

        # Widened beforehand, they would miss the fast units.
        if elem(type, 1) == 16, do: refute(dry_run.hlo =~ ~r/f32\[1024,1024\]\S* convert\(/)
      end
    end

    test "convolutions, also complex ones" do
      for type <- [f: 32, bf: 16, f: 64, c: 64, c: 128], groups <- [1, 16] do
        shapes = [{8, 16, 32, 32}, {16, div(16, groups), 3, 3}]

        dry_run =
          for_h100(Enum.map(shapes, &Typespec.tensor(type, &1)), fn [x, kernel] ->
            HLO.convolution(x, kernel, feature_groups: groups)
          end)

        assert [_ | _] = lines(dry_run, "__cudnn$conv")
      end
    end

    test "top_k" do
      for type <- [f: 32, bf: 16] do
        dry_run = for_h100([Typespec.tensor(type, {8, 50_000})], &Ops.Ordering.top_k(hd(&1), 10))
        assert targets(dry_run) == ["__gpu$TopK"]
      end
    end

    test "large sorts, as radix sorts" do
      for {name, type, direction} <- [
            {:sort, {:f, 32}, :asc},
            {:argsort, {:bf, 16}, :desc},
            {:argsort, {:s, 64}, :asc},
            {:sort, {:s, 8}, :desc}
          ] do
        out = Typespec.tensor(if(name == :sort, do: type, else: {:s, 32}), {1_000_000})

        dry_run =
          for_h100(
            [Typespec.to_type(out, type)],
            &Ops.lower(name, out, &1 ++ [[axis: 0, direction: direction]])
          )

        assert [target] = targets(dry_run)
        assert target =~ ~r/cub.*sort/i
        assert lines(dry_run, " sort(") == []
      end
    end
  end

  @tag :tmp_dir
  test "the pinned ptxas wins over those on the PATH and in CUDA_HOME", %{tmp_dir: dir} do
    File.mkdir!(Path.join(dir, "bin"))
    ptxas = Path.join(dir, "bin/ptxas")

    File.write!(
      ptxas,
      "#!/bin/sh\necho \"$@\" >>'#{dir}/calls'\nexec '#{Path.expand("../../../nvidia/cu13/bin/ptxas", plugin())}' \"$@\"\n"
    )

    File.chmod!(ptxas, 0o700)
    env = [{"PATH", "#{dir}/bin:#{System.get_env("PATH")}"}, {"CUDA_HOME", dir}]

    used? = fn xla_options ->
      code = """
      text = EXLA.StableHLO.program([EXLA.Case.f32({9})], &EXLA.StableHLO.exponential(hd(&1)))
      EXLA.DryRun.compile(text, plugin_path: #{inspect(plugin())}, xla_options: #{inspect(xla_options)})
      """

      assert in_new_vm(code, env: env) == {"", 0}
      File.exists?(Path.join(dir, "calls"))
    end

    refute used?.([])
    assert used?.(xla_gpu_cuda_data_dir: "")
  end
end
