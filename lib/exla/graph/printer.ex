defmodule EXLA.Graph.Printer do
  @moduledoc false
  # Writes a graph as a module in MLIR's generic syntax, an operation to a line.

  alias EXLA.Graph
  alias EXLA.Graph.{Operation, Syntax}

  @chlo EXLA.Operations.with_trait(:chlo)

  @enumerations %{
    comparison_direction: "comparison_direction",
    compare_type: "comparison_type",
    fft_type: "fft_type",
    transpose_a: "transpose"
  }

  @doc "For a person to read. Composites are shown too, though XLA would not take them."
  @spec text(Graph.t()) :: String.t()
  def text(graph), do: text(graph, [], Enum.map(graph.body.parameters, fn _ -> [] end))

  @doc "`preamble` stands before the function, and `attributes` has a list for each parameter."
  @spec text(Graph.t(), iodata(), [keyword(Syntax.attribute())]) :: String.t()
  def text(%Graph{body: body}, preamble, attributes) do
    parameters =
      Enum.zip_with(body.parameters, attributes, fn
        parameter, [] -> declare(parameter)
        parameter, attributes -> [declare(parameter), ?\s, Syntax.dictionary(attributes)]
      end)

    {lines, _signatures} = lines(body, "func.return", %{})

    IO.iodata_to_binary([
      ["module {\n", preamble],
      ["func.func public @main(", Enum.intersperse(parameters, ", "), ") -> "],
      [types(body.results), " {\n", lines, "}\n}\n"]
    ])
  end

  defp region(region, signatures) do
    declarations = Enum.map_intersperse(region.parameters, ", ", &declare/1)
    {lines, signatures} = lines(region, "stablehlo.return", signatures)
    {["{\n^bb0(", declarations, "):\n", lines, ?}], signatures}
  end

  defp lines(%{operations: operations, results: results}, return, signatures) do
    {lines, signatures} = Enum.map_reduce(operations, signatures, &line/2)
    {[lines, ?", return, "\"(", names(results), ") : ", types(results), " -> ()\n"], signatures}
  end

  # A region's text is left as it is, or deep nesting would copy it at each level.
  defp line(operation, signatures) do
    {regions, signatures} = Enum.map_reduce(operation.regions, signatures, &region/2)
    {signature, signatures} = signature(operation, signatures)
    regions = if regions == [], do: [], else: [" (", Enum.intersperse(regions, ", "), ?)]
    {[IO.iodata_to_binary(call(operation)), regions, signature], signatures}
  end

  defp call(%{name: name, operands: operands, results: results}) do
    [
      if(results == [], do: [], else: [names(results), " = "]),
      if(name in @chlo, do: "\"chlo.", else: "\"stablehlo."),
      [Atom.to_string(name), "\"(", names(operands), ?)]
    ]
  end

  # The attributes and types are most of a line, and a model's layers repeat them.
  defp signature(%{name: :constant} = operation, signatures),
    do: {signature(operation), signatures}

  defp signature(%{operands: operands, results: results} = operation, signatures) do
    key = {operation.name, operation.attributes, outline(operands), outline(results)}

    case signatures do
      %{^key => text} -> {text, signatures}
      %{} -> then(signature(operation), &{&1, Map.put(signatures, key, &1)})
    end
  end

  defp outline(values),
    do: for(%{typespec: typespec} <- values, do: {typespec.type, typespec.shape})

  # Attributes are taken as the caller gave them, so this is where one of the wrong kind shows.
  defp signature(%{operands: operands, results: results} = operation) do
    IO.iodata_to_binary([
      attributes(operation),
      " : ",
      types(operands),
      " -> ",
      types(results),
      ?\n
    ])
  rescue
    error ->
      reraise ArgumentError,
              "cannot write the operation #{Operation.describe(operation)}: #{Exception.message(error)}",
              __STACKTRACE__
  end

  defp attributes(%{attributes: []}), do: []
  defp attributes(%{name: :convert, attributes: [implicit: true]}), do: []

  defp attributes(operation) do
    spelled =
      for {name, value} <- operation.attributes,
          name != :ours,
          do: {name, {:mlir, spell(name, value, operation)}}

    [?\s, Syntax.dictionary(spelled)]
  end

  defp spell(_name, value, %{name: :composite}), do: inspect(value)
  defp spell(_name, {:mlir, text}, _operation), do: text
  defp spell(:value, contents, %{results: [result]}), do: Syntax.dense(contents, result.typespec)
  defp spell(:backend_config, entries, _operation), do: Syntax.dictionary(entries)

  defp spell(:replica_groups, groups, _operation),
    do: Syntax.matrix(groups, length(List.first(groups, [])))

  defp spell(:dot_dimension_numbers, numbers, _operation), do: Syntax.numbers("dot", numbers)
  defp spell(:scatter_dimension_numbers, numbers, _), do: Syntax.numbers("scatter", numbers)
  defp spell(:dimension_numbers, numbers, %{name: :gather}), do: Syntax.numbers("gather", numbers)

  defp spell(:dimension_numbers, [input: input, kernel: kernel, output: output], _convolution) do
    "#stablehlo.conv<#{layout(input, ~w(b f))}x#{layout(kernel, ~w(o i))}" <>
      "->#{layout(output, ~w(b f))}>"
  end

  defp spell(:precision_config, level, _operation),
    do: then(Syntax.enum("precision", level), &[?[, &1, ", ", &1, ?]])

  defp spell(name, pairs, _operation) when name in [:padding, :source_target_pairs],
    do: Syntax.matrix(Enum.map(pairs, &Tuple.to_list/1), 2)

  defp spell(name, member, _operation) when is_map_key(@enumerations, name),
    do: Syntax.enum(@enumerations[name], member)

  defp spell(_name, value, _operation), do: Syntax.attribute(value)

  defp layout(axes, letters) do
    labels = Enum.zip(axes, letters ++ Enum.to_list(0..(length(axes) - 3)//1))
    "[#{labels |> Enum.sort() |> Enum.map_join(", ", &elem(&1, 1))}]"
  end

  defp name(value), do: [?%, Integer.to_string(value.id)]
  defp names(values), do: Enum.map_intersperse(values, ", ", &name/1)
  defp declare(value), do: [name(value), ": ", Syntax.type(value.typespec)]
  defp types(values), do: [?(, Enum.map_intersperse(values, ", ", &Syntax.type(&1.typespec)), ?)]
end
