defmodule EXLA.Defn.Nans do
  @moduledoc false
  # The option `:debug_nans`. After each operation, a branch calls back if that has made a NaN.
  # Callbacks happen in the program's order, so the first such operation is the one that raises.

  alias EXLA.{BinaryBuffer, Ops, Tensors, Typespec}
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.Value

  @callback_name "a NaN"

  @doc "The callback that a checked program needs."
  @spec callback() :: {String.t(), :nan}
  def callback, do: {@callback_name, :nan}

  @doc "Adds the check of one operation of Nx to the program."
  @spec check(atom(), [Value.t()], [Value.t()]) :: :ok
  def check(name, operands, results) do
    Enum.each(Enum.filter(results, &float?/1), fn result ->
      made? =
        for operand <- operands, float?(operand), reduce: any_nan(result) do
          made? -> HLO.bitwise_and(made?, HLO.bitwise_not(any_nan(operand)))
        end

      report = fn ->
        text = Atom.to_string(name)
        text = HLO.from_binary(text, Typespec.tensor({:u, 8}, {byte_size(text)}))
        HLO.callback(@callback_name, [text, result | Enum.map(operands, &Ops.Types.stored/1)], [])
      end

      HLO.branch(made?, report, fn -> [] end)
    end)
  end

  defp float?(value), do: elem(Value.type(value), 0) not in [:s, :u, :pred]

  defp any_nan(x) do
    none = HLO.constant(false, {:pred, 8})
    HLO.reduce(HLO.compare(x, :ne, x), none, Value.axes(x), &HLO.bitwise_or/2)
  end

  @doc "Raises, given what the program has called back with."
  @spec report([BinaryBuffer.t()]) :: no_return()
  def report([%BinaryBuffer{data: name}, result | operands]) do
    flags = result |> tensor() |> Nx.is_nan() |> Nx.to_binary()
    [{first, _length} | _] = all = :binary.matches(flags, <<1>>)
    place = unravel(first, result.typespec.shape)

    shown =
      for {operand, index} <- Enum.with_index(operands, 1),
          do: "\n  operand #{index}, #{operand.typespec}: #{show(operand, result, place)}"

    raise "#{name} made a NaN from operands that have none, in #{length(all)} of the " <>
            "#{byte_size(flags)} element(s) of its #{result.typespec}. " <>
            "The first is at #{inspect(place, charlists: :as_lists)}#{shown}"
  end

  # The element that was broadcast to that place, if the shapes allow it, and the operand's range.
  defp show(%{typespec: %{shape: shape}} = operand, result, place) do
    x = tensor(operand)
    dims = Tuple.to_list(shape)
    sizes = Enum.take(Tuple.to_list(result.typespec.shape), -length(dims))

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

  defp tensor(%BinaryBuffer{typespec: %{type: type, shape: shape}} = buffer),
    do: Tensors.with_binary(Nx.template(shape, type), buffer)

  defp unravel(offset, shape) do
    dims = shape |> Tuple.to_list() |> Enum.reverse()
    {reversed, 0} = Enum.map_reduce(dims, offset, &{rem(&2, &1), div(&2, &1)})
    Enum.reverse(reversed)
  end
end
