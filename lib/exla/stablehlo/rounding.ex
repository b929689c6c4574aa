defmodule EXLA.StableHLO.Rounding do
  @moduledoc false

  import EXLA.StableHLO.Elementwise, only: [compare: 3, select: 3]

  alias EXLA.StableHLO.Value

  @doc """
  The same floats, behind a choice that changes no number. Neither XLA nor LLVM looks past it, so
  the step that made them is rounded by itself, and is not fused or regrouped with the next.
  """
  @spec kept(Value.t()) :: Value.t()
  def kept(x), do: select(compare(x, :eq, x), x, :nan)
end
