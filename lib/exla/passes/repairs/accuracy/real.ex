defmodule EXLA.Passes.Repairs.Accuracy.Real do
  @moduledoc false
  # Functions of f32 and f64. Each comment says where the plugin's own loses its digits.

  alias EXLA.StableHLO.Elementwise, as: Plain
  alias EXLA.StableHLO.Value

  # 1/3!, 1/5!, and so on.
  @sinh_series for n <- 3..17//2, do: 1 / Enum.product(1..n)
  @half_root_pi :math.sqrt(:math.pi()) / 2

  # The Taylor series of erfc around 0.75, by the recurrence that y'' = -2xy' gives.
  @erfc_series {0, :math.erfc(0.75), -:math.exp(-0.75 * 0.75) / @half_root_pi}
               |> Stream.unfold(fn {n, this, next} ->
                 {this, {n + 1, next, -2 * (0.75 * next + n * this / (n + 1)) / (n + 2)}}
               end)
               |> Enum.take(18)

  use EXLA.Passes.Repairs.Accuracy.Notation

  import Plain, only: [abs: 1, select: 3]

  @doc "The plugin raises to a rounded third. A step of Newton's method takes that error out."
  @spec cbrt(Value.t()) :: Value.t()
  def cbrt(x) do
    root = Plain.cbrt(x)
    step = (x / (root * root) - root) / 3
    # Its power does not flush a subnormal number, but takes it for a larger one.
    select(abs(x) > 0, select(Plain.finite?(step), root + step, root), x * 0)
  end

  @doc "The plugin's rational function is used down to -0.414, and in f64 holds only to -0.33."
  @spec log1p(Value.t()) :: Value.t()
  def log1p(x), do: select(x < -0.3, Plain.log(1 + x), Plain.log_plus_one(x))

  @doc "The plugin takes `log1p` of a negative number."
  @spec atanh(Value.t()) :: Value.t()
  def atanh(x) do
    size = abs(x)
    signed(0.5 * Plain.log_plus_one((size + size) / (1 - size)), x)
  end

  @doc "The plugin halves its argument, and half of the smallest numbers is flushed to zero."
  @spec asin(Value.t()) :: Value.t()
  def asin(x), do: select(abs(x) < 1.0e-30, x, Plain.asin(x))

  @doc "In f64 the plugin's rational function strays by 7 ulps on its way to 1."
  @spec tanh(Value.t()) :: Value.t()
  def tanh(x) do
    far = 1 - 2 / (Plain.exponential(2 * abs(x)) + 1)
    select(abs(x) > 1, signed(far, x), Plain.tanh(x))
  end

  @doc """
  The plugin adds `log(1/2)` to the argument, whose rounding the exponential magnifies.

  The result is multiplied by `factor`, and overflows only if that product does.
  """
  @spec cosh(Value.t(), Value.t() | number()) :: Value.t()
  def cosh(x, factor \\ 1), do: half_sum_of_exponentials(abs(x), 1, factor)

  @doc "As `cosh/2`."
  @spec sinh(Value.t(), Value.t() | number()) :: Value.t()
  def sinh(x, factor \\ 1) do
    square = x * x
    near = x + x * square * series(square, @sinh_series, f32: 4, f64: 8)
    select(square < 1, near * factor, signed(half_sum_of_exponentials(abs(x), -1, factor), x))
  end

  # (exp(x) + sign * exp(-x)) / 2 * factor. Near overflow, exp(x) is the square of exp(x / 2).
  defp half_sum_of_exponentials(x, sign, factor) do
    huge? = x > by_type(x, f32: 80, f64: 700)
    power = Plain.exponential(select(huge?, 0.5 * x, x))
    half = 0.5 * power
    select(huge?, half * factor * power, (half + sign / (power + power)) * factor)
  end

  @doc """
  Below 1 the plugin takes `erf` from 1. Above, it takes the exponential of the rounded `-x * x`:
  what that rounding lost is found exactly, from the two halves of `x`, and is put back.
  """
  @spec erfc(Value.t()) :: Value.t()
  def erfc(x) do
    high = upper_half(x)
    # The minimum keeps the square from being fused into the subtraction, unrounded.
    lost = high * high - Plain.minimum(x * x, 1000) + (x - high) * (x + high)
    rough = Plain.erfc(x)
    near = series(x - 0.75, @erfc_series, f32: 9, f64: 18)
    mended = select(x > 1, rough * (1 - lost), near)
    select(Plain.bitwise_and(x > 0.5, x < 30), mended, rough)
  end

  defp upper_half(x) do
    {_kind, bits} = type = Value.type(x)
    mask = by_type(x, f32: 0xFFFF_F000, f64: 0xFFFF_FFFF_F800_0000)
    x |> Plain.bitcast({:u, bits}) |> Plain.bitwise_and(mask) |> Plain.bitcast(type)
  end

  @doc "The plugin takes `log1p` of the rounded `-x * x`. A step of Newton's method mends both."
  @spec erf_inv(Value.t()) :: Value.t()
  def erf_inv(x) do
    rough = Plain.erf_inv(x)
    size = abs(rough)
    step = (erfc(size) - (1 - abs(x))) * Plain.exponential(size * size) * @half_root_pi
    select(Plain.bitwise_and(size > 0.5, Plain.finite?(size)), signed(size + step, x), rough)
  end

  defp series(x, coefficients, counts),
    do:
      coefficients
      |> Enum.take(by_type(x, counts))
      |> Enum.reverse()
      |> Enum.reduce(&(&2 * x + &1))
end
