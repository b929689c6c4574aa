defmodule EXLA.Fuzz.Bounds.Elementwise do
  @moduledoc """
  The radii of an element-wise result: its own rounding, and what its operands' radii do to it.
  The latter is measured, by running the operation at the ends of each operand's interval.
  """

  import EXLA.Fuzz.Number
  import EXLA.Fuzz.Radius

  alias EXLA.Fuzz.Tensor

  @arithmetic ~w(add subtract multiply divide sqrt)a
  @functions ~w(exp expm1 log log1p sigmoid sin cos tan sinh cosh tanh asin acos atan asinh acosh
                atanh rsqrt cbrt erf erfc erf_inv pow atan2)a
  @exact ~w(negate abs sign floor ceil round real imag conjugate is_nan is_infinity as_type bitcast
            min max remainder quotient equal not_equal less less_equal greater greater_equal
            logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_not
            left_shift right_shift population_count count_leading_zeros)a

  # The units in the last place that two implementations of a function may differ by.
  @function_error 32

  def names, do: @arithmetic ++ @functions ++ @exact
  def functions, do: @functions

  @doc "Whether the binary backend can lose the sign of a zero, as it does in `round(-0.1)`."
  def careless_of_zeros?(name), do: name in [:round, :floor, :ceil, :sign | @functions]

  def radii(name, result, operands, run) do
    types = Enum.map(operands, & &1.type)
    rows = operands |> Enum.map(&Tensor.elements(&1, result.shape)) |> Enum.zip_with(& &1)
    rows = if complex_function?(name, types), do: Enum.map(rows, &shaken(&1, types)), else: rows
    probes = Enum.map(rows, &probes(name, &1, types))
    outcomes = evaluate(name, result.type, Enum.concat(Enum.filter(probes, & &1)), types, run)

    {radii, []} =
      [result.values, rows, probes]
      |> Enum.zip()
      |> Enum.map_reduce(outcomes, fn
        {_value, _row, nil}, outcomes ->
          {:infinity, outcomes}

        {value, row, points}, outcomes ->
          {own, rest} = Enum.split(outcomes, length(points))
          least = if careless_of_zeros?(name) and signless?(row), do: either_zero(), else: 0
          spread = Enum.reduce(own, least, &max(between(value, &1), &2))
          {bounded(fn -> radius(name, row, value, spread, result.type) end), rest}
      end)

    radii
  end

  defp signless?(row),
    do: Enum.any?(row, fn {x, radius} -> is_float(x) and radius > 0 and abs(x) <= radius end)

  defp complex_function?(name, types),
    do: name in [:sqrt | @functions] and Enum.any?(types, &is_complex/1)

  # On a branch cut, the sign of a zero part decides, and libraries disagree.
  defp shaken(row, types) do
    Enum.zip_with(row, types, fn
      {x, radius}, type when is_integral(type) -> {x, radius}
      {x, radius}, type -> {x, max(radius, bounded(fn -> 4 * unit(size(x), type) end))}
    end)
  end

  ## The operands' radii

  # The operands to try, or nil where the ends of an interval say nothing about its inside.
  defp probes(name, row, types) do
    cond do
      Enum.any?(row, &(elem(&1, 1) == :infinity)) or erratic?(name, row, types) -> nil
      Enum.any?(Enum.zip_with(row, types, &overflowed_narrow?/2)) -> nil
      Enum.all?(row, &(elem(&1, 1) == 0)) -> []
      true -> row |> Enum.zip_with(types, &points/2) |> combinations()
    end
  rescue
    ArithmeticError -> nil
  end

  # A fused layer goes on with the number that f32 holds.
  defp overflowed_narrow?({x, radius}, type),
    do: is_narrow_float(type) and is_atom(x) and not is_exact(radius)

  defp points({x, radius}, _type) when radius == 0 or is_atom(x), do: [x]

  defp points({{re, im}, radius}, {:c, bits}) do
    [res, ims] = for part <- [re, im], do: points({part, radius}, {:f, div(bits, 2)})
    for re <- res, im <- ims, do: {re, im}
  end

  defp points({x, radius}, _type) when is_exact(radius),
    do: if(x == 0, do: [0.0, -0.0], else: [x])

  defp points({x, radius}, type) do
    zeros = if abs(x) <= radius, do: [0.0, -0.0], else: []
    [nearest(x - radius, type), nearest(x + radius, type) | zeros]
  end

  defp combinations(lists),
    do: List.foldr(lists, [[]], &for(first <- &1, rest <- &2, do: [first | rest]))

  defp erratic?(:bitcast, [{x, radius}], _types), do: x == :nan or radius != 0

  defp erratic?(name, [{x, r}, {y, s}], _types)
       when name in [:equal, :not_equal] and not (is_exact(r) and is_exact(s)),
       do: between(x, y) <= r + s or is_integer(x) or is_integer(y)

  defp erratic?(:remainder, [{_x, r}, {y, s}], _types),
    do: not is_exact(s) or (not is_exact(r) and r > size(y) / 100)

  defp erratic?(:pow, [{x, r}, {_y, s}], _types) when not is_tuple(x) and not is_exact(s),
    do: x == :neg_infinity or x <= r

  defp erratic?(name, [{x, radius}], _types) when name in [:sin, :cos, :tan] or is_tuple(x),
    do: radius > 0.01 and name in @functions

  # A fused multiply-add does not let its product overflow.
  defp erratic?(name, [{x, r}, {y, s}], [type | _]) when name in [:add, :subtract] do
    huge? = &(is_atom(&1) or (is_float(&1) and abs(&1) > greatest(type) / 1.0e6))
    (is_atom(x) and r > 0 and huge?.(y)) or (is_atom(y) and s > 0 and huge?.(x))
  end

  defp erratic?(_name, _row, _types), do: false

  defp evaluate(_name, _type, [], _types, _run), do: []

  defp evaluate(name, type, points, types, run) do
    spec = &%{type: &1, shape: {length(points)}}
    columns = points |> Enum.zip_with(& &1) |> Enum.zip_with(types, &Tensor.new(&1, spec.(&2)))
    run.(name, spec.(type), columns).values
  end

  ## The operation's own rounding

  defp radius(_name, _row, _value, :infinity, _type), do: :infinity

  defp radius(_name, _row, _value, spread, type) when is_integral(type), do: spread

  defp radius(name, row, value, spread, type) do
    operands = Enum.map(row, &elem(&1, 0))

    cond do
      Enum.any?(operands, &is_tuple/1) or is_tuple(value) ->
        complex(name, row, value, spread, type)

      value in [:infinity, :neg_infinity] and is_narrow_float(type) and name not in @exact and
          not Enum.any?(operands, &is_atom/1) ->
        1.0

      is_atom(value) ->
        overflow(name, row, value)

      name in [:min, :max] and Enum.all?(operands, &(&1 == 0)) ->
        max(spread, either_zero())

      name == :remainder and not is_exact(spread) ->
        2 * spread

      name in @exact or (exact?(row) and representable?(name, operands, value)) ->
        spread

      name == :tan and spread > abs(value) / 4 ->
        :infinity

      true ->
        spread * if(name in [:sin, :cos], do: 2, else: 1) + rounding(name, value, spread, type)
    end
  end

  defp exact?(row), do: Enum.all?(row, &is_exact(elem(&1, 1)))

  defp overflow(:multiply, [{x, r}, {y, s}], value) when value != :nan,
    do: if(is_atom(x) or is_atom(y), do: 0, else: max(1.0, max(r, s)))

  defp overflow(:negate, [{_x, radius}], _value), do: radius
  defp overflow(_name, _row, _value), do: 0

  defp representable?(name, operands, value) do
    cond do
      Enum.any?(operands, &is_atom/1) -> name in @arithmetic
      name in @arithmetic -> solves?(name, Enum.map(operands, &dyadic/1), dyadic(value))
      true -> value == 0 and hd(operands) == 0
    end
  end

  defp solves?(:add, [x, y], result), do: exact_sum(x, y) == result
  defp solves?(:subtract, [x, y], result), do: exact_sum(result, y) == x
  defp solves?(:multiply, [x, y], result), do: exact_product(x, y) == result
  defp solves?(:divide, [x, y], result), do: exact_product(result, y) == x
  defp solves?(:sqrt, [x], result), do: exact_product(result, result) == x

  # A narrow result is computed in f32, and rounded once.
  defp rounding(_name, value, spread, type) when is_narrow_float(type),
    do: unit(size(value) + spread, type)

  defp rounding(name, value, spread, type),
    do: unit(size(value) + spread, type) * if(name in @arithmetic, do: 2, else: @function_error)

  defp complex(name, _row, _value, spread, _type)
       when name in ~w(negate real imag conjugate as_type)a,
       do: max(spread, if(name == :conjugate, do: either_zero(), else: 0))

  defp complex(name, row, value, spread, type) do
    operands = Enum.map(row, &elem(&1, 0))

    cond do
      not Enum.all?([value | operands], &moderate?/1) -> :infinity
      exact?(row) and name in ~w(add subtract multiply)a and short?(operands) -> either_zero()
      name in @arithmetic -> 2 * spread + 8 * unit(size(value), type)
      spread > max(size(value), 1) / 100 -> :infinity
      true -> 2 * spread + @function_error * unit(max(size(value), 1), type)
    end
  end

  # Complex arithmetic has no standard for infinities, nor for overflow on the way.
  defp moderate?(x), do: finite?(x) and (size(x) == 0 or (size(x) > 1.0e-9 and size(x) < 1.0e9))

  # Multiples of 1/16 under 128, whose sums and products f32 holds.
  defp short?(operands) do
    operands
    |> Enum.flat_map(&parts/1)
    |> Enum.all?(&(abs(&1) < 128 and &1 * 16 == trunc(&1 * 16)))
  end
end
