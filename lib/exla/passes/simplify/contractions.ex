defmodule EXLA.Passes.Simplify.Contractions do
  @moduledoc false
  # A sum of the products of two broadcasts is a product of matrices, as in the means of k-means.

  use EXLA.Pass, operations: [:reduce], target: true

  alias EXLA.Fusion.View
  alias EXLA.{Graph, Target}
  alias EXLA.Pass.Monoid
  alias EXLA.StableHLO.{Builder, Linear, Shaping, Value}

  # Narrower matrices do not fill the tiles of a GEMM.
  @least_side 8
  @least 32 * 32 * 32

  @impl true
  def rewrite(%{operands: [terms, _zero], results: [result]} = sum, graph, target) do
    with %{name: :multiply, operands: factors} <- Graph.producer(graph, terms),
         true <-
           Value.size(terms) >= Target.least(target, @least) and Monoid.of(graph, sum) == :sum,
         [{x, x_axes}, {y, y_axes}] = Enum.map(factors, &unspread(&1, graph)),
         {contract, batch} =
           Enum.split_with(x_axes -- (x_axes -- y_axes), &(&1 in sum.attributes[:dimensions])),
         free = [x_axes -- y_axes, y_axes -- x_axes],
         kept = Enum.concat([batch | free]),
         true <-
           count(terms, kept) == Value.size(result) and
             count(terms, kept ++ contract) == Value.size(terms),
         true <- Enum.all?(kept, &(&1 not in sum.attributes[:dimensions])),
         true <- Enum.all?(free, &(count(terms, &1) >= Target.least(target, @least_side, 2))) do
      in_each = &{places(&1, x_axes), places(&1, y_axes)}

      x
      |> Linear.dot(y, contract: in_each.(contract), batch: in_each.(batch))
      |> Builder.annotate(ours: :exact)
      |> Shaping.transpose(places(Enum.sort(kept), kept))
      |> Shaping.reshape(Value.shape(result))
    else
      _other -> nil
    end
  end

  def rewrite(_several_operands, _graph, _target), do: nil

  # The value without the axes along which it repeats, and the axes that it keeps.
  defp unspread(value, graph) do
    dims = Value.dims(value)

    Enum.find_value(View.all(View.new(value), graph), fn %{source: source} = view ->
      with true <- Value.type(source) == Value.type(value),
           [_ | _] = strides <- View.strides(view, dims),
           {strides, axes} =
             Enum.unzip(Enum.reject(Enum.with_index(strides), &(elem(&1, 0) == 0))),
           true <- strides == Enum.sort(strides, :desc) do
        {Shaping.reshape(source, List.to_tuple(Value.sizes!(value, axes))), axes}
      end
    end)
  end

  defp count(value, axes), do: Enum.product(Value.sizes!(value, axes))
  defp places(axes, among), do: for(axis <- axes, do: Enum.find_index(among, &(&1 == axis)))
end
