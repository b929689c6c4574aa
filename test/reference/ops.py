"""What NumPy, SciPy and JAX give for the cases of ops_test.exs. Run it to rewrite them.

A case is named after its operation, with a remark after a comma.
"""

import jax.numpy as jnp
import numpy as np
import scipy
from cases import Cases, complexes, floats, ints
from jax import lax
from ml_dtypes import bfloat16, float8_e4m3fn, int4, uint2

np.seterr(all="ignore")
cases = Cases(__file__)
add = cases.add
odd = np.float32([np.nan, np.inf, -np.inf, 0.0, -1.5, 2.5])
u8 = np.uint8


def as_u8(name, *options):
    return lambda *arrays: u8(getattr(np, name)(*arrays, *options))


analytic = "exp expm1 log log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh sqrt"
for name in analytic.split():
    add(name, getattr(np, name), odd)
    add(f"{name}, complex", getattr(np, name), complexes(3))
add("exp, of integers", lambda x: np.exp(x.astype("f4")), ints(3, low=-3, high=3, dtype="i1"))
add("exp, bf16", np.exp, floats(3, dtype=bfloat16))
add("sigmoid", scipy.special.expit, odd)
add("rsqrt", lax.rsqrt, odd)
add("cbrt", np.cbrt, odd)
add("cbrt, complex", lambda z: z ** np.float32(1 / 3), complexes(3))
add("erf", scipy.special.erf, odd)
add("erfc", scipy.special.erfc, odd)
add("erf_inv", scipy.special.erfinv, np.float32([-1, 0.3, 2]))
for name in ["ceil", "floor", "sign", "abs"]:
    add(name, getattr(np, name), odd)
add("round", lax.round, odd)
add("sign, unsigned", np.sign, u8([0, 200]))
add("abs, complex", np.abs, complexes(3))
add("negate", np.negative, u8([0, 3]))
add("real", np.real, complexes(2))
add("imag", np.imag, complexes(2))
add("conjugate", np.conj, complexes(2))
add("is_nan", lambda x: u8(np.isnan(x)), odd)
add("is_infinity", lambda x: u8(np.isinf(x)), np.complex64([complex(1, np.inf), 2]))
add("bitwise_not", np.invert, ints(3))
add(
    "population_count",
    lambda x: np.bitwise_count(x.astype("u1") & 15).astype(int4),
    np.array([-1, 5], int4),
)
add(
    "count_leading_zeros",
    lambda x: lax.clz(x.astype("u1") << 6 | 32).astype(uint2),
    np.array([0, 1, 3], uint2),
)
add("bitcast", lambda x: x.view("i4"), floats(2))
add("as_type, not finite", lambda x: jnp.array(x).astype("i2"), odd)
add("as_type, out of range", lambda x: jnp.array(x).astype("u1"), np.float32([300.7, -1.2, 1e12]))
add("as_type, saturating", lambda x: np.clip(x, -448, 448).astype(float8_e4m3fn), odd * 400)

add("add", np.add, ints(2, 1, dtype="i1"), floats(3))
add("add, s4", np.add, np.array([7, -8], int4), np.array([1, -1], int4))
add("subtract", np.subtract, u8([1, 200]), np.int8([2, -100]))
add("multiply", np.multiply, complexes(2), floats(2))
add("divide, by zero", np.divide, odd, np.float32(0))
add("remainder", np.fmod, odd, np.float32([1, 2, 3, 0, 1, 0]))
add("quotient", lax.div, np.int32([7, -7]), np.int32([2, 2]))
add("pow", np.power, odd, odd[::-1])
add("pow, of integers", np.power, np.int32([3, -1, 2, 7]), np.int32([100, 4097, 31, 0]))
add("atan2", np.atan2, odd, odd[::-1])
add("min", np.minimum, odd, odd[::-1])
add("max", np.maximum, odd, odd[::-1])
for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
    add(name, getattr(np, name), ints(3), ints(3, dtype="i1"))
add("left_shift", np.left_shift, ints(3), np.int32([0, 5, 40]))
add("right_shift", np.right_shift, np.int8([-128, -128]), np.int8([1, 9]))
add("right_shift, unsigned", np.right_shift, u8([128, 128]), u8([1, 9]))
for name in ["logical_and", "logical_or", "logical_xor"]:
    add(name, as_u8(name), odd, np.int8([[0], [1]]))
for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
    compare = as_u8(name)
    add(name, compare, odd, np.float32(0))
    add(f"{name}, u64 with s64", compare, np.uint64([2**64 - 1, 1, 5]), np.int64([-1, -1, 5]))
add("select", np.where, u8([2, 0]), np.int8([1, 2]), floats())
add("clip", np.clip, odd[1:], np.int8(-1), np.float32(2))

add("iota", lambda: np.arange(6, dtype="f2").reshape(2, 3))
add("eye", lambda: np.broadcast_to(np.eye(2, 3, dtype="c8"), (2, 2, 3)))
add("reshape", np.ravel, ints(2, 2, low=-8, high=8).astype(int4))
add("squeeze", np.squeeze, ints(1, 2))
add("broadcast", lambda x: np.tile(x[:, None], 3), ints(2))
add("transpose", np.transpose, ints(2, 3))
add("reverse", np.fliplr, ints(2, 3))
add("pad", lambda x, v: lax.pad(x.astype("f4"), v, [(1, -1, 1)]), ints(3), floats())
add("concatenate", lambda *xs: np.concatenate(xs, 1), ints(2, 1, dtype="i1"), floats(2, 2))
add("stack", lambda *xs: np.stack(xs, 1), ints(2), ints(2))

add("slice", lambda x, _: x[2:5:2], ints(5), np.uint64(2**64 - 1))
add("put_slice", lambda x, _, u: np.concatenate([u, x[2:]]), ints(4), np.int8(-3), ints(2))
add("take", lambda x, i: np.take(x, i, mode="clip"), np.int32([10, 20, 30]), np.int8([-1, 7]))
add("take_along_axis", lambda x, i: np.take_along_axis(x, i, 1), ints(2, 3), u8([[2, 0], [1, 1]]))
add("gather", lambda x, i: x[:, i[:, 0]].T, ints(2, 3), np.int32([[2], [0], [2]]))
points = np.int32([[1], [9], [1]])
add("indexed_add", lambda x, i, u: jnp.array(x).at[i[:, 0]].add(u), ints(2, 2), points, ints(3, 2))
add("indexed_put", lambda x, i, u: jnp.array(x).at[i[:, 0]].set(u), ints(2, 2), points, ints(3, 2))

rows = np.float32([[1, np.nan, 3, 0], [2, -1, 2, -1]])
add("sum", lambda x: x.sum(1, "u4", keepdims=True), u8([[200, 200], [1, 2]]))
add("product", lambda x: x.prod(1), complexes(2, 3))
for name, function in {"reduce_max": np.max, "reduce_min": np.min}.items():
    add(name, lambda x, f=function: f(x, 1), rows)
for name in ["all", "any", "argmax", "argmin"]:
    add(name, as_u8(name, 1), rows)
add("reduce", lambda x, start: x.sum(1, "i4") + start, ints(2, 70), np.int32(1000))
add("reduce, of single elements", lambda x, start: x[:, 0] + start, ints(2, 1), np.int32(1000))


def windows(x, filler):
    padded = np.pad(x, [(0, 0), (1, 0)], constant_values=filler)
    return np.lib.stride_tricks.sliding_window_view(padded, 2, 1)[:, ::2]


add("window_sum", lambda x: windows(x, 0).sum(-1), rows)
add("window_product", lambda x: windows(x, 1).prod(-1), rows)
add("window_max", lambda x: windows(x, -np.inf).max(-1), rows)
add("window_min", lambda x: windows(x, np.inf).min(-1), rows)
add("window_reduce", lambda x, start: windows(x, start).sum(-1) + start, rows, np.float32(5))
peaks = np.int32([[4, 1, 3, 2]]), np.int32([[10, 20]]), np.int32(0)
add("window_scatter_max", lambda *_: np.int32([[10, 0, 20, 0]]), *peaks)
add("window_scatter_min", lambda *_: np.int32([[0, 20, 0, 0]]), *peaks)
for name, function in {
    "sum": np.add,
    "product": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}.items():
    add(f"cumulative_{name}", lambda x, f=function: f.accumulate(x[:, ::-1], 1)[:, ::-1], rows)

add("sort", np.sort, rows)
add("argsort", lambda x: np.argsort(x, stable=True).astype("i4"), rows)
add("top_k", lambda x: lax.top_k(x, 2), rows)

add("dot", np.matmul, ints(2, 3, dtype="i1"), floats(3, 2))
add("dot, bf16", jnp.matmul, floats(2, 3, dtype=bfloat16), floats(3, 2, dtype=bfloat16))
add("conv", lambda x, k: lax.conv(x, k, (2,), "SAME"), floats(1, 2, 5), floats(3, 2, 3))
add(
    "triangular_solve",
    lambda a, b: np.linalg.solve(np.tril(a).conj().T, b),
    complexes(2, 2),
    floats(2),
)
add("fft", lambda x: np.fft.fft(x, 5, 0), floats(3, 2))
add("ifft", lambda x: np.fft.ifft(x, 5, 0), complexes(6, 2))

cases.write()
