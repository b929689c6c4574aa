defmodule EXLA.Passes.Layout.Joins do
  @moduledoc false
  # Calls the kernel for a concatenation of tensors that are in memory. XLA copies those on one thread.

  use EXLA.Pass, operations: [:concatenate], target: true

  alias EXLA.Fusion.Loop.Operand
  alias EXLA.{Graph, Target, Typespec}
  alias EXLA.Pass.Monoid
  alias EXLA.StableHLO.{Kernels, Shaping, Value}

  @least_bytes 1024 * 1024
  # The kernel copies a row of each part at a time, and XLA's machine code is quicker for short ones.
  @least_line 512

  @impl true
  def rewrite(%{operands: parts, results: [result], attributes: [dimension: axis]}, graph, target) do
    with true <- Value.size(result) > 0 and elem(Value.type(result), 1) >= 8,
         bytes = Typespec.bytes(result.typespec),
         true <- bytes >= Target.least(target, @least_bytes),
         {rows, _inner} = Monoid.around(result, [axis]),
         parts = Enum.filter(parts, &(Value.size(&1) > 0)),
         true <- bytes >= rows * length(parts) * Target.least(target, @least_line),
         true <- 8 * computed(parts, graph) <= Value.size(result) and needed_whole?(result, graph) do
      matrix = &Value.resized(&1, [rows, div(Value.size(&1), rows)])
      operands = Enum.map(parts, &Shaping.reshape(&1, matrix.(&1).shape))
      [joined] = Kernels.call("exla_join", operands, [matrix.(result)], [])
      Shaping.reshape(joined, Value.shape(result))
    else
      _other -> nil
    end
  end

  # The elements that XLA might have computed straight into the result.
  defp computed(parts, graph) do
    joined? = &match?(%{name: :concatenate}, Graph.producer(graph, &1))
    Enum.sum(for x <- parts, not (Operand.stored?(x, graph) or joined?.(x)), do: Value.size(x))
  end

  defp needed_whole?(value, graph) do
    Enum.any?(Graph.users(graph, value), fn
      :return ->
        true

      %{name: name, results: [next]} when name in [:reshape, :concatenate] ->
        needed_whole?(next, graph)

      %{name: name} ->
        name == :custom_call
    end)
  end
end
