"""Where the functions are tried."""

import ml_dtypes
import numpy as np

LONG = np.longdouble
PI = np.arccos(LONG(-1))


def every(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(dtype)


def edges(dtype):
    info = ml_dtypes.finfo(dtype)
    tiny, huge = float(info.smallest_normal), float(info.max)
    sizes = np.array([0, tiny, tiny**0.5, 0.5, 1, 2, 3, huge**0.5, huge / 2, huge, np.inf, np.nan])
    return np.concatenate([sizes, -sizes]).astype(dtype)


def anywhere(dtype, count, random):
    """Random bits, which cover all binades evenly."""
    return np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype)


def moderate(count, random, binades):
    return random.choice([-1, 1], count) * 2 ** random.uniform(-binades, binades, count)


def around(centres, dtype, count, random):
    """At every relative distance from the centres, down to none."""
    distances = 2 ** -random.uniform(1, np.finfo(dtype).nmant + 3, count).astype(LONG)
    return random.choice(np.array(centres, LONG), count) * (
        1 + random.choice([-1, 1], count) * distances
    )


def unary(dtype, count, random):
    if np.dtype(dtype).itemsize <= 2:
        return every(dtype)
    info, part = np.finfo(dtype), count // 8
    top, bottom = np.log(LONG(info.max)), np.log(LONG(info.smallest_normal))
    thresholds = [top, top + np.log(2), bottom, np.sqrt(-bottom), np.log(info.eps)]
    landmarks = [0.5, 1, 1, 1, 2, 2**0.5 - 1, 1 / info.eps, info.max**0.5, info.max, *thresholds]
    parts = [
        anywhere(dtype, part, random),
        moderate(2 * part, random, 6),
        moderate(part, random, 60),
        random.uniform(-1.1 * top, 1.1 * top, part // 2),
        random.uniform(-1, 1, part // 2),
        around([*landmarks, info.smallest_normal], dtype, 2 * part, random)
        * random.choice([-1, 1], 2 * part),
        np.rint(moderate(part, random, 20)) * PI / 2,
    ]
    return np.concatenate([edges(dtype), *(points.astype(dtype) for points in parts)])


def grid(values):
    return [axis.ravel() for axis in np.meshgrid(values, values)]


def binary(dtype, count, random):
    if np.dtype(dtype).itemsize == 1:
        return grid(every(dtype))
    part = count // 5
    singles = unary(dtype, count, random)
    # Powers that neither overflow nor underflow, also of bases near 1.
    bases = np.abs(random.choice(singles, part)).astype(LONG)
    top = np.log(float(ml_dtypes.finfo(dtype).max))
    parts = [
        grid(edges(dtype)),
        [anywhere(dtype, part, random) for _ in "xy"],
        [random.choice(singles, part) for _ in "xy"],
        [moderate(part, random, 4) for _ in "xy"],
        [moderate(part, random, 4), random.integers(-40, 40, part)],
        [bases, random.uniform(-top, top, part) / np.log(bases)],
    ]
    return [
        np.concatenate([np.float64(pair[side]).astype(dtype) for pair in parts]) for side in (0, 1)
    ]


def complexes(dtype, count, random):
    """Finite numbers: of all sizes, on and beside the axes, and near the unit circle."""
    real, part = np.finfo(dtype).dtype, count // 6
    singles = unary(real, count, random)
    turns = np.exp(1j * random.uniform(-np.pi, np.pi, part)) * around([1], real, part, random)
    parts = [
        grid(edges(real)),
        [random.choice(singles, 2 * part) for _ in "xy"],
        [moderate(part, random, 4) for _ in "xy"],
        [random.choice(singles, part // 2), random.choice([0.0, -0.0], part // 2)],
        [random.choice([0.0, -0.0], part // 2), random.choice(singles, part // 2)],
        [turns.real, turns.imag],
        [turns.real - 1, turns.imag],
    ]
    pairs = np.concatenate([np.stack(pair, 1).astype(real) for pair in parts])
    return pairs[np.isfinite(pairs).all(1)].view(dtype).ravel()
