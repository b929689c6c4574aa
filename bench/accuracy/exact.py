"""The right values: in long doubles, or from mpmath where the C library has none."""

import mpmath
import numpy as np
from scipy import special

assert np.finfo(np.longdouble).nmant >= 63, "this machine's long double is too short"
mpmath.mp.prec = 100


def _special(rough, precise, domain):
    """SciPy's f64 is precise enough for the narrower types, and outside the domain."""

    def function(x, wide):
        result = rough(np.float64(x)).astype(np.longdouble)
        for i in np.flatnonzero(wide & (x != 0) & (abs(x) < domain)):
            result[i] = np.longdouble(str(precise(mpmath.mpf(float(x[i])), float(result[i]))))
        return result

    return function


def _erf_inv(x, start):
    """One step of Newton's method from a start that is right to 15 digits."""
    residual = mpmath.erf(start) - x
    return start - residual * mpmath.sqrt(mpmath.pi) / 2 * mpmath.exp(mpmath.mpf(start) ** 2)


SPECIAL = {
    "erf": _special(special.erf, lambda x, _: mpmath.erf(x), 7),
    "erfc": _special(special.erfc, lambda x, _: mpmath.erfc(x), 28),
    "erf_inv": _special(lambda x: np.copysign(special.erfinv(x), x), _erf_inv, 1),
}


def _complex(real, imag):
    result = np.empty(real.shape, np.clongdouble)
    result.real, result.imag = real, imag
    return result


def log1p(z):
    if np.isrealobj(z):
        return np.log1p(z)
    x, y = z.real, z.imag
    return np.where(abs(z) < 0.5, np.log1p(x * (2 + x) + y * y) / 2, np.log(abs(z + 1))) + (
        _complex(0 * x, np.arctan2(y, 1 + x))
    )


def sigmoid(z):
    if np.isrealobj(z):
        return 1 / (1 + np.exp(-z))
    return np.where(abs(z.real) < 1000, np.exp(z / 2) / np.cosh(z / 2) / 2, z.real > 0)


def rounded(x):
    whole = np.trunc(x)
    return np.copysign(whole + np.sign(x) * (abs(x - whole) >= 0.5), x)


OTHERS = {
    "log1p": log1p,
    "sigmoid": sigmoid,
    "round": rounded,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": lambda x: np.cbrt(x) if np.isrealobj(x) else x ** (1 / np.longdouble(3)),
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "negate": np.negative,
    "remainder": np.fmod,
    "max": np.maximum,
    "min": np.minimum,
}


def exact(name, operands):
    wide = operands[0].dtype == np.float64
    if np.iscomplexobj(operands[0]):
        operands = [x.astype(np.clongdouble) for x in operands]
    else:
        operands = [np.float64(x).astype(np.longdouble) for x in operands]
    if name in SPECIAL:
        return SPECIAL[name](*operands, wide)
    return (OTHERS.get(name) or getattr(np, name))(*operands)
