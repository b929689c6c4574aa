defmodule EXLA.Pass.Weights do
  @moduledoc false
  # Which factors of a program's products count as weights: large matrices that are arguments,
  # since only of those can a packed copy be kept.

  alias EXLA.Fusion.{Call, View}
  alias EXLA.{Graph, Panels, Target}
  alias EXLA.Graph.Factor
  alias EXLA.StableHLO.Value

  @enforce_keys [:arguments, :target]
  defstruct @enforce_keys

  @type t :: %__MODULE__{arguments: MapSet.t(Value.id()), target: Target.t()}

  # XLA fuses a product with fewer weights with its neighbours, and fewer columns fill no vector.
  @least 64 * 64
  @least_columns 16
  # Smaller matrices stay in the cache, so they gain only by the arithmetic of bytes. That pays for
  # rounding an image of so many pixels, each of which several windows use.
  @least_narrowed 256 * 256
  @least_pixels 1024

  @spec new(Graph.t(), Target.t()) :: t()
  def new(graph, target),
    do: %__MODULE__{arguments: MapSet.new(graph.body.parameters, & &1.id), target: target}

  @doc "The argument that a factor is read from, if it counts as weights."
  @spec source(t(), Factor.t(), Graph.t()) :: Value.t() | nil
  def source(weights, factor, graph) do
    matrix = matrix(weights, factor, graph)
    if matrix && matrix.id in weights.arguments, do: matrix
  end

  @doc "The value that a factor is read from, if it is as large as weights are."
  @spec matrix(t(), Factor.t(), Graph.t()) :: Value.t() | nil
  def matrix(%{target: target}, factor, graph) do
    with true <- Value.size(factor.value) >= Target.least(target, @least),
         true <- Factor.size(factor, :free) >= Target.least(target, @least_columns, 2),
         %View{source: source} <- Call.view({Factor.right(factor), :either}, 1, graph),
         do: source,
         else: (_other -> nil)
  end

  @doc "The panels of a quantized factor and their layout, if the product runs along their columns."
  @spec quantized(Factor.t(), Graph.t()) :: {Value.t(), Panels.t()} | nil
  def quantized(factor, graph) do
    {_value, _axes, sizes} = right = Factor.right(factor)

    with true <- :composite in graph.names and factor.batch == [] and Value.size(factor.value) > 0,
         %View{} = view <- Call.view({right, :either}, 1, graph),
         {_panels, layout} = found <- Panels.of(graph, view.source),
         true <-
           {sizes, View.strides(view, sizes)} == {Panels.sizes(layout), Panels.strides(layout)},
         do: found,
         else: (_other -> nil)
  end

  @doc "The narrow form in which a factor is multiplied if it stands on the right of a product, or `nil`."
  @spec narrowed(t(), Factor.t(), Graph.t()) :: atom() | nil
  def narrowed(%{target: target} = weights, factor, graph) do
    large? = Value.size(factor.value) >= Target.least(target, @least_narrowed)

    case quantized(factor, graph) do
      {_panels, layout} ->
        layout.format

      nil ->
        if (target.weights != :exact and large?) && source(weights, factor, graph),
          do: target.weights
    end
  end

  @doc """
  Likewise for the window of a convolution whose result has so many pixels in each image.
  Four bits would cost it much and save it little, since it is used at every place.
  """
  @spec narrowed_window(t(), Factor.t(), pos_integer(), Graph.t()) :: :bf16 | :int8 | nil
  def narrowed_window(%{target: target} = weights, factor, pixels, graph) do
    case narrowed(weights, factor, graph) do
      :bf16 -> :bf16
      nil when target.weights in [:exact, :bf16] or pixels < @least_pixels -> nil
      nil -> source(weights, factor, graph) && :int8
      _integers -> :int8
    end
  end
end
