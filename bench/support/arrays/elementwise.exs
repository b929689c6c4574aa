defmodule Bench.Arrays.Elementwise do
  @moduledoc "The rows of the sweep that work on each element."

  import Bench.Arrays.Row, only: [row: 2, row: 3]

  @floats [types: [:f32, :f64]]
  @complex [types: [:f32, :f64, :c64]]
  @integers [types: [:s32, :u8, :s64]]
  @all [types: [:f32, :f64, :f16, :s32, :u8, :c64], shapes: [:square, :tiny]]

  @spec rows() :: [Bench.Arrays.Row.t()]
  def rows, do: arithmetic() ++ functions() ++ logic()

  defp arithmetic do
    [
      row(Nx.add(x, y), "x + y", @all),
      row(Nx.subtract(x, y), "x - y"),
      row(Nx.multiply(x, y), "x * y", @all),
      row(
        Nx.multiply(x, Nx.new_axis(Nx.sum(y, axes: [a]), a)),
        "x * xp.sum(y, axis=a, keepdims=True)"
      ),
      row(Nx.add(x, Nx.broadcast(v, shape, axes: [a])), "x + along(v)",
        shapes: [:square, :tall, :batched]
      ),
      row(Nx.divide(x, y), "x / y", @complex),
      row(Nx.quotient(x, y), "x // y", @integers),
      row(Nx.remainder(x, y), "x % y", types: [:f32, :s32]),
      row(Nx.pow(x, y), "x ** y", @complex),
      row(Nx.pow(x, 2), "x ** 2"),
      row(Nx.pow(x, 0.5), "x ** 0.5"),
      row(Nx.atan2(x, y), "xp.atan2(x, y)", @floats),
      row(Nx.max(x, y), "xp.maximum(x, y)", types: [:f32, :s32]),
      row(Nx.min(x, y), "xp.minimum(x, y)"),
      row(Nx.clip(x, 0.3, 0.6), "xp.clip(x, 0.3, 0.6)"),
      row(Nx.negate(x), "-x"),
      row(Nx.abs(x), "abs(x)", @complex),
      row(Nx.sign(x), "xp.sign(x)"),
      row(Nx.floor(x), "xp.floor(x)"),
      row(Nx.ceil(x), "xp.ceil(x)"),
      row(Nx.round(x), "xp.round(x)"),
      row(Nx.as_type(x, :f32), "xp.astype(x, xp.float32)", types: [:f64, :f16, :s32, :u8]),
      row(Nx.as_type(x, :s32), "xp.astype(x, xp.int32)"),
      row(Nx.as_type(x, :f16), "xp.astype(x, xp.float16)"),
      row(Nx.bitcast(x, :s32), "x.view(xp.int32)"),
      row(Nx.complex(x, y), all: "x + 1j * y", torch: "torch.complex(x, y)"),
      row(Nx.real(x), "xp.real(x)", types: [:c64]),
      row(Nx.imag(x), "xp.imag(x)", types: [:c64]),
      row(Nx.conjugate(x), "xp.conj(x)", types: [:c64]),
      row(Nx.phase(x), "xp.angle(x)", types: [:c64])
    ]
  end

  defp functions do
    [
      row(Nx.sqrt(x), "xp.sqrt(x)", @complex),
      row(Nx.rsqrt(x), all: "1 / xp.sqrt(x)", torch: "x.rsqrt()"),
      row(Nx.cbrt(x), "xp.cbrt(x)", @floats),
      row(Nx.exp(x), "xp.exp(x)", types: [:f32, :f64, :f16, :c64], shapes: [:square, :tiny]),
      row(Nx.expm1(x), "xp.expm1(x)", @floats),
      row(Nx.log(x), "xp.log(x)", @complex),
      row(Nx.log1p(x), "xp.log1p(x)", @floats),
      row(Nx.log2(x), "xp.log2(x)"),
      row(Nx.log10(x), "xp.log10(x)"),
      row(Nx.sigmoid(x), [all: "1 / (1 + xp.exp(-x))", torch: "x.sigmoid()"], @floats),
      row(Nx.sin(x), "xp.sin(x)", @complex),
      row(Nx.cos(x), "xp.cos(x)", @floats),
      row(Nx.tan(x), "xp.tan(x)", @floats),
      row(Nx.asin(x), "xp.asin(x)", @floats),
      row(Nx.acos(x), "xp.acos(x)", @floats),
      row(Nx.atan(x), "xp.atan(x)", @floats),
      row(Nx.sinh(x), "xp.sinh(x)", @floats),
      row(Nx.cosh(x), "xp.cosh(x)", @floats),
      row(Nx.tanh(x), "xp.tanh(x)", @floats),
      row(Nx.asinh(x), "xp.asinh(x)", @floats),
      row(Nx.acosh(z), "xp.acosh(z)", @floats ++ [where: [z: "x + 1"]]),
      row(Nx.atanh(x), "xp.atanh(x)", @floats),
      row(Nx.erf(x), "special.erf(x)", @floats),
      row(Nx.erfc(x), "special.erfc(x)", @floats),
      row(Nx.erf_inv(x), "special.erfinv(x)", @floats)
    ]
  end

  defp logic do
    shifts = [where: [s: "y % 3"]] ++ @integers
    masks = [types: [:mask]]

    [
      row(Nx.equal(x, y), "x == y", types: [:s32, :f32]),
      row(Nx.not_equal(x, y), "x != y"),
      row(Nx.less(x, y), "x < y", types: [:f32, :f64, :u8]),
      row(Nx.less_equal(x, y), "x <= y"),
      row(Nx.greater(x, y), "x > y"),
      row(Nx.greater_equal(x, y), "x >= y"),
      row(Nx.is_nan(x), "xp.isnan(x)"),
      row(Nx.is_infinity(x), "xp.isinf(x)"),
      row(Nx.logical_and(x, y), "x & y", masks),
      row(Nx.logical_or(x, y), "x | y", masks),
      row(Nx.logical_xor(x, y), "x ^ y", masks),
      row(Nx.logical_not(x), "~x", masks),
      row(Nx.select(m, x, y), "xp.where(m, x, y)", types: [:f32, :s64]),
      row(Nx.bitwise_and(x, y), "x & y", @integers),
      row(Nx.bitwise_or(x, y), "x | y", types: [:s32]),
      row(Nx.bitwise_xor(x, y), "x ^ y", types: [:s32]),
      row(Nx.bitwise_not(x), "~x", types: [:s32]),
      row(Nx.left_shift(x, s), "x << s", shifts),
      row(Nx.right_shift(x, s), "x >> s", shifts),
      row(Nx.population_count(x), "xp.bitwise_count(x)", @integers),
      row(Nx.count_leading_zeros(x), [jax: "jax.lax.clz(x)"], @integers)
    ]
  end
end
