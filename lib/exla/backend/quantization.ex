defmodule EXLA.Backend.Quantization do
  @moduledoc false
  # Quantizes the large matrices of a container, each along the axis that a model multiplies it by.

  alias EXLA.{Backend, Placement, Quantized, Settings, Tensors}
  alias Nx.Tensor, as: T

  # A table has a row for each token, and is multiplied along its rows. No layer has so many inputs.
  @least_tokens 20_000

  @spec run(Nx.Container.t(), :int8 | :int4) :: Nx.Container.t()
  def run(container, format) when format in [:int8, :int4] do
    {templates, matrices} = take_out(container, false, [])
    {quantized, []} = put_back(templates, quantize(Enum.reverse(matrices), format, []))
    quantized
  end

  def run(_container, other), do: Settings.refuse("the format", ":int8 or :int4", other)

  # With the matrices out of the container, each can be collected as soon as it is done.
  defp take_out(%T{data: %Nx.Defn.Expr{}}, _table?, _taken),
    do: raise(ArgumentError, "EXLA.quantize/2 takes tensors, and cannot be called inside defn")

  defp take_out(%T{vectorized_axes: []} = tensor, table?, taken) do
    if Quantized.takes?(Tensors.typespec(tensor)),
      do: {%{tensor | data: :taken}, [{tensor, table?} | taken]},
      else: {tensor, taken}
  end

  defp take_out(leaf, _table?, taken)
       when is_number(leaf) or is_struct(leaf, T) or is_struct(leaf, Complex),
       do: {leaf, taken}

  defp take_out(map, table?, taken) when is_map(map) and not is_struct(map) do
    {pairs, taken} =
      Enum.map_reduce(Enum.sort(map), taken, fn {key, value}, taken ->
        {value, taken} = take_out(value, table? or names_table?(key), taken)
        {{key, value}, taken}
      end)

    {Map.new(pairs), taken}
  end

  defp take_out(container, table?, taken),
    do: Nx.Container.traverse(container, taken, &take_out(&1, table?, &2))

  defp names_table?(key) when is_atom(key), do: names_table?(Atom.to_string(key))
  defp names_table?(key), do: is_binary(key) and key =~ ~r/embedding(s|_\d+)?$/

  defp put_back(templates, tensors) do
    Nx.Defn.Composite.traverse(templates, tensors, fn
      %T{data: :taken}, [tensor | rest] -> {tensor, rest}
      leaf, tensors -> {leaf, tensors}
    end)
  end

  # `tables` are those that were made here. One that came quantized may be deallocated, or on another node.
  defp quantize([], _format, _tables), do: []

  defp quantize([{tensor, table?} | rest], format, tables) do
    {tensor, tables} = quantize_one(tensor, table?, format, tables)
    :erlang.garbage_collect()
    [tensor | quantize(rest, format, tables)]
  end

  defp quantize_one(%T{data: %{buffer: %Quantized{layout: layout}}} = tensor, _, format, tables)
       when layout.format == format,
       do: {tensor, tables}

  defp quantize_one(%T{shape: {rows, columns}} = tensor, table?, format, tables) do
    axis = if table? or (rows >= @least_tokens and rows >= 4 * columns), do: 1, else: 0
    matrix = Tensors.operand(tensor)
    holding = &%{tensor | data: %Backend{buffer: &1}}

    case Quantized.new(matrix, format, axis, Placement.choose([matrix])) do
      nil -> {tensor, tables}
      weights when axis == 0 -> {holding.(weights), tables}
      table -> then(Quantized.share(table, tables), &{holding.(&1), [&1 | tables]})
    end
  end
end
