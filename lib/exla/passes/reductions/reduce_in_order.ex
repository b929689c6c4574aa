defmodule EXLA.Passes.Reductions.ReduceInOrder do
  @moduledoc false
  # XLA reduces in any order, and may start from the initial value many times. A user's function
  # need not allow for either, so its reduction becomes one window over those axes. A function that
  # is one commutative operation keeps the parallel reduction if that changes no bit, or a window is slow.

  @behaviour EXLA.Pass

  alias EXLA.Pass
  alias EXLA.StableHLO.{Builder, Constants, Reduction, Shaping, Value}

  @identities %{add: 0, multiply: 1, xor: 0}
  @idempotent [:minimum, :maximum, :and, :or]

  @impl true
  def run(graph, target) do
    Pass.rewrite_each(graph, [:composite], __MODULE__, fn
      %{attributes: [kind: :fold], regions: [%{operations: [%{name: :reduce} = reduce]}]}, _ ->
        name = sole_operation(hd(reduce.regions))

        rounds? =
          name not in @idempotent and elem(Value.type(hd(reduce.results)), 0) not in [:s, :u]

        reorder(reduce, not (rounds? and target.ordered_windows?) && name)

      _other, _graph ->
        nil
    end)
  end

  defp sole_operation(%{parameters: parameters, operations: [operation], results: results}) do
    operation.results == results and Enum.sort(operation.operands) == Enum.sort(parameters) and
      operation.name
  end

  defp sole_operation(_function), do: false

  # Nor does it always start from that value at all: over a concatenation, a GPU may drop it.
  defp reorder(%{operands: [x, initial]} = reduce, name)
       when name in @idempotent or is_map_key(@identities, name) do
    start =
      if name in @idempotent,
        do: initial,
        else: Constants.constant(@identities[name], Value.type(x))

    [total] = Pass.again(reduce, operands: [x, start])
    Builder.op(name, [total, Shaping.broadcast(initial, Value.shape(total))], total.typespec)
  end

  defp reorder(%{operands: [x, initial], results: [result], regions: [step]} = reduce, _name) do
    sizes =
      Enum.with_index(Value.dims(x), &if(&2 in reduce.attributes[:dimensions], do: &1, else: 1))

    step = &hd(Pass.inline(step, [&1, &2]))

    :fold
    |> Builder.composite([x, initial], [], fn ->
      Reduction.reduce_window(x, initial, sizes, [strides: sizes], step)
    end)
    |> Shaping.reshape(Value.shape(result))
  end
end
