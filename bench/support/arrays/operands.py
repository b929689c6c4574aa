"""Draws the variables of a row of the sweep."""

import math
import zlib
from collections.abc import Callable

import numpy as np

DTYPES = {"mask": "?", "c64": "c8", "c128": "c16", "f16": "f2", "f32": "f4", "f64": "f8"}
DTYPES |= {"s8": "i1", "u8": "u1", "s32": "i4", "s64": "i8"}

ELEMENTS = 4_000_000

# What a row need not define. `a` is an axis of `shape`.
USUAL = {
    "x": "like(*shape)",
    "y": "like(*shape)",
    "m": "floats(*shape) < 0.5",
    "v": "like(shape[a])",
    "i": "indices(shape[a], shape[a])",
    "j": "indices(shape[a], *shape)",
    "key": "np.array([0, size(1000)], 'u4')",
}


class Operands:
    def __init__(self, seed: int, name: str, kind: str, dtype: str, axis: int | None):
        self.rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        self.kind, self.dtype = kind, np.dtype(DTYPES[dtype])
        self.shape = self.draw_shape()
        helpers = ["size", "floats", "like", "indices", "points", "regular"]
        self.scope = {name: getattr(self, name) for name in helpers}
        self.scope |= {"np": np, "shape": self.shape, "a": axis}

    def draw(self, names: list[str], where: list[list[str]]) -> dict:
        usual = [(name, USUAL[name]) for name in USUAL if name in ["x", "y", *names]]
        for name, expression in usual + where:
            self.scope[name] = eval(expression, self.scope)
        return {name: self.scope[name] for name in names}

    def draw_shape(self) -> tuple[int, ...]:
        size, count, few = self.size, self.size(ELEMENTS), int(2 ** self.rng.uniform(1, 5))
        shapes: dict[str, Callable] = {
            "tiny": lambda: (size(5), size(5)),
            "vector": lambda: (count,),
            "square": lambda: (side := size(math.isqrt(count)), count // side),
            "tall": lambda: (count // few, few),
            "wide": lambda: (few, count // few),
            "batched": lambda: (batch := size(50), rows := size(200), count // batch // rows),
        }
        return shapes[self.kind]()

    def size(self, about: int) -> int:
        return round(about * 1.5 ** self.rng.uniform(-1, 1))

    def floats(self, *shape: int) -> np.ndarray:
        return self.rng.random(shape, "f4") * 0.8 + 0.1

    def like(self, *shape: int) -> np.ndarray:
        """Of the row's type, and in the domain of most functions."""
        match self.dtype.kind:
            case "b":
                return self.floats(*shape) < 0.8
            case "i" | "u":
                return self.rng.integers(1, 30, shape, self.dtype)
            case "c":
                return (self.floats(*shape) + 1j * self.floats(*shape)).astype(self.dtype)
        return self.floats(*shape).astype(self.dtype)

    def indices(self, below: int, *shape: int) -> np.ndarray:
        return self.rng.integers(0, below, shape)

    def points(self, count: int, distinct: bool = False) -> np.ndarray:
        places = self.rng.choice(math.prod(self.shape), count, replace=not distinct)
        return np.stack(np.unravel_index(places, self.shape), 1)

    def regular(self) -> np.ndarray:
        """A matrix near the identity, or a batch of small ones."""
        side = self.size({"square": 400, "batched": 7, "tiny": 5}[self.kind])
        batch = (self.size(5000),) if self.kind == "batched" else ()
        noise = (self.like(*batch, side, side) - 0.5) / side**0.5
        return noise + np.eye(side, dtype=self.dtype)
