defmodule EXLA.Graph.Block do
  @moduledoc false
  # The one box of a tensor that an operation reads or writes, whichever way the operation says it.

  alias EXLA.Graph
  alias EXLA.Graph.Operation
  alias EXLA.StableHLO.Value

  @enforce_keys [:tensor, :starts, :sizes]
  defstruct @enforce_keys

  @typedoc "A start that is a value has one element, and is clamped when the program runs."
  @type t :: %__MODULE__{
          tensor: Value.t(),
          starts: [non_neg_integer() | Value.t()],
          sizes: [non_neg_integer()]
        }

  @doc "The block whose elements, in order, are the operation's result, or `nil`."
  @spec read(Graph.t(), Operation.t() | nil) :: t() | nil
  def read(graph, %{name: :dynamic_slice, operands: [x | starts], results: [result]}),
    do: new(graph, x, starts, Value.dims(result))

  def read(graph, %{name: :slice, operands: [x], results: [result], attributes: attributes}) do
    if Enum.all?(attributes[:strides], &(&1 == 1)) do
      # Nx follows a dynamic slice with a static one that takes all of it.
      (Value.shape(x) == Value.shape(result) && read(graph, Graph.producer(graph, x))) ||
        new(graph, x, attributes[:start_indices], Value.dims(result))
    end
  end

  def read(graph, %{name: :gather, operands: [x, index], attributes: attributes}) do
    with 1 <- Value.size(index),
         [axis] <- attributes[:dimension_numbers][:start_index_map] do
      starts = for a <- Value.axes(x), do: if(a == axis, do: index, else: 0)
      new(graph, x, starts, attributes[:slice_sizes])
    else
      _several -> nil
    end
  end

  def read(_graph, _other), do: nil

  @doc "The block that a `:dynamic_update_slice` overwrites."
  @spec written(Graph.t(), Operation.t()) :: t()
  def written(graph, %{name: :dynamic_update_slice, operands: [x, update | starts]}),
    do: new(graph, x, starts, Value.dims(update))

  @doc "Whether two blocks are sure to be one."
  @spec same?(Graph.t(), t(), t()) :: boolean()
  def same?(graph, a, b) do
    a.tensor == b.tensor and a.sizes == b.sizes and
      Enum.all?(Enum.zip_with(a.starts, b.starts, &equal?(graph, &1, &2)))
  end

  defp new(graph, x, starts, sizes) do
    starts =
      Enum.zip_with([starts, sizes, Value.dims(x)], fn
        [_start, dim, dim] -> 0
        [start, size, dim] -> start(graph, start, dim - size)
      end)

    %__MODULE__{tensor: x, starts: starts, sizes: sizes}
  end

  defp start(_graph, start, last) when is_integer(start), do: start |> min(last) |> max(0)

  defp start(graph, index, last) do
    case Graph.producer(graph, index) do
      %{name: :constant, attributes: [value: {:splat, start}]} ->
        start(graph, start, last)

      %{name: :reshape, operands: [x]} ->
        start(graph, x, last)

      %{name: :convert, operands: [x]} ->
        if wider?(index, x), do: start(graph, x, last), else: index

      _other ->
        index
    end
  end

  defp wider?(%{typespec: %{type: {to, more}}}, %{typespec: %{type: {from, bits}}}),
    do: more > bits and {from, to} in [s: :s, u: :s, u: :u]

  defp equal?(graph, %Value{} = a, %Value{} = b), do: Graph.same?(graph, a, b)
  defp equal?(_graph, a, b), do: a == b
end
