defmodule EXLA.Defn.Nans.Report do
  @moduledoc false
  # The words in which `:debug_nans` says what it has found.

  alias EXLA.Defn.{Layers, Paths}
  alias EXLA.Tensors
  alias Nx.Tensor, as: T

  @doc "For a tensor that the function was given."
  @spec given(String.t(), T.t()) :: String.t()
  def given(name, tensor), do: "#{name} holds a NaN, #{extent(tensor, places(tensor))}"

  @doc "For an operation. `infinity` says where one in its operands came from, if they have any."
  @spec made(atom(), T.t(), [T.t()], Layers.t() | nil, String.t() | nil) :: String.t()
  def made(name, result, operands, layer, infinity) do
    {_count, first} = places = places(result)

    shown =
      for {operand, n} <- Enum.with_index(operands, 1),
          do: "operand #{n}, #{Tensors.typespec(operand)}: #{show(operand, result, first)}"

    head = "#{name} made a NaN from operands that have none, #{extent(result, places)}"
    infinity = infinity && "an infinity came first: #{infinity}"
    ([head, where(layer)] ++ shown ++ [infinity]) |> Enum.filter(& &1) |> Enum.join("\n  ")
  end

  @doc "For an operation that has made an infinity from finite operands."
  @spec overflow(atom(), T.t(), Layers.t() | nil) :: String.t()
  def overflow(name, result, layer),
    do: "#{name} made it in its #{Tensors.typespec(result)}#{layer && ", #{where(layer)}"}"

  @doc "For a NaN that the search has not met."
  @spec lost() :: String.t()
  def lost do
    "the function made a NaN, but its operations make none when they run one at a time. " <>
      "They round differently then, and have exact weights, so look for numbers near their type's limit"
  end

  defp where(nil), do: nil
  defp where(%Layers{kind: nil, weight: nil}), do: nil
  defp where(%Layers{kind: nil, weight: weight}), do: "near #{Paths.code(weight)}"
  defp where(%Layers{kind: kind, weight: nil}), do: "in a layer of the kind #{inspect(kind)}"

  defp where(layer), do: "#{where(%{layer | weight: nil})}, #{where(%{layer | kind: nil})}"

  defp extent(tensor, {count, first}) do
    "in #{count} of the #{Nx.size(tensor)} element(s) of its #{Tensors.typespec(tensor)}. " <>
      "The first is at #{inspect(first, charlists: :as_lists)}"
  end

  defp places(tensor) do
    flags = tensor |> Nx.is_nan() |> Nx.flatten()
    offset = Nx.to_number(Nx.argmax(flags, type: :s64))
    dims = tensor.shape |> Tuple.to_list() |> Enum.reverse()
    {reversed, 0} = Enum.map_reduce(dims, offset, &{rem(&2, &1), div(&2, &1)})
    {Nx.to_number(Nx.sum(flags)), Enum.reverse(reversed)}
  end

  # The element that was broadcast to that place, if the shapes allow it, and the operand's range.
  defp show(x, result, place) do
    dims = Tuple.to_list(x.shape)
    sizes = Enum.take(Tuple.to_list(result.shape), -length(dims))

    element =
      if length(dims) == length(sizes) and Enum.all?(Enum.zip_with(dims, sizes, &(&1 in [1, &2]))) do
        index = Enum.zip_with(Enum.take(place, -length(dims)), dims, &min(&1, &2 - 1))
        "#{number(Enum.reduce(index, x, & &2[&1]))} there"
      end

    range =
      if Nx.size(x) > 1 and not Nx.Type.complex?(x.type),
        do: "from #{number(Nx.reduce_min(x))} to #{number(Nx.reduce_max(x))}"

    [element, range] |> Enum.filter(& &1) |> Enum.join(", and ")
  end

  defp number(scalar), do: scalar |> Nx.to_number() |> inspect()
end
