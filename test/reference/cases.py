"""Records reference cases as Erlang terms, which the Elixir tests read."""

import math
from pathlib import Path

import jax
import ml_dtypes
import numpy as np

jax.config.update("jax_enable_x64", True)

_KINDS = {"f": "f", "i": "s", "u": "u", "c": "c", "b": "pred"}
_NAMED = {
    np.dtype(ml_dtypes.bfloat16): "{bf,16}",
    np.dtype(ml_dtypes.float8_e5m2): "{f,8}",
    np.dtype(ml_dtypes.float8_e4m3fn): "{f8_e4m3fn,8}",
    np.dtype(ml_dtypes.int4): "{s,4}",
    np.dtype(ml_dtypes.uint4): "{u,4}",
    np.dtype(ml_dtypes.int2): "{s,2}",
    np.dtype(ml_dtypes.uint2): "{u,2}",
}
_random = np.random.default_rng(0)


def floats(*shape, low=-2.0, high=2.0, dtype="f4"):
    return _random.uniform(low, high, shape).round(2).astype(dtype)


def ints(*shape, low=-20, high=20, dtype="i4"):
    return _random.integers(low, high, shape).astype(dtype)


def complexes(*shape):
    return (floats(*shape) + 1j * floats(*shape)).astype("c8")


def _scalar(value, digits):
    if isinstance(value, complex):
        return f"{{{_scalar(value.real, digits)},{_scalar(value.imag, digits)}}}"
    if not isinstance(value, float):
        return str(int(value))
    if math.isnan(value):
        return "nan"
    if math.isinf(value):
        return "infinity" if value > 0 else "neg_infinity"
    return np.format_float_scientific(value, precision=digits, trim="0").replace("e+00", "")


def _tensor(array):
    array = np.asarray(array)
    dtype = array.dtype
    name = _NAMED.get(dtype) or f"{{{_KINDS[dtype.kind]},{8 * dtype.itemsize}}}"
    digits = 16 if dtype in (np.float64, np.complex128) else 7
    values = ",".join(_scalar(value, digits) for value in array.ravel().tolist())
    return f"{{{name},{{{','.join(map(str, array.shape))}}},[{values}]}}"


class Cases:
    def __init__(self, script):
        self.script = Path(script)
        self.lines = [f"% Written by {self.script.name} with JAX {jax.__version__}."]

    def add(self, name, function, *inputs):
        outputs = function(*inputs)
        outputs = outputs if isinstance(outputs, (tuple, list)) else [outputs]
        lists = (",".join(map(_tensor, tensors)) for tensors in (inputs, outputs))
        self.lines.append("{{'{}',[{}],[{}]}}.".format(name, *lists))

    def write(self):
        self.script.with_suffix(".terms").write_text("\n".join(self.lines) + "\n")
