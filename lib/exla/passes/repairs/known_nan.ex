defmodule EXLA.Passes.Repairs.KnownNan do
  @moduledoc false
  # The CPU plugin's exponential converts its operand to an integer. If LLVM can tell that the
  # operand is NaN, it takes that for undefined, and leaves the result's memory as it was.

  use EXLA.Pass, operations: EXLA.Operations.with_trait(:exponential)

  import EXLA.StableHLO.Elementwise, only: [compare: 3, complex: 2, imag: 1, real: 1, select: 3]

  alias EXLA.Pass
  alias EXLA.StableHLO.Value

  @impl true
  def rewrite(%{operands: [x]} = operation, _graph) do
    case Value.type(x) do
      type when type in [f: 64, c: 128] ->
        nil

      {:c, 64} ->
        re = real(x)
        im = imag(x)
        unless_nan(re, complex(re, select(compare(im, :eq, 0), im, re)), operation)

      _narrower ->
        unless_nan(x, x, operation)
    end
  end

  defp unless_nan(x, nan, operation),
    do: select(compare(x, :ne, x), nan, hd(Pass.again(operation)))
end
