defmodule EXLA.Fuzz.Draw.Elementwise do
  @moduledoc "Moves that work on each element."

  import Enum, only: [random: 1]
  import EXLA.Fuzz.Draw.Data, only: [chance?: 1, type: 1]
  import EXLA.Fuzz.Draw.Scope
  import EXLA.Fuzz.Number, only: [is_integral: 1]

  alias EXLA.Fuzz.Draw.Data

  @functions ~w(exp expm1 log log1p sigmoid sin cos tan sinh cosh tanh asin acos atan asinh acosh
                atanh sqrt rsqrt cbrt erf erfc erf_inv log2 log10)a
  @comparisons ~w(equal not_equal less less_equal greater greater_equal)a

  def arithmetic(x), do: binary(random(~w(add subtract multiply divide)a), x)
  def ring(x), do: binary(random(~w(add subtract multiply)a), x)
  def scale(x), do: emit(random(~w(multiply divide)a), [x, scalar(x.type)])
  def offset(x), do: emit(:add, [x, scalar(x.type)])
  def signs(x), do: emit(random(~w(negate negate abs abs sign)a), [x])
  def rounding(x), do: emit(random(~w(floor ceil round)a), [x])
  def extreme(x), do: binary(random([:min, :max]), x)
  def clip(x), do: emit(:clip, [x, scalar(type_near(x)), scalar(x.type)])
  def function(x), do: emit(random(@functions), [x])
  def function_of_two(x), do: binary(random(~w(atan2 remainder)a), x)
  def exponential(x), do: emit(random(~w(exp exp log log sqrt sqrt rsqrt log1p expm1)a), [x])
  def square(x), do: emit(:multiply, [x, x])
  def inverse(x), do: emit(:divide, [constant(1, x.type), x])
  def compare(x), do: binary(random(@comparisons), x)
  def classify(x), do: emit(random(~w(is_nan is_infinity logical_not)a), [x])
  def logic(x), do: binary(random(~w(logical_and logical_or logical_xor)a), x)
  def convert(x), do: emit(:as_type, [x, type(:any)])
  def there_and_back(x), do: emit(:as_type, [convert(x), x.type])
  def division(x), do: binary(random(~w(quotient remainder)a), x)
  def bitwise(x), do: binary(random(~w(bitwise_and bitwise_or bitwise_xor)a), x)
  def bits(x), do: emit(random(~w(bitwise_not population_count count_leading_zeros)a), [x])

  @doc "An operation with a number, and then its inverse. The compiler may know the number in only one."
  def undo(x) do
    number = random([Data.notable(x.type, get(:palette)), random(3..127)])
    tensor = Data.tensor_of(%{x | shape: {}}, fn -> number end)
    operand = fn -> if chance?(0.5), do: constant(number, x.type), else: input(tensor) end

    pair =
      random([
        [:multiply, :divide],
        [:multiply, :divide],
        [:divide, :multiply],
        [:add, :subtract]
      ])

    Enum.reduce(pair, x, &emit(&1, [&2, operand.()]))
  end

  def power(%{type: type} = x) when is_integral(type), do: emit(:pow, [x, amount(x)])
  def power(x), do: binary(:pow, x)

  def shift(x), do: emit(random(~w(left_shift right_shift)a), [x, amount(x)])

  def bitcast(%{type: {_kind, bits}} = x),
    do: emit(:bitcast, [x, {random([:s, :u] ++ if(bits > 8, do: [:f], else: [])), bits}])

  def complex(x) do
    if chance?(0.3),
      do: emit(:complex, [x, like(x)]),
      else: emit(random(~w(real imag conjugate abs phase)a), [x])
  end

  @doc "Adds numbers of `Nx.Random`."
  def noise(x) do
    key = input(Data.tensor(%{type: {:u, 32}, shape: {2}}, :rough))
    op = random([:uniform_split, :normal_split, :randint_split])
    emit(:add, [x, emit(op, [key, 1, random([2, 50]), [shape: x.shape]])])
  end

  # A predicate is most often a comparison of what is chosen from.
  def select(x) do
    other = partner(x)

    predicate =
      case random(1..6) do
        1 -> x
        2 -> scalar({:u, 8})
        3 -> compare(like(x))
        4 -> classify(x)
        _ -> emit(random(@comparisons), Enum.shuffle([x, other]))
      end

    emit(:select, [predicate | Enum.shuffle([x, other])])
  end

  defp binary(op, x), do: emit(op, if(chance?(0.7), do: [x, partner(x)], else: [partner(x), x]))

  defp amount(%{type: {_kind, bits} = type} = x) do
    ensure(is_integral(type))

    amount = fn ->
      min(random([0, 1, 1, 2, 3, bits - 1, bits, bits + 1, 100]), 2 ** (bits - 1) - 1)
    end

    if chance?(0.6), do: constant(amount.(), type), else: input(Data.tensor_of(x, amount))
  end
end
