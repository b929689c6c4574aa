defmodule EXLA.Passes.Reductions.SegmentSums do
  @moduledoc false
  # Calls the kernel that adds many rows into a table of no more, as in a sum by groups.
  # It widens only the rows that get many terms, where `:long_sums` would widen the table and every term.

  use EXLA.Pass, operations: [:scatter], target: true

  alias EXLA.Graph.Region
  alias EXLA.StableHLO.{Elementwise, Kernels, Shaping, Value}
  alias EXLA.{Sums, Target}

  # The kernel counts the terms of each row first, which takes as long as adding a shorter one.
  @least_width 8

  @impl true
  def rewrite(%{operands: [x, indices, updates], regions: [function]} = scatter, _graph, target) do
    numbers = scatter.attributes[:scatter_dimension_numbers]

    with {{:f, 32}, {:s, _bits}, :add} <-
           {Value.type(x), Value.type(indices), Region.only(function)},
         {[rows | row], [count, 1], [count | row]} <-
           {Value.dims(x), Value.dims(indices), Value.dims(updates)},
         true <- Map.new(numbers) == of_rows(x) and rows > 0,
         width = Enum.product(row),
         true <- width >= Target.least(target, @least_width),
         true <- rows <= count and count > Target.least(target, Sums.longest_run(), 0) do
      table = Shaping.reshape(x, {rows, width})
      indices = indices |> Elementwise.convert({:s, 64}) |> Shaping.reshape({count})
      operands = [table, indices, Shaping.reshape(updates, {count, width})]

      Shaping.reshape(
        hd(Kernels.call("exla_add_rows", operands, [table.typespec], [])),
        Value.shape(x)
      )
    else
      _other -> nil
    end
  end

  def rewrite(_several_operands, _graph, _target), do: nil

  defp of_rows(x) do
    %{
      update_window_dims: tl(Value.axes(x)),
      inserted_window_dims: [0],
      scatter_dims_to_operand_dims: [0],
      index_vector_dim: 1
    }
  end
end
