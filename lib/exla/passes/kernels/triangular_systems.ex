defmodule EXLA.Passes.Kernels.TriangularSystems do
  @moduledoc false
  # Calls the kernel for large triangular systems. XLA inverts blocks of the matrix, in loops of its own.

  use EXLA.Pass, operations: [:triangular_solve], target: true

  alias EXLA.StableHLO.{Kernels, Shaping, Value}
  alias EXLA.Target

  @least_rows 32

  @impl true
  def rewrite(%{operands: [a, b], attributes: attributes}, _graph, target) do
    if Value.type(a) in [f: 32, f: 64] and Value.size(b) > 0 and not attributes[:unit_diagonal] and
         List.last(Value.dims(a)) >= Target.least(target, @least_rows) do
      [_a, stack] = stacks = Enum.map([a, b], &stack/1)

      config =
        [transposed: attributes[:transpose_a] != :no_transpose] ++
          Keyword.take(attributes, [:lower, :left_side])

      [x] = Kernels.call("exla_triangular_solve", stacks, [stack.typespec], config)
      Shaping.reshape(x, Value.shape(b))
    end
  end

  defp stack(x) do
    {batch, [rows, columns]} = Enum.split(Value.dims(x), -2)
    Shaping.reshape(x, {Enum.product(batch), rows, columns})
  end
end
