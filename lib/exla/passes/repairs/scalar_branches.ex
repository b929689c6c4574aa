defmodule EXLA.Passes.Repairs.ScalarBranches do
  @moduledoc false
  # A branch in the function of a reduction, sort or scatter ends the process, on the CPU and on
  # CUDA. If both sides are plain arithmetic, both are computed and one is selected.

  use EXLA.Pass, operations: EXLA.Operations.with_trait(:scalar_function)

  alias EXLA.Graph.{Region, Scalar}
  alias EXLA.Pass
  alias EXLA.StableHLO.{Builder, Elementwise}

  @impl true
  def rewrite(%{regions: regions} = operation, _graph) do
    if not Enum.all?(regions, &Scalar.function?/1) and Enum.all?(regions, &only_branches?/1) do
      regions =
        for region <- regions,
            do:
              Builder.region(
                Enum.map(region.parameters, & &1.typespec),
                &Pass.inline(region, &1, emit: fn copy, _original -> select(copy) end)
              )

      Pass.again(operation, regions: regions)
    end
  end

  defp only_branches?(region),
    do: Region.all?(region, &(&1.name == :if or Scalar.arithmetic?(&1)))

  defp select(%{name: :if, operands: [predicate], regions: branches}) do
    [on_true, on_false] = Enum.map(branches, &Pass.inline(&1, []))
    Enum.zip_with(on_true, on_false, &Elementwise.select(predicate, &1, &2))
  end

  defp select(operation), do: Pass.again(operation)
end
