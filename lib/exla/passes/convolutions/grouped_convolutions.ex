defmodule EXLA.Passes.Convolutions.GroupedConvolutions do
  @moduledoc false
  # Makes a dense convolution of each group, so that the passes for those apply.

  use EXLA.Pass, operations: [:convolution]

  alias EXLA.Pass
  alias EXLA.Pass.Convolution
  alias EXLA.StableHLO.{Indexing, Shaping, Value}

  # More would take long to compile.
  @most 64

  @impl true
  def rewrite(operation, _graph) do
    with %Convolution{} = view <- Convolution.new(operation),
         groups when groups in 2..@most <- Convolution.groups(view) do
      [input: [batch, feature | _], kernel: [outputs | _], output: [_, joined | _]] = view.layout
      divided = if view.batch_groups > 1, do: batch, else: feature
      dims = List.replace_at(Value.dims(view.result), joined, view.outputs)

      0..(groups - 1)
      |> Enum.flat_map(fn group ->
        Pass.again(operation,
          operands: [
            part(view.x, divided, group, groups),
            part(view.kernel, outputs, group, groups)
          ],
          typespecs: [Value.resized(view.result, dims)],
          attributes: [feature_group_count: 1, batch_group_count: 1]
        )
      end)
      |> Shaping.concatenate(joined)
    else
      _other -> nil
    end
  end

  defp part(value, axis, group, groups) do
    size = div(elem(Value.shape(value), axis), groups)
    whole = Enum.map(Value.dims(value), &(0..(&1 - 1)))
    Indexing.slice(value, List.replace_at(whole, axis, (group * size)..((group + 1) * size - 1)))
  end
end
