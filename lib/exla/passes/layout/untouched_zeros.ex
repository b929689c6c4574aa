defmodule EXLA.Passes.Layout.UntouchedZeros do
  @moduledoc false
  # A key-value cache starts as zeros, and a short answer never touches most of them. Our kernel leaves
  # those pages to the system, where XLA would write them all. If a prompt fills most of the cache at once,
  # it asks for huge pages instead.

  @behaviour EXLA.Pass

  alias EXLA.{Graph, Pass, Target, Typespec}
  alias EXLA.Graph.{Loop, Operation}
  alias EXLA.StableHLO.{Kernels, Value}

  # Less is written sooner than the system is asked.
  @least_bytes 256 * 1024

  # In a loop the same memory would be cleared again and again, so only the program's own body gains.
  @impl true
  def run(graph, target) do
    outermost =
      for %{results: [first | _]} <- graph.body.operations, into: %{}, do: {first.id, true}

    Pass.rewrite_each(graph, [:dynamic_update_slice, :while, :custom_call], __MODULE__, fn
      %{results: [first | _]} = operation, graph when is_map_key(outermost, first.id) ->
        replace(operation, Enum.filter(overwritten(operation, graph), &zeros?(graph, &1, target)))

      _nested, _graph ->
        nil
    end)
  end

  # The operands that are changed in place, each with its position, and whether most of it is.
  defp overwritten(%{name: :while, operands: state, regions: [_condition, body]} = loop, graph) do
    times = Loop.steps(loop, graph) || 1

    updated =
      for step <- body.operations,
          update?(step) and not dense?(step, times),
          do: hd(step.operands)

    for {{initial, parameter}, position} <- Enum.with_index(Enum.zip(state, body.parameters)),
        parameter in updated,
        do: {initial, position, false}
  end

  defp overwritten(operation, _graph),
    do: if(update?(operation), do: [{hd(operation.operands), 0, dense?(operation, 1)}], else: [])

  defp update?(%{operands: [x, part | _starts]} = operation) do
    (operation.name == :dynamic_update_slice or Operation.kernel(operation) == "update") and
      Value.size(part) < Value.size(x)
  end

  defp update?(_other), do: false

  defp dense?(%{operands: [x, part | _starts]}, times),
    do: 2 * times * Value.size(part) > Value.size(x)

  defp zeros?(graph, {value, _position, _dense?}, target) do
    elem(Value.type(value), 1) >= 8 and Graph.zeros?(graph, value) and
      Typespec.bytes(value.typespec) >= Target.least(target, @least_bytes)
  end

  defp replace(_operation, []), do: nil

  defp replace(%{results: [first | _]} = operation, zeros) do
    operands =
      Enum.reduce(zeros, operation.operands, fn {value, position, dense?}, operands ->
        # Or else XLA would merge equal calls, and copy their result.
        config = [use: [first.id, position], dense: dense?]

        List.replace_at(
          operands,
          position,
          hd(Kernels.call("exla_zeros", [], [value.typespec], config))
        )
      end)

    Pass.again(operation, operands: operands)
  end
end
