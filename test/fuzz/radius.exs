defmodule EXLA.Fuzz.Radius do
  @moduledoc """
  How far a right answer can lie from an element of the reference.

    * `0` - nowhere: the element must be the same, down to the sign of a zero
    * `either_zero/0` - as `0`, but a zero may have either sign
    * a larger float - so far, because of rounding. On an infinity, it marks a product or a narrow float that overflowed
    * `:infinity` - anywhere, as after comparing two numbers that only rounding tells apart

  These are in the order of Erlang's terms, and all are elements of an f64 tensor. So the operation
  that moves the elements of a tensor can move their radii too.
  """

  import EXLA.Fuzz.Number

  @type t :: 0 | float() | :infinity

  @either_zero 2.2250738585072014e-308

  def either_zero, do: @either_zero

  defguard is_exact(radius) when radius <= @either_zero

  @doc "A unit in the last place of `size`, at the least. XLA flushes subnormals of 8 exponent bits or more."
  def unit(size, type) do
    flushed? = least_normal(type) < 1.0e-30
    floor = least_normal(type) * if(flushed?, do: 8, else: epsilon(type))
    max(size * epsilon(type), floor)
  end

  @doc "Computes a radius, which is unbounded if that overflows or meets an infinity."
  def bounded(fun) do
    fun.()
  rescue
    ArithmeticError -> :infinity
  end

  @doc "`Enum.zip_with/2` for a function that is `bounded/1`. A rescue takes time for each frame of the stack, so it keeps none."
  def each(lists, fun), do: lists |> Enum.zip_reduce([], &[fun.(&1) | &2]) |> Enum.reverse()

  def each(left, right, fun), do: each([left, right], &apply(fun, &1))

  @doc "The least radius around `x` that holds `y`."
  def between(x, x), do: 0
  def between({a, b}, {c, d}), do: max(between(a, c), between(b, d))
  def between(x, y) when x == y, do: @either_zero
  def between(x, y) when is_integer(x) or is_integer(y), do: :infinity
  def between(x, y), do: bounded(fn -> max(abs(x - y), 2 * @either_zero) end)

  def holds?(x, radius, y) when is_atom(x) and radius != :infinity, do: x == y
  def holds?(x, radius, y), do: between(x, y) <= radius

  @doc "Widens a radius for what holds of any operation: flushed subnormals, and overflow nearby."
  def settled(radius, _x, type) when is_integral(type),
    do: if(is_exact(radius), do: 0, else: :infinity)

  def settled(radius, x, type) do
    cond do
      radius == :infinity -> radius
      is_tuple(x) and not finite?(x) and not is_exact(radius) -> :infinity
      not is_exact(radius) and finite?(x) and overflows?(x, radius, type) -> :infinity
      Enum.any?(parts(x), &flushed?(&1, type)) -> max(radius, unit(0, type))
      radius <= 0 -> 0
      radius == @either_zero and Enum.all?(parts(x), &(&1 != 0)) -> 0
      true -> radius
    end
  end

  # This type saturates instead.
  defp overflows?(_x, _radius, {:f8_e4m3fn, 8}), do: false
  defp overflows?(x, radius, type), do: bounded(fn -> size(x) + radius end) > greatest(type)

  defp flushed?(x, type),
    do: is_float(x) and x != 0 and abs(x) < 1.0e-30 and abs(x) < least_normal(type)
end
