"""What NumPy, SciPy and JAX give for the cases of stablehlo_test.exs. Run it to rewrite them."""

import jax.numpy as jnp
import numpy as np
import scipy
from cases import Cases, complexes, floats, ints
from jax import lax

cases = Cases(__file__)
add = cases.add

halves = np.float32([-2.5, -1.5, -0.5, -0.2, 0.0, 0.5, 1.5, 2.7])
for name, function in {
    "negate": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "ceil": np.ceil,
    "floor": np.floor,
    "round_nearest_afz": lax.round,
    "round_nearest_even": np.round,
    "sqrt": jnp.sqrt,
    "rsqrt": lax.rsqrt,
    "cbrt": np.cbrt,
    "exponential": np.exp,
    "exponential_minus_one": np.expm1,
    "log": jnp.log,
    "log_plus_one": jnp.log1p,
    "logistic": scipy.special.expit,
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "acos": jnp.arccos,
    "acosh": jnp.arccosh,
    "asin": jnp.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": jnp.arctanh,
    "cosh": np.cosh,
    "sinh": np.sinh,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "erf_inv": scipy.special.erfinv,
}.items():
    add(name, function, halves)

add("finite?", np.isfinite, np.float32([1, np.inf, np.nan]))
add("popcnt", lax.population_count, ints(6))
add("count_leading_zeros", lax.clz, ints(6))
add("bitwise_not", np.invert, ints(6))
add("real", np.real, complexes(3))
add("imag", np.imag, complexes(3))
add("complex", lax.complex, floats(3), floats(3))

for name in ["add", "subtract", "multiply", "divide", "maximum", "minimum", "atan2"]:
    add(name, getattr(np, name), floats(2, 1), floats(3))
add("remainder", np.fmod, floats(2, 1), floats(3))
add("power", np.power, floats(3, low=0.1), floats(3))
for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
    add(name, getattr(np, name), ints(4), ints(4))
for name in ["shift_left", "shift_right_arithmetic", "shift_right_logical"]:
    add(name, getattr(lax, name), ints(6), ints(6, low=0, high=8))

add("compare", lambda x, y: [x == y, x != y, x < y, x <= y, x > y, x >= y], halves, halves[::-1])
add("total order", lambda _: np.array([True, False]), np.float32([-0.0, np.nan]))
add("select", lambda x: np.where(x > 0, x, np.float32(9)), floats(5))
add("clamp", lambda x: np.clip(x, -1, 1), floats(6))
add("convert", lambda x: [x.astype("i2"), x.astype("f2")], floats(4, low=-99, high=99))
add("bitcast", lambda x: x.view("u4"), floats(3))

add("iota", lambda: np.indices((2, 3), "i4")[1])
add("reshape", lambda x: x.reshape(3, 2), ints(2, 3))
add("broadcast", lambda x: np.broadcast_to(x[:, None], (2, 3)), ints(2))
add("transpose", lambda x: [x.T, x.transpose(1, 2, 0)], ints(2, 3, 2))
add("reverse", lambda x: x[:, ::-1], ints(2, 3))
add("concatenate", lambda *xs: np.concatenate(xs, 1), ints(2, 1), ints(2, 3))
add("pad", lambda x, v: lax.pad(x, v, [(1, 0, 0), (-1, 2, 1)]), ints(2, 3), ints())
add("slice", lambda x: x[1:3, 0:5:2], ints(3, 5))
add("dynamic_slice", lambda x, i: lax.dynamic_slice(x, [i], [3]), ints(5), np.int32(4))
add(
    "dynamic_update_slice",
    lambda x, u, i: jnp.array(x).at[1:3].set(u),
    ints(5),
    ints(2),
    np.int32(1),
)
add("take", lambda x, i: np.take(x, i, 1, mode="clip"), ints(2, 3, 2), np.int32([[2, 0], [7, 1]]))
add("gather", lambda x, i: x[i[:, 0], :, i[:, 1]], ints(2, 3, 2), np.int32([[1, 0], [0, 1]]))
add(
    "scatter",
    lambda x, i, u: jnp.array(x).at[i].add(u),
    ints(3, 2),
    np.int32([2, 0, 2]),
    ints(3, 2),
)

add("sum", lambda x: [x.sum((0, 2)), x.sum()], floats(2, 3, 2))
add("reduce", lambda x, y: [x.max(1), y.prod(1)], ints(2, 3), floats(2, 3))
add(
    "reduce_window",
    lambda x: lax.reduce_window(
        x, np.int32(0), lax.add, (2, 2), (1, 2), [(0, 1), (1, 0)], (2, 1), (1, 2)
    ),
    ints(3, 5),
)
add(
    "select_and_scatter",
    lambda *_: np.int32([0, 7, 0, 8]),
    np.int32([1, 3, 2, 4]),
    np.int32([7, 8]),
)
add(
    "sort",
    lambda k, v: lax.sort((k, v), 1, is_stable=True),
    ints(2, 6, low=0, high=3),
    floats(2, 6),
)
add("top_k", lambda x: lax.top_k(x, 2), floats(2, 5))

square = floats(3, 3)
add("dot", np.matmul, floats(2, 3), floats(3, 4))
add("batched dot", lambda x, y: np.einsum("ibk,bjk->bij", x, y), floats(3, 2, 4), floats(2, 5, 4))
add(
    "convolution",
    lambda x, k: lax.conv_general_dilated(
        x, k, (2, 1), [(1, 0), (0, 1)], (1, 2), (2, 1), ("NHWC", "HWIO", "NCHW"), 2
    ),
    floats(1, 5, 3, 4),
    floats(2, 2, 2, 2),
)
add("cholesky", np.linalg.cholesky, square @ square.T + np.eye(3, dtype="f4"))
add(
    "triangular_solve",
    lambda a, b: scipy.linalg.solve_triangular(a, b, trans="T", lower=False),
    square,
    floats(3, 2),
)
add("fft", lambda x: [np.fft.fft(x), np.fft.ifft2(x)], complexes(2, 4))
add("real fft", lambda x: [np.fft.rfft(x), x], floats(6))

add("while", lambda x, n: [n, x ** n.astype("f4")], floats(3, low=0.5), np.int32(4))
add("branch", lambda x: [-x, x + x], floats(2))
add("optimization_barrier", lambda x: x, floats(2))

cases.write()
