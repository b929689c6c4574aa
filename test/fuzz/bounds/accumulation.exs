defmodule EXLA.Fuzz.Bounds.Accumulation do
  @moduledoc """
  The radii of sums and products of many terms, which hold for any order of the terms.

  `run` repeats the operation in f64, on some measure of each element of its operands.
  """

  import EXLA.Fuzz.Number, except: [finite?: 1]
  import EXLA.Fuzz.Radius

  alias EXLA.Fuzz.Tensor

  @doc """
  For sums of elements, or with `:bilinear` of products of two. A relative `error` that is promised
  takes the place of the one for any order.
  """
  def sum(result, operands, kind, run, error \\ nil) do
    exact? = Enum.all?(operands, &Tensor.exact?/1)
    grids = Enum.map(operands, &grid/1)
    grid = if kind == :bilinear, do: Enum.sum(grids), else: Enum.min(grids)
    {sizes, bounds} = sizes(exact?, run)

    each([result.values, sizes, bounds], fn [value, size, bound] ->
      bounded(fn ->
        cond do
          bound > greatest(working(result.type)) -> :infinity
          is_atom(value) and exact? and is_narrow_float(result.type) -> 1.0
          not EXLA.Fuzz.Number.finite?(value) -> if exact?, do: either_zero(), else: :infinity
          exact? and fits?(bound, grid, result.type) -> either_zero()
          error -> bound - size + promised(bound, error, operands, result.type)
          true -> bound - size + rounding(bound, operands, result.type)
        end
      end)
    end)
  end

  def product(result, [x], run) do
    exact? = Tensor.exact?(x)
    {sizes, bounds} = sizes(exact?, run)
    greatest = run.(fn x, radius -> max(widened(x, radius), 1) end)
    least = run.(fn x, _radius -> if magnitude(x) == 0, do: 1, else: min(magnitude(x), 1) end)
    digits = run.(fn x, _radius -> if is_number(x), do: abs(elem(dyadic(x), 0)), else: 1 end)
    type = working(result.type)

    [result.values, sizes, bounds, greatest, least, digits]
    |> each(fn [value, size, bound, greatest, least, digits] ->
      bounded(fn ->
        cond do
          greatest > greatest(type) / 2 or least < least_normal(type) * 2 -> :infinity
          not EXLA.Fuzz.Number.finite?(value) -> if exact?, do: 0, else: :infinity
          is_complex(type) -> 2 * (bound - size) + 4 * rounding(bound, [x], type)
          exact? and digits < 2 ** precision(result.type) and normal?(value, result.type) -> 0
          true -> bound - size + rounding(bound, [x], result.type)
        end
      end)
    end)
  end

  defp normal?(value, type), do: abs(value) >= least_normal(type) and abs(value) < greatest(type)

  # The result for the absolute values, and for the greatest that the radii allow.
  defp sizes(exact?, run) do
    sizes = run.(fn x, _radius -> magnitude(x) end)
    {sizes, if(exact?, do: sizes, else: run.(&widened/2))}
  end

  defp magnitude(x),
    do: if(EXLA.Fuzz.Number.finite?(x), do: bounded(fn -> size(x) end), else: 0)

  defp widened(x, radius) when is_exact(radius), do: magnitude(x)
  defp widened(x, radius), do: bounded(fn -> magnitude(x) + length(parts(x)) * radius end)

  # Every element is a multiple of two to this power.
  defp grid(tensor) do
    exponents =
      for value <- Enum.uniq(tensor.values), x <- parts(value), is_number(x) and x != 0 do
        elem(dyadic(x), 1)
      end

    Enum.min(exponents, fn -> 0 end)
  end

  # Then every partial sum is representable.
  defp fits?(bound, grid, type) do
    (bound == 0 and grid > -100) or
      (2.0 ** grid >= least_normal(type) and bound < 2.0 ** (grid + precision(type)))
  end

  defp rounding(bound, operands, type),
    do: (terms(operands) + 4) * unit(bound, working(type)) + unit(bound, type)

  # Each term can also be flushed to zero.
  defp promised(bound, error, operands, type),
    do: error * bound + (terms(operands) + 4) * unit(0, working(type)) + unit(bound, type)

  defp terms(operands), do: operands |> Enum.map(&Tensor.count/1) |> Enum.max()

  defp working(type) when is_narrow_float(type), do: {:f, 32}
  defp working(type), do: type
end
