defmodule EXLA.Passes.Repairs.Accuracy.Complex do
  @moduledoc false
  # Functions of c64 and c128, from those of their real and imaginary parts.

  alias EXLA.Passes.Repairs.Accuracy.Real
  alias EXLA.StableHLO.Elementwise, as: Plain
  alias EXLA.StableHLO.Value

  @log_2 :math.log(2)

  use EXLA.Passes.Repairs.Accuracy.Notation

  import Plain, only: [abs: 1, complex: 2, cosine: 1, exponential: 1, select: 3, sine: 1]

  @doc "The plugin subtracts two exponentials, which cancel near zero and overflow too early."
  @spec sinh(Value.t()) :: Value.t()
  def sinh(z) do
    {x, y} = parts(z)
    complex(Real.sinh(x, cosine(y)), unless_real(y, Real.cosh(x, sine(y))))
  end

  @spec cosh(Value.t()) :: Value.t()
  def cosh(z) do
    {x, y} = parts(z)
    complex(Real.cosh(x, cosine(y)), unless_real(y, Real.sinh(x, sine(y))))
  end

  @doc "The plugin's denominator cancels near the poles. This one is a sum of squares."
  @spec tanh(Value.t()) :: Value.t()
  def tanh(z) do
    {x, y} = parts(z)
    sinh = Real.sinh(x)
    cos = cosine(y)
    denominator = sinh * sinh + cos * cos
    real = select(abs(x) > 20, Plain.sign(x), sinh * Real.cosh(x) / denominator)
    imag = select(abs(x) == :infinity, 0, sine(y) * cos / denominator)
    complex(real, unless_real(y, imag))
  end

  @spec sin(Value.t()) :: Value.t()
  def sin(z), do: turned(z, &sinh/1)

  @spec cos(Value.t()) :: Value.t()
  def cos(z), do: cosh(times_i(z))

  @spec tan(Value.t()) :: Value.t()
  def tan(z), do: turned(z, &tanh/1)

  @doc "The plugin's `1 + exp(-z)` cancels near the poles. `(1 + tanh(z / 2)) / 2` does not."
  @spec sigmoid(Value.t()) :: Value.t()
  def sigmoid(z) do
    {x, y} = parts(z)
    {real, imag} = parts(tanh(complex(0.5 * x, 0.5 * y)))
    select(abs(x) < 1, complex(0.5 + 0.5 * real, 0.5 * imag), Plain.logistic(z))
  end

  @doc "The plugin's `cos(y) - 1` cancels near each whole turn."
  @spec expm1(Value.t()) :: Value.t()
  def expm1(z) do
    {x, y} = parts(z)
    {real, imag} = parts(exponential(z))
    sin = sine(0.5 * y)
    near = Plain.exponential_minus_one(x) * cosine(y) - (sin + sin) * sin
    complex(select(abs(x) < 1, near, real - 1), imag)
  end

  @doc "The plugin's has the fault of its real `log1p`."
  @spec log(Value.t()) :: Value.t()
  def log(z) do
    {x, y} = parts(z)
    long = Plain.maximum(abs(x), abs(y))
    short = Plain.minimum(abs(x), abs(y))
    ratio = select(long == short, 1, short / long)
    complex(Plain.log(long) + 0.5 * Plain.log_plus_one(ratio * ratio), Plain.atan2(y, x))
  end

  @doc "So has this, and near -1 the square of `1 + z` underflows."
  @spec log1p(Value.t()) :: Value.t()
  def log1p(z) do
    {x, y} = parts(z)
    sum = complex(1 + x, y)
    select(abs(sum) < 0.8, log(sum), Plain.log_plus_one(z))
  end

  @doc "Straight above and below the poles, the square of the distance underflows."
  @spec atanh(Value.t()) :: Value.t()
  def atanh(z) do
    {x, y} = parts(z)
    {real, imag} = parts(Plain.atanh(z))
    near? = Plain.bitwise_and(abs(x) == 1, abs(y) < 1.0e-10)
    complex(select(near?, signed(0.5 * (@log_2 - Plain.log(abs(y))), x), real), imag)
  end

  @spec atan(Value.t()) :: Value.t()
  def atan(z), do: turned(z, &atanh/1)

  @doc "The principal root. Of a large number an eighth is taken, so that its modulus is finite."
  @spec cbrt(Value.t()) :: Value.t()
  def cbrt(z) do
    {x, y} = parts(z)
    large? = abs(z) > 1.0e30
    root = Real.cbrt(abs(select(large?, complex(0.125 * x, 0.125 * y), z)))
    radius = select(large?, root + root, root)
    angle = Plain.atan2(y, x) / 3
    complex(radius * cosine(angle), unless_real(angle, radius * sine(angle)))
  end

  @doc "The plugin takes the logarithm of a zero base, and gives NaN unless the exponent is real."
  @spec power(Value.t(), Value.t()) :: Value.t()
  def power(z, exponent) do
    {{x, y}, {c, d}} = {parts(z), parts(exponent)}
    {size, angle} = {Plain.log(abs(z)), Plain.atan2(y, x)}

    # The plugin multiplies the exponentials of these two, though either may be out of range alone.
    {growth, decay} = {c * size, d * angle}
    extreme? = Plain.maximum(abs(growth), abs(decay)) > by_type(x, f32: 80, f64: 700)
    opposed? = Plain.bitwise_and(growth * decay > 0, Plain.finite?(growth - decay))
    modulus = exponential(growth - decay)
    turn = c * angle + d * size

    power =
      extreme?
      |> Plain.bitwise_and(opposed?)
      |> select(complex(modulus * cosine(turn), modulus * sine(turn)), Plain.power(z, exponent))

    select(Plain.bitwise_and(z == 0, c > 0), 0, power)
  end

  defp parts(z), do: {Plain.real(z), Plain.imag(z)}

  # A real argument has a real result, also where zero times an infinity would be NaN.
  defp unless_real(y, imag), do: select(y == 0, y, imag)

  # A circular function from its hyperbolic one: -i f(i z).
  defp turned(z, function) do
    {x, y} = parts(function.(times_i(z)))
    complex(y, -x)
  end

  defp times_i(z), do: complex(-Plain.imag(z), Plain.real(z))
end
