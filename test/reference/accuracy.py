"""What mpmath gives at the points of accuracy_test.exs. Run it to rewrite them.

The points are among the worst that bench/accuracy/sweep.py finds with `--disable accuracy`.
"""

from pathlib import Path

import mpmath
import numpy as np

mpmath.mp.prec = 2400

TYPES = {
    "f32": ("{f,32}", np.float32),
    "f64": ("{f,64}", np.float64),
    "c64": ("{c,64}", np.complex64),
    "c128": ("{c,128}", np.complex128),
}
FUNCTIONS = {
    "cbrt": lambda x: mpmath.cbrt(x) if x.imag else mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "erf_inv": mpmath.erfinv,
}
POLE = np.pi / 2

# The plugin is far off at each of these.
FAULTS = {
    "asin": {"f32": [2.2996059e-38], "f64": [-3.5569967074710603e-308]},
    "atan": {"c64": [1e-20 + 1j], "c128": [-1e-160 - 1j]},
    "atanh": {"f64": [0.41421356236649925], "c64": [1 + 1e-20j], "c128": [-1 + 1e-160j]},
    "cbrt": {
        "f32": [-8.4733625e37],
        "f64": [8.988465674311579e307, -1.7661226216473567e-112],
        "c64": [3.4e38 + 1.7e38j],
        "c128": [1.79e308 - 9e307j, -2e-235j],
    },
    "cos": {"c64": [8.329743e15 - 88.74091j], "c128": [37.9 - 710.4j, POLE + 1e-9j]},
    "cosh": {
        "f32": [-88.7223, 67.4706],
        "f64": [-709.782712893384],
        "c64": [5e-9 - POLE * 1j],
        "c128": [6e-18 - POLE * 1j],
    },
    "erf_inv": {"f32": [0.99982816], "f64": [0.9999999673057077, -0.6435]},
    "erfc": {"f32": [8.078684, 0.99805087], "f64": [26.53388332109104]},
    "expm1": {"c64": [-282.74335j], "c128": [2e-13 + 6.2831853j]},
    "log": {"c128": [0.766 + 0.001j]},
    "log1p": {
        "f64": [-0.41421241680092213],
        "c64": [-1 + 7e-20j],
        "c128": [-1 + 1e-200j, -0.234 + 0.001j],
    },
    "sigmoid": {"c64": [9.786571e-8 - 3.1415927j], "c128": [1e-17 - 18 * POLE * 1j]},
    "sin": {"c64": [1e-24 + 9.704173e-5j, 5.513503e30 + 88.72895j], "c128": [1e-79j]},
    "sinh": {
        "f32": [-88.7223, 88.93436],
        "f64": [-709.782712893384],
        "c64": [-2.3253914e-10 + 4e-30j],
        "c128": [1.4e-219 + 0j],
    },
    "tan": {"c64": [POLE + 1.1e-8j], "c128": [-3 * POLE - 6.7e-16j]},
    "tanh": {"f64": [19.99447981651434], "c64": [5e-9 - POLE * 1j], "c128": [6e-18 - POLE * 1j]},
}

# The plugin is at its worst here, but within the bound.
LIMITS = {
    "erf": {"f32": [3.0722046]},
    "exp": {"f32": [88.72158]},
    "expm1": {"f32": [88.72158, -0.13020927]},
    "sin": {"f32": [1e30], "f64": [1e300]},
    "tan": {"f32": [POLE], "f64": [POLE]},
    "tanh": {"f32": [7.9]},
}

# Both sides of each place where a mend changes its formula.
SEAMS = {
    "asin": [1e-30],
    "cosh": [80, 700],
    "erf_inv": [0.5204999],
    "erfc": [0.5, 1],
    "log1p": [-0.3],
    "sinh": [1, -80, 700],
    "tanh": [-1],
}


def term(number):
    if isinstance(number, complex):
        return f"{{{term(number.real)},{term(number.imag)}}}"
    return np.format_float_scientific(number, trim="0")


def case(kind, name, type, points):
    type, dtype = TYPES[type]
    function = FUNCTIONS.get(name) or getattr(mpmath, name)
    with np.errstate(over="ignore"):
        pairs = [(x, x.__class__(function(mpmath.mpmathify(x)))) for x in dtype(points).tolist()]
        pairs = [f"{{{term(x)},{term(y)}}}" for x, y in pairs if np.isfinite(dtype(y))]
    return f"{{{kind},{name},{type},[{','.join(pairs)}]}}."


lines = [f"% Written by accuracy.py with mpmath {mpmath.__version__}."]
for kind, table in (("fault", FAULTS), ("limit", LIMITS)):
    lines += [case(kind, name, *pair) for name in table for pair in table[name].items()]
for name, seams in SEAMS.items():
    sides = np.outer(seams, [0.9999, 1, 1.0001]).ravel()
    lines += [case("seam", name, type, sides) for type in ("f32", "f64")]
Path(__file__).with_suffix(".terms").write_text("\n".join(lines) + "\n")
