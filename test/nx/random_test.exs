defmodule EXLA.NxRandomTest do
  use EXLA.NxCase, async: true

  alias EXLA.Graph.Printer
  alias Nx.Random

  @moduletag :host

  test "every kind of draw calls the kernel, and has the bits that Nx gives" do
    key = Random.key(1701)
    keys = key |> Random.split(parts: 3) |> Nx.vectorize(:keys)

    for key <- [key, keys],
        {fun, counted?} <- [
          {&Random.split/1, true},
          {&Random.split(&1, parts: 70), true},
          {&Random.uniform(&1, shape: {4, 9}), true},
          {&Random.uniform(&1, shape: {3}, type: :f64), true},
          {&Random.randint(&1, 0, 1000, shape: {5}), true},
          {&Random.uniform(&1, shape: {7}), false},
          {&Random.uniform/1, false},
          {&Random.fold_in(&1, 99), false}
        ] do
      observe = fn pass, graph -> send(self(), {pass, graph}) end
      found = EXLA.jit_apply(fun, [key], observe: observe, cache: false)
      assert bits(found) == bits(Nx.Defn.jit_apply(fun, [key], compiler: Nx.Defn.Evaluator))

      assert_received {:random_bits, graph}
      refute :while in graph.names
      if counted?, do: refute(IO.iodata_to_binary(Printer.text(graph)) =~ "iota")
    end
  end

  defp bits(results), do: Enum.map(Nx.Defn.Composite.flatten_list([results]), &Nx.to_binary/1)
end
