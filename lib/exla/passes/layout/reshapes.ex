defmodule EXLA.Passes.Layout.Reshapes do
  @moduledoc false
  # Operations that leave every element where it is become one reshape, which copies nothing.
  # XLA would find that out too, but the repairs have to know what shares memory with what.

  use EXLA.Pass,
    operations:
      ~w(reshape transpose broadcast_in_dim slice dynamic_slice pad reverse concatenate)a

  alias EXLA.Graph
  alias EXLA.StableHLO.{Shaping, Value}

  @impl true
  def rewrite(%{operands: [x | _], results: [result]} = operation, graph) do
    if reshape?(operation) and
         not Enum.all?(Graph.users(graph, result), &feeds_reshape?(&1, result)) do
      source = source(graph, x)
      (source != x or operation.name != :reshape) and Shaping.reshape(source, Value.shape(result))
    end
  end

  defp feeds_reshape?(user, value), do: reshape?(user) and hd(user.operands) == value

  defp source(graph, value) do
    operation = Graph.producer(graph, value)
    if reshape?(operation), do: source(graph, hd(operation.operands)), else: value
  end

  defp reshape?(%{name: name, operands: [x | rest], results: [result], attributes: attributes}) do
    case name do
      :reshape ->
        true

      :concatenate ->
        rest == []

      :reverse ->
        Enum.all?(Value.sizes!(x, attributes[:dimensions]), &(&1 == 1))

      :pad ->
        Enum.all?(Enum.concat(Keyword.values(attributes)), &(&1 == 0))

      :transpose ->
        ascending?(Enum.zip(attributes[:permutation], Value.dims(result)))

      :broadcast_in_dim ->
        Value.size(x) == Value.size(result) and
          ascending?(Enum.zip(attributes[:broadcast_dimensions], Value.dims(x)))

      slice when slice in [:slice, :dynamic_slice] ->
        Value.shape(x) == Value.shape(result)

      _other ->
        false
    end
  end

  defp reshape?(_parameter_or_return), do: false

  defp ascending?(axes_with_sizes) do
    axes = for {axis, size} <- axes_with_sizes, size != 1, do: axis
    axes == Enum.sort(axes)
  end
end
