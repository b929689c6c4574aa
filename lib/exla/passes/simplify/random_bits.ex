defmodule EXLA.Passes.Simplify.RandomBits do
  @moduledoc false
  # Calls the kernel for the loops of Threefry, from which `Nx.Random` draws. XLA would pass over
  # memory in each of the twenty rounds, and compile a dozen small functions for each draw.
  #
  # The keys and the rotations are operands of the kernel, since Nx hands those to the loop as data.
  # It runs before the passes that reshape a loop's state.

  use EXLA.Pass, operations: [:while, :concatenate]

  alias EXLA.Graph
  alias EXLA.Passes.Simplify.RandomBits.{Counters, Threefry}
  alias EXLA.StableHLO.{Constants, Indexing, Kernels, Shaping, Value}

  @impl true
  def rewrite(%{name: :while, operands: operands} = loop, graph) do
    with {:ok, last} <- Threefry.match(graph, loop) do
      [counter, x, _y, k0, k1, k2, even, odd] = operands
      both = call(graph, operands)

      halves =
        for half <- 0..1 do
          [_halves, rows, columns] = Value.dims(both)
          part = Indexing.slice(both, [half..half, 0..(rows - 1), 0..(columns - 1)])
          Shaping.reshape(part, Value.shape(x))
        end

      [Constants.constant(last, Value.type(counter)) | halves] ++ [k2, k0, k1, odd, even]
    end
  end

  # The kernel's result is the two halves one after the other already.
  def rewrite(%{operands: [x, y], results: [joined], attributes: [dimension: axis]}, graph) do
    with %{name: :while, results: [_counter, ^x, ^y | _]} = loop <- Graph.producer(graph, x),
         1 <- Enum.product(Enum.take(Value.dims(x), axis)),
         {:ok, _last} <- Threefry.match(graph, loop) do
      Shaping.reshape(call(graph, loop.operands), Value.shape(joined))
    else
      _other -> nil
    end
  end

  def rewrite(_other, _graph), do: nil

  defp call(graph, [_counter, x, y, key | _] = state) do
    rows = Value.size(key)
    columns = div(Value.size(x), rows)

    {words, config} =
      case Enum.map([x, y], &Counters.of(graph, &1, rows)) do
        [{x, first}, {y, second}] -> {[x, y], [counters: [first, second]]}
        _other -> {[x, y], []}
      end

    typespec = Value.resized(x, [2, rows, columns])
    hd(Kernels.call("exla_threefry", words ++ Enum.drop(state, 3), [typespec], config))
  end
end
