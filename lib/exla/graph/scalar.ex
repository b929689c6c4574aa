defmodule EXLA.Graph.Scalar do
  @moduledoc false
  # What XLA can compute inside the function of a reduction, a sort or a scatter.

  alias EXLA.Graph.{Operation, Region}

  # Even on scalars, these are calls to its runtime, or have functions of their own.
  @not_inline ~w(custom_call dot_general convolution gather while if reduce reduce_window map sort scatter select_and_scatter)a

  @doc "The operations that take a function of scalars."
  @spec holders() :: [Operation.name()]
  def holders, do: ~w(reduce reduce_window map sort scatter select_and_scatter)a

  @doc "Whether the operation is plain arithmetic on scalars."
  @spec arithmetic?(Operation.t()) :: boolean()
  def arithmetic?(operation) do
    operation.name not in @not_inline and
      Enum.all?(operation.operands ++ operation.results, &(&1.typespec.shape == {}))
  end

  @doc "Whether the region holds nothing else."
  @spec function?(Region.t()) :: boolean()
  def function?(region), do: Enum.all?(region.operations, &arithmetic?/1)
end
