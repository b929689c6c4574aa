defmodule EXLA.Passes.Simplify.RandomBits.Counters do
  @moduledoc false
  # Finds the words that the kernel can count for itself: a stretch of an iota, plus a word for each row.

  alias EXLA.Graph
  alias EXLA.Passes.Simplify.RandomBits.Terms
  alias EXLA.StableHLO.Value

  @wide [s: 32, u: 32, s: 64, u: 64]

  @doc "The word of each of the `rows` of `x` and the first counter, if `x` is their sum."
  @spec of(Graph.t(), Value.t(), pos_integer()) :: {Value.t(), non_neg_integer()} | nil
  def of(graph, x, rows) do
    columns = div(Value.size(x), rows)

    with %{name: :add, operands: [a, b]} <- Graph.producer(graph, x) do
      Enum.find_value([{a, b}, {b, a}], fn {counters, words} ->
        with {first, ^columns} <- counting(graph, counters),
             %Value{} = words <- by_row(graph, words, rows) do
          {words, first}
        else
          _other -> nil
        end
      end)
    else
      _other -> nil
    end
  end

  defp by_row(graph, x, rows) do
    if Value.size(x) == rows do
      x
    else
      case Graph.producer(graph, x) do
        %{name: :reshape, operands: [source]} ->
          by_row(graph, source, rows)

        %{name: :broadcast_in_dim, operands: [source]} = broadcast ->
          if Terms.stretches?(broadcast), do: by_row(graph, source, rows)

        _other ->
          nil
      end
    end
  end

  # `{first, length}`, if the elements count up from `first`, and start again after so many.
  defp counting(graph, x) do
    if Value.type(x) in @wide, do: counted(graph, Graph.producer(graph, x))
  end

  defp counted(_graph, %{name: :iota, results: [x], attributes: [iota_dimension: axis]}) do
    [length | later] = Enum.drop(Value.dims(x), axis)
    if Enum.product(later) == 1 and length <= 2 ** 31, do: {0, length}
  end

  defp counted(graph, %{name: name, operands: [x]}) when name in [:reshape, :convert],
    do: counting(graph, x)

  # It must repeat the whole of its operand.
  defp counted(graph, %{name: :broadcast_in_dim, operands: [x], results: [result]} = broadcast) do
    axes = broadcast.attributes[:broadcast_dimensions]
    kept = for {axis, dim} <- Enum.zip(axes, Value.dims(x)), dim != 1, do: axis
    long = for {dim, axis} <- Enum.with_index(Value.dims(result)), dim != 1, do: axis
    if Enum.take(long, -length(kept)) == kept, do: counting(graph, x)
  end

  # It must take whole neighbours along the first axis.
  defp counted(graph, %{name: :slice, operands: [x], results: [part], attributes: attributes}) do
    count = Value.size(x)

    with {first, ^count} <- counting(graph, x),
         [_rows | rest] <- Value.dims(x),
         true <- tl(Value.dims(part)) == rest and hd(attributes[:strides]) == 1 do
      {first + hd(attributes[:start_indices]) * Enum.product(rest), Value.size(part)}
    else
      _other -> nil
    end
  end

  defp counted(_graph, _other), do: nil
end
