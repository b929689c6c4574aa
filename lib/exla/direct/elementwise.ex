defmodule EXLA.Direct.Elementwise do
  @moduledoc false
  # The steps of the operations of `EXLA.Ops.Unary` and `EXLA.Ops.Binary`.

  import EXLA.Direct.Steps
  import EXLA.Ops.Types, only: [is_integer_type: 1, common: 2, highest: 1]

  alias EXLA.Direct.Steps
  alias EXLA.{Operations, Typespec}
  alias EXLA.Ops.Binary

  rows =
    for row <- Operations.arithmetic(), {name, costs} <- row.nx, do: {name, costs, row.traits}

  # The nanoseconds that an element takes, for each operation that the NIF has.
  @integers for {name, costs, _traits} <- rows,
                cost = costs[:integers],
                into: %{},
                do: {name, cost}
  @floats for {name, costs, _traits} <- rows, cost = costs[:floats], into: %{}, do: {name, cost}
  @inexact for {name, _costs, traits} <- rows, :inexact in traits, do: name

  @comparisons Binary.comparisons()
  @logical Binary.logical()

  @spec names() :: [atom()]
  def names do
    ~w(as_type bitcast select clip is_nan is_infinity)a ++
      @comparisons ++ Enum.flat_map([@integers, @floats, @logical], &Map.keys/1)
  end

  @spec plan(atom(), Typespec.t(), [Steps.t()]) :: Steps.t()
  def plan(:as_type, _out, [x]), do: x

  def plan(:bitcast, out, [x]), do: bitcast(x, out.type)

  def plan(:select, out, [predicate, on_true, on_false]),
    do: select(truth(predicate), convert(on_true, out.type), convert(on_false, out.type), out)

  def plan(:clip, out, operands) do
    [x, low, high] = Enum.map(operands, &worked(&1, out.type))
    raised = select(compare(:greater, x, low, out), x, low, out)
    clipped = select(compare(:less, raised, high, out), raised, high, out)

    # XLA makes a minimum and a maximum of this, which flush subnormal numbers.
    map(:multiply, [clipped, scalar(1, x.type)], out)
  end

  def plan(:is_nan, out, [x]), do: compare(:not_equal, x, x, out)

  def plan(:is_infinity, out, [%{type: type}]) when is_integer_type(type),
    do: broadcast(scalar(0, out.type), out.shape)

  def plan(:is_infinity, out, [x]),
    do: compare(:equal, map(:abs, [worked(x)], out), scalar(:infinity, {:f, 32}), out)

  def plan(name, out, [x, y]) when name in @comparisons, do: compare(name, x, y, out)

  def plan(name, out, [x, y]) when is_map_key(@logical, name),
    do: map(@logical[name], [truth(x), truth(y)], out)

  def plan(name, out, operands), do: map(name, Enum.map(operands, &worked(&1, out.type)), out)

  @doc "An operation on operands of one working type, which are broadcast to the shape of `out`."
  @spec map(atom(), [Steps.t()], Steps.t() | Typespec.t()) :: Steps.t()
  def map(name, [%{type: type} | _] = operands, out) do
    costs = if is_integer_type(type), do: @integers, else: @floats
    result = each(name, operands, type, out, Map.get(costs, name) || throw(:unsupported))
    if name in @inexact, do: rounded(result), else: result
  end

  @doc "1 where `x` is not zero, and otherwise 0."
  @spec truth(Steps.t()) :: Steps.t()
  def truth(%{type: {:bf, 16}} = x),
    do: truth(map(:bitwise_and, [bitcast(x, {:u, 16}), scalar(0x7FFF, {:u, 16})], x))

  def truth(x), do: compare(:not_equal, x, scalar(0, x.type), x)

  defp compare(name, x, y, out) do
    type = common(x.type, y.type)
    result = each(name, [worked(x, type), worked(y, type)], {:u, 8}, out, 1)

    # No type holds both of these. Above the signed range, the unsigned side is simply greater.
    case {x.type, y.type} do
      {{:u, 64}, {:s, _}} -> beyond(x, name in ~w(not_equal greater greater_equal)a, result)
      {{:s, _}, {:u, 64}} -> beyond(y, name in ~w(not_equal less less_equal)a, result)
      _ -> result
    end
  end

  defp beyond(unsigned, answer, otherwise) do
    above = compare(:greater, unsigned, scalar(highest({:s, 64}), {:u, 64}), unsigned)
    select(above, scalar(if(answer, do: 1, else: 0), {:u, 8}), otherwise, otherwise)
  end

  defp bitcast(x, type), do: new({:bitcast, x.step, type}, type, x.shape, [x], 0)

  defp each(name, operands, type, %{shape: shape} = out, cost) do
    operands = Enum.map(operands, &spread(&1, shape))
    new({:map, name, Enum.map(operands, & &1.step)}, type, shape, operands, cost * count(out))
  end

  defp select(predicate, on_true, on_false, %{shape: shape} = out) do
    [p, x, y] = operands = Enum.map([predicate, on_true, on_false], &spread(&1, shape))
    new({:select, p.step, x.step, y.step}, x.type, shape, operands, 2 * count(out))
  end

  # The NIF spreads a scalar itself.
  defp spread(%{shape: {}} = x, _shape), do: x
  defp spread(x, shape), do: broadcast(x, shape)
end
