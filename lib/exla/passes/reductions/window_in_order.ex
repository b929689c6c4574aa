defmodule EXLA.Passes.Reductions.WindowInOrder do
  @moduledoc false
  # Has a user's function meet each element of a window in turn, and the initial value once.
  #
  # XLA takes the initial value for an identity. It would drop padding made of it, and turn a window
  # with no stride that covers an axis into a tree of reductions that each start from it. It also
  # lets LLVM regroup a function that has only one operation on floats.

  use EXLA.Pass, operations: [:composite]

  alias EXLA.Pass
  alias EXLA.StableHLO.{Builder, Control, Rounding, Value}

  @impl true
  def rewrite(%{attributes: [kind: :fold], regions: [%{operations: [window]}]}, _graph)
      when window.name == :reduce_window do
    %{operands: [x, initial], attributes: attributes, regions: [function]} = window

    strides =
      [Value.dims(x), attributes[:window_dimensions], attributes[:window_strides]]
      |> Enum.zip_with(fn [dim, size, stride] -> if size == dim, do: dim, else: stride end)

    [x] = Control.optimization_barrier([x])

    Pass.again(window,
      operands: [x, initial],
      attributes: [window_strides: strides],
      regions: [strict(function)]
    )
  end

  def rewrite(_other, _graph), do: nil

  defp strict(%{results: [result]} = function) do
    if elem(Value.type(result), 0) in [:f, :bf] and
         Enum.any?(function.operations, &(&1.name in [:add, :subtract, :multiply])) do
      Builder.region([result.typespec, result.typespec], fn arguments ->
        [x] = Pass.inline(function, arguments)
        Rounding.kept(x)
      end)
    else
      function
    end
  end
end
