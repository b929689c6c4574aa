defmodule EXLA.Pass.Products do
  @moduledoc false
  # A call of the kernel for products with weights, as data: a left factor, and the layers that take it.
  # native/handlers/fused.rs reads the same attributes.

  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  @enforce_keys [:operation, :rows, :depth, :left, :layers]
  defstruct @enforce_keys

  @typedoc "A value, and the strides of its rows and columns."
  @type matrix :: {Value.t(), [non_neg_integer()]}
  @typedoc "`:previous` is where the result of the layer before goes among the `:others`, or -1."
  @type layer :: %{
          columns: pos_integer(),
          weights: matrix(),
          others: [matrix()],
          previous: integer(),
          code: [non_neg_integer()],
          result: matrix()
        }
  @type t :: %__MODULE__{
          operation: Operation.t(),
          rows: pos_integer(),
          depth: pos_integer(),
          left: matrix(),
          layers: [layer(), ...]
        }

  @described [:sizes, :strides, :formula, :layers]

  @doc "It is `nil` for any other operation."
  @spec of(Operation.t()) :: t() | nil
  def of(operation) do
    with kernel when kernel in ~w(product quantized_product) <- Operation.kernel(operation),
         %{sizes: [rows, depth, columns], batch: [], strides: strides, formula: code} = config <-
           Map.new(operation.attributes[:backend_config]) do
      [left | operands] = operation.operands
      [left_strides | strides] = Enum.chunk_every(strides, 2)
      numbers = config[:layers] || [columns, length(code), length(operands) - 1, -1]

      {layers, _rest} =
        numbers
        |> Enum.chunk_every(4)
        |> Enum.zip(operation.results)
        |> Enum.map_reduce({operands, strides, code}, &layer/2)

      left = {left, left_strides}
      %__MODULE__{operation: operation, rows: rows, depth: depth, left: left, layers: layers}
    else
      _other -> nil
    end
  end

  defp layer({[columns, length, count, previous], result}, {operands, strides, codes}) do
    {own, operands} = Enum.split(operands, 1 + count)
    {own_strides, [written | strides]} = Enum.split(strides, 1 + count)
    {code, codes} = Enum.split(codes, length)
    [weights | others] = Enum.zip(own, own_strides)

    layer = %{
      columns: columns,
      weights: weights,
      others: others,
      previous: previous,
      code: code,
      result: {result, written}
    }

    {layer, {operands, strides, codes}}
  end

  @doc "What two calls must agree in to be one."
  @spec kind(t()) :: term()
  def kind(%{operation: %{attributes: attributes}, layers: [%{weights: {weights, _}} | _]} = call) do
    {attributes[:call_target_name], call.left, call.rows, call.depth, Value.type(weights),
     Keyword.drop(attributes[:backend_config], @described)}
  end

  @spec to_operation(t()) :: Operation.t()
  def to_operation(%{operation: operation, left: left, layers: layers} = call) do
    operands = [left | Enum.flat_map(layers, &[&1.weights | &1.others])]
    all = [left | Enum.flat_map(layers, &([&1.weights | &1.others] ++ [&1.result]))]

    described = [
      sizes: [call.rows, call.depth, hd(layers).columns],
      strides: Enum.flat_map(all, &elem(&1, 1)),
      formula: Enum.flat_map(layers, & &1.code),
      layers:
        Enum.flat_map(layers, &[&1.columns, length(&1.code), length(&1.others), &1.previous])
    ]

    %{
      operation
      | operands: Enum.map(operands, &elem(&1, 0)),
        results: Enum.map(layers, &elem(&1.result, 0)),
        attributes:
          Keyword.update!(operation.attributes, :backend_config, &Keyword.merge(&1, described))
    }
  end
end
