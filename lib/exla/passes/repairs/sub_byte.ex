defmodule EXLA.Passes.Repairs.SubByte do
  @moduledoc false
  # The CPU plugin ends the process when it has to copy packed elements into another layout, as it
  # may for a branch or a loop. On a GPU a concatenation loses some of those that share a byte.
  # So between the parameters and the results, each takes a byte.

  @behaviour EXLA.Pass

  alias EXLA.Pass
  alias EXLA.StableHLO.{Builder, Control, Elementwise, Value}

  # These show their operands to a handler, or depend on how many bits there are.
  @packed [:custom_call, :infeed, :outfeed | EXLA.Operations.with_trait(:width_dependent)]

  defguardp is_packed(typespec) when elem(typespec.type, 1) < 8

  @impl true
  def run(%{body: body} = graph, target) do
    if Enum.any?(body.parameters, &packed?/1) or
         Enum.any?(graph.producers, fn {_id, operation} ->
           Enum.any?(operation.results, &packed?/1)
         end) do
      Builder.function(Enum.map(body.parameters, & &1.typespec), fn parameters ->
        body
        |> Pass.inline(Enum.map(parameters, &unpack/1), retype: &wide/1, emit: &emit(&1, &2))
        |> Enum.zip_with(body.results, &pack(apart(&1, &2, target), &2))
      end)
    else
      graph
    end
  end

  defp emit(%{name: name} = operation, original) when name in @packed do
    operands = Enum.zip_with(operation.operands, original.operands, &pack/2)
    operation |> Pass.again(operands: operands) |> Enum.map(&unpack/1)
  end

  defp emit(
         %{name: name, operands: [x], results: [%{typespec: %{type: {kind, bits}}} = result]},
         _original
       )
       when name in [:convert, :bitcast_convert] and bits < 8 do
    converted = Elementwise.convert(x, {kind, 8})
    half = 2 ** (bits - 1)

    # A float saturates, where an integer wraps around.
    cond do
      elem(Value.type(x), 0) in [:s, :u, :pred] -> [wrap(converted, result)]
      kind == :s -> [Elementwise.clamp(converted, -half, half - 1)]
      kind == :u -> [Elementwise.minimum(converted, 2 * half - 1)]
    end
  end

  defp emit(%{name: :convert, operands: [x], results: [result]}, _original),
    do: [Elementwise.convert(x, Value.type(result))]

  defp emit(%{results: results} = operation, _original) do
    values = Pass.again(operation, typespecs: Enum.map(results, &wide(&1.typespec)))
    if operation.regions == [], do: Enum.zip_with(values, results, &wrap/2), else: values
  end

  defp wrap(x, %{typespec: %{type: {:u, bits}}}) when bits < 8,
    do: Elementwise.bitwise_and(x, 2 ** bits - 1)

  defp wrap(x, %{typespec: %{type: {:s, bits}}}) when bits < 8,
    do: x |> Elementwise.shift_left(8 - bits) |> Elementwise.shift_right_arithmetic(8 - bits)

  defp wrap(x, _like), do: x

  defp packed?(%{typespec: typespec}) when is_packed(typespec), do: true
  defp packed?(_value), do: false

  defp wide(typespec) when is_packed(typespec),
    do: %{typespec | type: {elem(typespec.type, 0), 8}}

  defp wide(typespec), do: typespec

  # Or else XLA would have the step before write the packed elements.
  defp apart(x, like, target) do
    if target.gpu_libraries? and packed?(like), do: hd(Control.optimization_barrier([x])), else: x
  end

  defp unpack(x), do: Elementwise.convert(x, wide(x.typespec).type)
  defp pack(x, like), do: Elementwise.convert(x, Value.type(like))
end
