defmodule EXLA.PassesTest do
  use EXLA.PassCase

  alias EXLA.{Graph, Pass, Passes}
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.{Builder, Kernels}

  defp graph(fun), do: Builder.function([f32({2})], &fun.(hd(&1)))
  defp names(operations), do: Enum.map(operations, &with(%{name: name} <- &1, do: name))

  describe "a graph" do
    test "knows who makes and who uses each value, also inside regions" do
      graph =
        graph(fn x ->
          y = HLO.sine(x)

          [z] =
            HLO.branch(HLO.constant(true, {:pred, 8}), fn -> [HLO.add(y, y)] end, fn -> [y] end)

          HLO.multiply(z, y)
        end)

      [sine | _] = graph.body.operations
      [y] = sine.results
      assert Graph.producer(graph, y) == sine
      assert Graph.producer(graph, hd(graph.body.parameters)) == nil
      assert names(Graph.users(graph, y)) == [:add, :add, :return, :multiply]
    end

    test "tells our own calls from another library's, whatever their names" do
      graph =
        graph(fn x ->
          [y] = HLO.custom_call("exla_of_a_user", [x], [x.typespec])
          [z] = Kernels.call("qr_cpu_custom_call_f32", [y], [x.typespec], [], "qr")
          Kernels.runtime("exla_unless_stopped", [z], [x.typespec])
        end)

      assert Enum.map(graph.body.operations, &Operation.foreign?/1) == [true, false, false]
      assert Enum.map(graph.body.operations, &Operation.kernel/1) == [nil, "qr", nil]
    end

    test "leaves out what nothing needs, but no effect" do
      graph =
        graph(fn x ->
          HLO.cosine(HLO.sine(x))
          HLO.custom_call("pure", [x], [x.typespec])
          HLO.custom_call("impure", [x], [x.typespec], side_effect: true)
          HLO.branch(HLO.constant(true, {:pred, 8}), fn -> HLO.outfeed([x]) end, fn -> [] end)
          x
        end)

      assert names(graph.body.operations) == [:after_all, :custom_call, :constant, :if]
    end
  end

  describe "a pass" do
    test "replaces every use of a result, and what it leaves unused goes" do
      before = graph(&hd(repeat(2, [&1], fn [_] -> [HLO.negate(HLO.sine(&1))] end)))
      skip = fn %{operands: [x]}, graph -> HLO.cosine(hd(Graph.producer(graph, x).operands)) end
      graph = Pass.rewrite_each(before, [:negate], __MODULE__, skip)

      assert :cosine in graph.names and :sine not in graph.names and :negate not in graph.names
      assert Pass.rewrite_each(before, [:negate], __MODULE__, fn _, _ -> nil end) == before
    end

    test "cannot change a typespec" do
      assert_raise ArgumentError,
                   ~r/PassesTest cannot take the operation sine.*got \(f32\)/,
                   fn ->
                     Pass.rewrite_each(graph(&HLO.sine/1), [:sine], __MODULE__, fn %{
                                                                                     operands: [x]
                                                                                   },
                                                                                   _ ->
                       HLO.sum(x)
                     end)
                   end
    end
  end

  test ":disabled_passes refuses a name that is not one" do
    assert_raise ArgumentError, ~r/to be a list of \[.*:softmax.*got: \[:sotfmax\]/s, fn ->
      text([], fn -> [] end, disabled_passes: [:sotfmax])
    end
  end

  test ":disabled_passes warns of a pass that no longer exists, and names its successor" do
    inputs = [counting({40, 40})]

    for name <- [:matmul, :matvec] do
      build = fn -> text(inputs, &HLO.dot(&1, &1), disabled_passes: [name]) end
      assert {program, log} = ExUnit.CaptureLog.with_log(build)
      assert program == text(inputs, &HLO.dot(&1, &1))
      assert log =~ ~r/ignores #{inspect(name)} in :disabled_passes.*Name :products instead/
    end
  end

  test ":observe is shown each graph that a pass has changed, and can print it" do
    observe = &send(self(), {&1, Graph.Printer.text(&2)})
    sorted = &EXLA.Ops.lower(:sort, &1.typespec, [HLO.power(&1, 2), [axis: 0, direction: :asc]])
    text([counting({4})], sorted, platform: :host, observe: observe)

    assert {:messages, [{:powers, first}, {:sort, second}]} = Process.info(self(), :messages)
    assert first =~ "kind = :sort" and first =~ "stablehlo.multiply"
    assert second =~ "exla_sort"
  end

  @tag :host
  test "lowered thresholds bring a tiny program to the kernels, with the same results" do
    lowered = [target: %{EXLA.Target.new(:host) | thresholds: :lowered}]
    inputs = [counting({2, 3}), counting({3, 2})]
    product = &HLO.dot(&1, &2, contract: {[1], [0]})

    refute text(inputs, product) =~ "exla_product"
    assert text(inputs, product, lowered) =~ "exla_product"
    assert run(inputs, product, lowered) == run(inputs, product)
  end

  @tag :checkout
  test "the manual has every pass" do
    manual = File.read!("docs/passes.md")
    assert Enum.reject(Passes.names(), &(manual =~ "`#{inspect(&1)}`")) == []
  end

  test "a repair of the CPU plugin is for every target that it may serve, and for no other" do
    padded =
      &HLO.reduce_window(&1, HLO.constant(0, {:f, 32}), [2, 2], [padding: [{1, 0}, {1, 0}]], fn a,
                                                                                                b ->
        HLO.add(a, b)
      end)

    fires? = &fires?(:padded_windows, [counting({4, 4})], padded, &1)

    for platform <- [:host, :pjrt_plugin, nil], do: assert(fires?.(platform: platform))
    assert fires?.(platform: :host, mesh: {2}, shardings: [%{0 => [0]}])
    for platform <- [:cuda, :rocm, :tpu], do: refute(fires?.(platform: platform))
  end
end
