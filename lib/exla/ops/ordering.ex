defmodule EXLA.Ops.Ordering do
  @moduledoc false
  # Sorting. NaN is greater than any number, both zeros are equal, and ties keep their order.

  import EXLA.Ops.Types

  alias EXLA.Ops.{Indexed, Movement}
  alias EXLA.StableHLO, as: HLO
  alias EXLA.StableHLO.{Builder, Value}
  alias EXLA.Typespec

  @spec names() :: [atom()]
  def names, do: [:sort, :argsort]

  @spec lower(atom(), Typespec.t(), [term()]) :: Value.t()
  def lower(:sort, _out, [%{typespec: %{shape: {}}} = x, _opts]), do: x
  def lower(:argsort, out, [%{typespec: %{shape: {}}}, _opts]), do: HLO.constant(0, out.type)

  def lower(name, _out, [x, opts]) do
    x = worked(x)
    axis = opts[:axis]
    direction = opts[:direction] || :asc

    Builder.composite(name, [x], [axis: axis, direction: direction], fn ->
      plain(name, x, axis, direction)
    end)
  end

  @doc "The `k` greatest elements along the last axis, and their indices."
  @spec top_k(Value.t(), pos_integer()) :: [Value.t()]
  def top_k(x, k) do
    keys = worked(x)
    along = [axis: List.last(Value.axes(x))]

    indices =
      Builder.composite(:top_k, [keys], along, fn -> List.last(HLO.top_k(canonical(keys), k)) end)

    values = Indexed.lower(:take_along_axis, indices.typespec, [x, indices, along])
    [cast(values, Value.type(x)), indices]
  end

  defp plain(:sort, x, axis, direction), do: HLO.sort(x, axis, &before?(&1, &2, direction))

  defp plain(:argsort, x, axis, direction) do
    [x, Movement.positions(Value.shape(x), axis)]
    |> HLO.sort(axis, fn [a, _], [b, _] -> before?(a, b, direction) end)
    |> List.last()
  end

  defp before?(a, b, :desc), do: before?(b, a, :asc)

  defp before?(a, b, :asc) when is_float_type(a.typespec.type),
    do: HLO.select(nan?(b), HLO.compare(a, :eq, a), HLO.compare(a, :lt, b))

  defp before?(a, b, :asc), do: HLO.compare(a, :lt, b)

  # XLA's top_k tells the zeros apart, and puts a NaN with its sign set below everything.
  defp canonical(x) when is_float_type(x.typespec.type),
    do: HLO.select(nan?(x), :nan, HLO.select(HLO.compare(x, :eq, 0), 0, x))

  defp canonical(x), do: x
end
