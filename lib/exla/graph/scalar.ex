defmodule EXLA.Graph.Scalar do
  @moduledoc false
  # What XLA can compute inside the function of a reduction, a sort or a scatter.

  alias EXLA.Graph.{Operation, Region}

  @called EXLA.Operations.with_trait(:called)

  @doc "Whether the operation is plain arithmetic on scalars."
  @spec arithmetic?(Operation.t()) :: boolean()
  def arithmetic?(operation) do
    operation.name not in @called and
      Enum.all?(operation.operands ++ operation.results, &(&1.typespec.shape == {}))
  end

  @doc "Whether the region holds nothing else."
  @spec function?(Region.t()) :: boolean()
  def function?(region), do: Enum.all?(region.operations, &arithmetic?/1)
end
