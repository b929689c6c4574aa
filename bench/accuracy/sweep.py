"""Measures the error of every elementwise function in every float type. See docs/accuracy.md."""

import argparse
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
import points
from exact import exact

TYPES = {
    "f8": (ml_dtypes.float8_e5m2, "{:f, 8}"),
    "f8_e4m3fn": (ml_dtypes.float8_e4m3fn, "{:f8_e4m3fn, 8}"),
    "f16": (np.float16, "{:f, 16}"),
    "bf16": (ml_dtypes.bfloat16, "{:bf, 16}"),
    "f32": (np.float32, "{:f, 32}"),
    "f64": (np.float64, "{:f, 64}"),
    "c64": (np.complex64, "{:c, 64}"),
    "c128": (np.complex128, "{:c, 128}"),
}
ANALYTIC = """abs sqrt rsqrt cbrt exp expm1 log log1p sigmoid sin cos tan asin acos atan
    sinh cosh tanh asinh acosh atanh add(x,y) subtract(x,y) multiply(x,y) divide(x,y) pow(x,y)"""
REAL = """negate sign floor ceil round erf erfc erf_inv atan2(x,y) remainder(x,y) max(x,y) min(x,y)
    pow(x,2) pow(x,3) pow(x,4) pow(x,-1) pow(x,0.5) pow(2,x) divide(x,41) remainder(x,2)"""
# On their branch cuts, these may take a side without asking the sign of a zero.
CUT = ("sqrt", "asin", "acos", "atan", "asinh", "acosh", "atanh")
# The most points for each way of running.
MODES = {"vector": None, "loop": 20_000, "scalar": 4000, "constant": 4000}
BOUND = 6


class Evaluator:
    def __init__(self, mix, disabled, folder):
        command = [*shlex.split(mix), "run", Path(__file__).with_name("evaluate.exs")]
        self.process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True)
        self.disabled, self.folder = ",".join(f":{name}" for name in disabled), Path(folder)

    def __call__(self, name, type, mode, arguments, operands):
        terms = []
        for argument, operand in zip(arguments, operands):
            operand.tofile(path := self.folder / argument)
            terms.append(f'"{path}"' if argument in "xy" else argument)
        output = self.folder / "output"
        request = f':{name}, {type}, :{mode}, [{",".join(terms)}], "{output}", [{self.disabled}]'
        print(f"{{{request}}}", file=self.process.stdin, flush=True)
        if "done\n" not in self.process.stdout:
            sys.exit(f"no answer to {request}")
        dtype = operands[0].dtype
        return np.fromfile(output, abs(operands[0][:0]).dtype if name == "abs" else dtype)


def widened(x):
    return x.astype(np.clongdouble) if np.iscomplexobj(x) else np.float64(x).astype(np.longdouble)


def flushes(dtype):
    return ml_dtypes.finfo(dtype).nexp >= 8


def draw(name, arguments, dtype, count):
    random = np.random.default_rng(0)
    if np.dtype(dtype).kind == "c":
        x = points.complexes(dtype, count, random)
        if len(arguments) == 2:
            # Within this range, no step of complex arithmetic overflows or underflows.
            limit = np.finfo(dtype).max ** 0.4
            x = x[(abs(x) < limit) & ((abs(x) > 1 / limit) | (x == 0))]
        operands = [x, random.permutation(x)][: len(arguments)]
        if name == "pow":
            # The error of any complex power grows with the size of y * log(x).
            operands[1] = (random.uniform(-1, 1, len(x)) * np.exp(1j * np.arange(len(x)))) / (
                np.maximum(1, abs(np.log(widened(x))))
            )
    elif "y" in arguments:
        operands = points.binary(dtype, count, random)
    else:
        x = points.unary(dtype, count, random)
        operands = [x if a == "x" else np.full(len(x), float(a)) for a in arguments]
    operands = [x.astype(dtype) for x in operands]
    tiny = float(ml_dtypes.finfo(dtype).smallest_normal) * flushes(dtype)
    if np.dtype(dtype).kind == "c":
        tiny *= 2  # A part is halved on the way, and then flushed.
    parts = [part for x in map(widened, operands) for part in (x.real, x.imag)]
    subnormal = np.any([(part != 0) & (abs(part) < tiny) for part in parts], 0)
    return [x[~subnormal] for x in operands]


def ulps(found, right):
    """In units of the last place of the right value, or of its modulus if it is complex."""
    info = ml_dtypes.finfo(found.dtype)
    tiny, saturates = float(info.smallest_normal), found.dtype == ml_dtypes.float8_e4m3fn
    beyond = float(info.max) if saturates else np.longdouble(2) ** info.maxexp
    size = np.clip(abs(right), tiny, float(info.max))
    unit = np.ldexp(np.longdouble(1), np.frexp(size)[1] - 1 - info.nmant)

    def distance(a, b):
        gap = abs(np.clip(a, -beyond, beyond) - np.clip(b, -beyond, beyond))
        gap[flushes(info.dtype) & (a == 0) & (abs(b) < tiny * (1 + BOUND * float(info.eps)))] = 0
        return np.where(np.isnan(a) == np.isnan(b), np.nan_to_num(gap), np.inf)

    found = widened(found)
    errors = np.maximum(distance(found.real, right.real), distance(found.imag, right.imag)) / unit
    # At a complex pole, and where both parts are beyond a long double, no value is the right one.
    return np.where(np.iscomplexobj(right) & ~np.isfinite(right), 0, errors)


def other_side(z):
    parts = z.view(z.real.dtype)
    return np.where(parts == 0, -parts, parts).view(z.dtype)


def sweep(evaluate, function, type_name, options):
    name, _, arguments = function.rstrip(")").partition("(")
    arguments, (dtype, type) = (arguments or "x").split(","), TYPES[type_name]
    slow = name.startswith("erf") and dtype == np.float64
    operands = draw(name, arguments, dtype, options.points // (10 if slow else 1))
    right, worst = exact(name, operands), 0
    for mode in options.modes:
        count = min(MODES[mode] or len(right), len(right))
        chosen = np.r_[: count // 4, np.linspace(count // 4, len(right) - 1, count - count // 4)]
        chosen = np.rint(chosen).astype(int)
        inputs, wanted = [x[chosen] for x in operands], right[chosen]
        found = evaluate(name, type, mode, arguments, inputs)
        errors = ulps(found, wanted)
        if name in CUT and np.iscomplexobj(wanted):
            errors = np.minimum(errors, ulps(found, exact(name, [other_side(*inputs)])))
        if np.isrealobj(wanted) and name not in ("max", "min"):
            zeros = (wanted == 0) & (widened(found) == 0)
            errors[zeros & (np.signbit(wanted) != np.signbit(widened(found)))] = np.inf
        worst, faults = max(worst, errors.max()), np.flatnonzero(errors > BOUND)
        if len(faults):
            faults = faults[np.argsort(-errors[faults], kind="stable")]
            print(f"{function} {type_name} {mode}: {len(faults)} of {count}", file=sys.stderr)
            for i in faults[np.unique(np.linspace(0, len(faults) - 1, options.show).astype(int))]:
                at = ", ".join(str(x[i]) for x in inputs)
                told = f"  at {at}: {found[i]}, not {wanted[i]:.9g} ({errors[i]:.3g} ulps)"
                print(told, file=sys.stderr)
    return worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", help="by name; all by default")
    parser.add_argument("--types", nargs="+", choices=TYPES, default=list(TYPES))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--points", type=int, default=400_000, help="for a function and type")
    parser.add_argument("--show", type=int, default=3, help="how many faults of each to print")
    parser.add_argument("--disable", nargs="+", default=[], metavar="PASS")
    parser.add_argument("--mix", default="bin/mix", help="the command that runs Mix")
    options = parser.parse_args()
    np.seterr(all="ignore")

    print(f"| Function | {' | '.join(options.types)} |\n|---|{'--:|' * len(options.types)}")
    worst = 0
    with tempfile.TemporaryDirectory() as folder:
        evaluate = Evaluator(options.mix, options.disable, folder)
        for function in ANALYTIC.split() + REAL.split():
            if options.functions and function.partition("(")[0] not in options.functions:
                continue
            errors = {
                type: sweep(evaluate, function, type, options)
                for type in options.types
                if function in ANALYTIC.split() or not type.startswith("c")
            }
            cells = [f"{errors[type]:.2g}" if type in errors else "" for type in options.types]
            print(f"| `{function}` | {' | '.join(cells)} |", flush=True)
            worst = max([worst, *errors.values()])
    sys.exit(int(worst > BOUND))


if __name__ == "__main__":
    main()
