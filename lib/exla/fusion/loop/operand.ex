defmodule EXLA.Fusion.Loop.Operand do
  @moduledoc false
  # How a loop reads a value: by a view that may start anywhere, and so also be of a slice or a reversal.

  alias EXLA.Fusion.View
  alias EXLA.{Graph, Operations, Typespec}
  alias EXLA.StableHLO.{Constants, Value}

  @enforce_keys [:view]
  defstruct @enforce_keys ++ [start: 0, generated: nil]

  @typedoc "The source of one that is `:generated` is still to be made, as a scalar or a vector of indices."
  @type t :: %__MODULE__{
          view: View.t(),
          start: non_neg_integer(),
          generated: {:splat, Graph.Syntax.scalar()} | :iota | nil
        }

  @stored Operations.with_trait(:unfused) ++
            Operations.with_trait(:costly) ++ [:composite, :optimization_barrier]

  @doc "The ways to read a value, the deepest first."
  @spec all(Value.t(), Graph.t()) :: [t(), ...]
  def all(value, graph) do
    views =
      for x <- View.all(View.new(value), graph), Value.type(x.source) == Value.type(value), do: x

    deepest = through(hd(views), Graph.producer(graph, hd(views).source), graph)
    List.wrap(deepest) ++ Enum.map(views, &%__MODULE__{view: &1})
  end

  @doc "How much memory it takes to read all of a value."
  @spec bytes(Value.t(), Graph.t()) :: non_neg_integer()
  def bytes(value, graph),
    do:
      min(
        Typespec.bytes(hd(all(value, graph)).view.source.typespec),
        Typespec.bytes(value.typespec)
      )

  @doc "Whether XLA has a value in memory, whatever reads it."
  @spec stored?(Value.t(), Graph.t()) :: boolean()
  def stored?(value, graph) do
    case Graph.producer(graph, Graph.unreshaped(graph, value)) do
      nil -> true
      %{name: name, results: [result | _]} -> name in @stored or returned?(result, graph)
    end
  end

  defp returned?(value, graph), do: :return in Graph.users(graph, value)

  @doc "The value to give the kernel."
  @spec source(t()) :: Value.t()
  def source(%{generated: nil, view: view}), do: view.source
  def source(%{generated: :iota, view: view}), do: Constants.iota(view.source.typespec, 0)

  def source(%{generated: {:splat, scalar}, view: view}),
    do: Constants.constant(scalar, Value.type(view.source))

  defp through(view, %{name: :constant, attributes: [value: {:splat, _scalar} = splat]}, _graph)
       when view.source.typespec.shape != {},
       do: generated(view, [], Enum.map(Value.dims(view.source), &{&1, 0}), splat)

  defp through(view, %{name: :iota, attributes: [iota_dimension: axis]}, _graph) do
    dims = Value.dims(view.source)
    factors = Enum.with_index(dims, &{&1, if(&2 == axis, do: 1, else: 0)})
    generated(view, [Enum.at(dims, axis)], factors, :iota)
  end

  defp through(view, %{name: :slice, operands: [x], attributes: attributes}, graph),
    do:
      (stored?(x, graph) && part(view, x, attributes[:start_indices], attributes[:strides])) ||
        nil

  defp through(view, %{name: :reverse, operands: [x], attributes: [dimensions: axes]}, _graph) do
    first = Enum.with_index(Value.dims(x), &if(&2 in axes, do: &1 - 1, else: 0))
    part(view, x, first, Enum.map(Value.axes(x), &if(&1 in axes, do: -1, else: 1)))
  end

  defp through(_view, _other, _graph), do: nil

  defp generated(view, dims, factors, how) do
    source = %{view.source | typespec: Value.resized(view.source, dims)}

    if view = View.compose(view, View.of(source, factors)),
      do: %__MODULE__{view: view, generated: how}
  end

  defp part(view, x, first, steps) do
    strides = View.strides(View.new(x), Value.dims(x))
    factors = Enum.zip(Value.dims(view.source), Enum.zip_with(strides, steps, &*/2))

    if view = View.compose(view, View.of(x, factors)),
      do: %__MODULE__{view: view, start: Enum.sum(Enum.zip_with(first, strides, &*/2))}
  end
end
