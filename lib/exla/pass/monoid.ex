defmodule EXLA.Pass.Monoid do
  @moduledoc false
  # What the passes for the kernels in `native/compute` have in common.

  alias EXLA.{Graph, Target, Typespec}
  alias EXLA.Graph.{Operation, Region}
  alias EXLA.StableHLO.Value

  @type t :: :max | :min | :sum | :product

  @floats [f: 16, bf: 16, f: 32, f: 64]
  @unsummed [f: 16, bf: 16, pred: 8]

  # XLA takes 6 ns for each float that it compares, and under 1 ns for anything else.
  @least_compared_floats 1024
  @least 32_768

  # XLA might never hold all of an operand, such as the distances between all pairs of points.
  @most_bytes_computed 256 * 1024 ** 2

  @doc "What a reduction or a window computes, if that is a monoid that starts from its identity."
  @spec of(Graph.t(), Operation.t()) :: t() | nil
  def of(graph, %{operands: [x, initial], regions: [function]}) do
    type = Value.type(x)
    start = Graph.splat(graph, initial)

    case {Region.only(function), limits(type)} do
      {:maximum, {^start, _highest}} -> :max
      {:minimum, {_lowest, ^start}} -> :min
      {:or, {^start, true}} -> :max
      {:and, {false, ^start}} -> :min
      {:add, {_lowest, _highest}} when start == 0 and type not in @unsummed -> :sum
      {:add, nil} when elem(type, 0) == :c and start == {0, 0} -> :sum
      {:multiply, {_lowest, _highest}} when start == 1 and type not in @unsummed -> :product
      _other -> nil
    end
  end

  def of(_graph, _several_operands), do: nil

  defp limits(type) when type in @floats, do: {:neg_infinity, :infinity}
  defp limits({:s, bits}) when bits >= 8, do: {-(2 ** (bits - 1)), 2 ** (bits - 1) - 1}
  defp limits({:u, bits}) when bits >= 8, do: {0, 2 ** bits - 1}
  defp limits({:pred, 8}), do: {false, true}
  defp limits(_type), do: nil

  @doc "What to give a kernel for `x`, or `nil` if XLA does better. Floats are compared unwidened."
  @spec operand(Graph.t(), t(), Value.t(), Target.t()) :: Value.t() | nil
  def operand(graph, monoid, x, target) do
    x = if compares_floats?(monoid, x), do: unwidened(graph, x), else: x
    if large?(monoid, x, target) and affordable?(graph, x), do: x
  end

  @doc "Whether a kernel repays its call."
  @spec large?(t(), Value.t(), Target.t()) :: boolean()
  def large?(monoid, x, target) do
    least = if compares_floats?(monoid, x), do: @least_compared_floats, else: @least
    Value.size(x) >= Target.least(target, least)
  end

  @spec compares_floats?(t(), Value.t()) :: boolean()
  def compares_floats?(monoid, x), do: monoid in [:max, :min] and Value.type(x) in @floats

  defp unwidened(graph, %{typespec: %{type: {_kind, wide}}} = x) do
    case Graph.producer(graph, x) do
      %{name: :convert, operands: [%{typespec: %{type: {_kind, 16} = type}} = narrow]}
      when type in @floats and wide > 16 ->
        narrow

      _other ->
        x
    end
  end

  @doc "Whether a kernel may have all of a value in memory."
  @spec affordable?(Graph.t(), Value.t()) :: boolean()
  def affordable?(graph, x) do
    producer = Graph.producer(graph, Graph.unreshaped(graph, x))

    Typespec.bytes(x.typespec) <= @most_bytes_computed or producer == nil or
      producer.name in [:custom_call, :dot_general, :convolution, :while, :if]
  end

  @doc "The number of elements before `axes`, which are neighbours, and the number after."
  @spec around(Value.t(), [Value.axis(), ...]) :: {pos_integer(), pos_integer()}
  def around(x, axes) do
    {before, rest} = Enum.split(Value.dims(x), hd(axes))
    {Enum.product(before), Enum.product(Enum.drop(rest, length(axes)))}
  end

  @doc "Ascending axes, in runs of neighbours."
  @spec runs([Value.axis()]) :: [[Value.axis(), ...]]
  def runs(axes) do
    axes
    |> Enum.with_index()
    |> Enum.chunk_by(fn {axis, index} -> axis - index end)
    |> Enum.map(fn run -> Enum.map(run, &elem(&1, 0)) end)
  end
end
