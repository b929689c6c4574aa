defmodule EXLA.Graph.Factor do
  @moduledoc false
  # An operand of a product, with its axes by what they are for.

  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  @enforce_keys [:value, :batch, :free, :contract]
  defstruct @enforce_keys

  @type t :: %__MODULE__{
          value: Value.t(),
          batch: [Value.axis()],
          free: [Value.axis()],
          contract: [Value.axis()]
        }

  @doc "Both of a `dot_general`."
  @spec pair(Operation.t()) :: {t(), t()}
  def pair(%{name: :dot_general, operands: [x, y], attributes: attributes}) do
    numbers = attributes[:dot_dimension_numbers]

    {new(x, numbers[:lhs_batching_dimensions], numbers[:lhs_contracting_dimensions]),
     new(y, numbers[:rhs_batching_dimensions], numbers[:rhs_contracting_dimensions])}
  end

  defp new(value, batch, contract) do
    free = Value.axes(value) -- (batch ++ contract)
    %__MODULE__{value: value, batch: batch, free: free, contract: contract}
  end

  @doc "The number of elements along the axes of one kind."
  @spec size(t(), :batch | :free | :contract) :: non_neg_integer()
  def size(factor, kind), do: Enum.product(Value.sizes!(factor.value, Map.fetch!(factor, kind)))

  @doc "As a stack of matrices on the left of a product: the value, its axes in order, their sizes."
  @spec left(t()) :: {Value.t(), [Value.axis()], [non_neg_integer()]}
  def left(factor), do: matrices(factor, :free, :contract)

  @doc "The same for the right."
  @spec right(t()) :: {Value.t(), [Value.axis()], [non_neg_integer()]}
  def right(factor), do: matrices(factor, :contract, :free)

  defp matrices(factor, rows, columns) do
    axes = factor.batch ++ Map.fetch!(factor, rows) ++ Map.fetch!(factor, columns)
    {factor.value, axes, [size(factor, rows), size(factor, columns)]}
  end
end
