defmodule EXLA.Passes.Reductions.Pool do
  @moduledoc false
  # Calls the kernel for the maxima, minima or sums of windows. It slides along two neighbouring
  # axes, and a window of more is a window of windows.

  use EXLA.Pass, operations: [:reduce_window], target: true

  alias EXLA.Pass.{Monoid, Pooling, Sliding}
  alias EXLA.StableHLO.{Elementwise, Kernels, Shaping, Value}

  @impl true
  def rewrite(%{operands: [x | _], results: [result | _]} = window, graph, target) do
    with monoid when monoid in [:max, :min, :sum] <- Monoid.of(graph, window),
         true <- elem(Value.type(x), 0) in if(monoid == :sum, do: [:f], else: [:f, :bf, :s, :u]),
         %Value{} = x <- Monoid.operand(graph, monoid, x, target),
         [_ | _] = moving <- Enum.reject(Sliding.axes(window), &Pooling.still?/1),
         true <- Enum.all?(moving, &Pooling.plain?/1) do
      geometry = Map.new(moving, &{&1.axis, &1})

      moving
      |> Enum.map(& &1.axis)
      |> Monoid.runs()
      |> Enum.flat_map(&Enum.chunk_every(&1, 2))
      |> Enum.reduce(x, fn axes, x -> pool(x, Enum.map(axes, &geometry[&1]), monoid) end)
      |> Elementwise.convert(Value.type(result))
    else
      _other -> nil
    end
  end

  defp pool(x, axes, monoid) do
    {outer, inner} = Monoid.around(x, Enum.map(axes, & &1.axis))

    # The kernel is fastest down the columns, if the rows are long enough for vectors.
    {[down, across] = both, inner} =
      case axes do
        [axis] when inner >= 64 -> {[axis, Pooling.still(inner)], 1}
        [axis] -> {[Pooling.still(1), axis], inner}
        both -> {both, inner}
      end

    [pooled] =
      Kernels.call(
        "exla_pool",
        [Shaping.reshape(x, {outer, down.dim, across.dim, inner})],
        [Value.resized(x, [outer, down.positions, across.positions, inner])],
        [operation: Atom.to_string(monoid)] ++ Pooling.config(both)
      )

    Shaping.reshape(
      pooled,
      Enum.reduce(axes, Value.shape(x), &put_elem(&2, &1.axis, &1.positions))
    )
  end
end
