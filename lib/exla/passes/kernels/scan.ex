defmodule EXLA.Passes.Kernels.Scan do
  @moduledoc false
  # Calls the kernel for cumulative sums, products, minima and maxima.

  use EXLA.Pass, operations: [:composite], target: true

  alias EXLA.StableHLO.{Elementwise, Kernels, Value}
  alias EXLA.Target

  # Below this many elements, XLA's own scan is a few plain loops.
  @least 64

  @impl true
  def rewrite(%{attributes: [{:kind, :scan} | opts], operands: [x]}, _graph, target) do
    if Kernels.numbers?(x) and Value.size(x) >= Target.least(target, @least) do
      wide = Kernels.widen(x)
      config = Keyword.update!(opts, :operation, &Atom.to_string/1)
      [scanned] = Kernels.call("exla_scan", [wide], [wide.typespec], config)
      Elementwise.convert(scanned, Value.type(x))
    end
  end

  def rewrite(_other, _graph, _target), do: nil
end
