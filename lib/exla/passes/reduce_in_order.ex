defmodule EXLA.Passes.ReduceInOrder do
  @moduledoc false
  # XLA reduces in any order, and may start from the initial value many times. A user's
  # function need not allow for either, so its reduction becomes one window over those axes.

  use EXLA.Pass, operations: [:composite]

  alias EXLA.Pass
  alias EXLA.StableHLO.{Builder, Reduction, Shaping, Value}

  @impl true
  def rewrite(
        %{attributes: [kind: :fold], regions: [%{operations: [%{name: :reduce} = reduce]}]},
        _
      ) do
    %{operands: [x, initial], results: [result], regions: [step]} = reduce

    sizes =
      Enum.with_index(Value.dims(x), &if(&2 in reduce.attributes[:dimensions], do: &1, else: 1))

    step = &hd(Pass.inline(step, [&1, &2]))

    :fold
    |> Builder.composite([x, initial], [], fn ->
      Reduction.reduce_window(x, initial, sizes, [strides: sizes], step)
    end)
    |> Shaping.reshape(Value.shape(result))
  end

  def rewrite(_other, _graph), do: nil
end
