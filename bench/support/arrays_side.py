"""Answers the requests of the table `arrays`. Tensors cross as files, in a folder of the caller's."""

import math
import os
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

# OpenMP's threads would otherwise spin through the next side's turn.
os.environ["KMP_BLOCKTIME"] = "1"

import array_api_compat.numpy
import array_api_compat.torch
import jax
import numpy as np
import scipy
import torch
from arrays.operands import Operands
from peer import serve

warnings.simplefilter("ignore")
jax.config.update("jax_enable_x64", True)

Call = Callable[[], object]


def assigned(x: np.ndarray, place: tuple, update: np.ndarray) -> np.ndarray:
    copy = array_api_compat.array_namespace(x).asarray(x, copy=True)
    copy[place] = update
    return copy


def window(
    x: jax.Array, start: float, fold: Callable, sizes: tuple, strides: tuple = ()
) -> jax.Array:
    return jax.lax.reduce_window(
        x, x.dtype.type(start), fold, sizes, strides or (1,) * x.ndim, "VALID"
    )


def transforms(module: object, **options: int) -> SimpleNamespace:
    def transform(name: str, x: object, axis: int | None = None) -> object:
        along = () if axis is None else (None, axis)
        return getattr(module, name)(x, *along, **options)

    names = ["fft", "ifft", "fft2", "ifft2", "rfft", "irfft"]
    return SimpleNamespace(**{name: partial(transform, name) for name in names})


COMMON = {"math": math, "np": np, "torch": torch, "F": torch.nn.functional, "jax": jax}
COMMON |= {"rng": np.random.default_rng(1), "assigned": assigned, "window": window}
COMMON |= {"cut": lambda x, axis, part: x[(slice(None),) * axis + (part,)]}

LIBRARIES = {
    "numpy": (array_api_compat.numpy, scipy.special, transforms(scipy.fft, workers=-1)),
    "torch": (array_api_compat.torch, torch.special, transforms(torch.fft)),
    "jax": (jax.numpy, jax.scipy.special, transforms(jax.numpy.fft)),
}


def call(peer: str, expression: str, variables: dict, drawn: Operands) -> Call:
    """A view counts only once it has been copied, since Nx has none."""
    axis, rank = drawn.scope["a"], len(drawn.shape)
    scope = COMMON | dict(zip(["xp", "special", "fft"], LIBRARIES[peer], strict=True))
    scope |= {"a": axis, "shape": drawn.shape}
    scope["along"] = lambda v: v.reshape([-1 if each == axis else 1 for each in range(rank)])
    arrays = {name: x for name, x in variables.items() if isinstance(x, np.ndarray)}
    function = eval(f"lambda {', '.join(arrays)}: {expression}", scope)

    if peer == "jax":
        compiled, placed = jax.jit(function), jax.device_put(list(arrays.values()))
        return lambda: compiled(*placed).block_until_ready()
    if peer == "torch":
        tensors = [torch.tensor(x) for x in arrays.values()]
        shared = {x.untyped_storage().data_ptr() for x in tensors}
        if function(*tensors).untyped_storage().data_ptr() in shared:
            return lambda: function(*tensors).clone(memory_format=torch.contiguous_format)
        return partial(function, *tensors)
    result = function(*arrays.values())
    if any(np.may_share_memory(result, x) for x in arrays.values()):
        return lambda: function(*arrays.values()).copy()
    return partial(function, *arrays.values())


def seconds(function: Call, count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        function()
    return (time.perf_counter() - start) / count


def least_seconds(function: Call) -> float:
    time.sleep(0.003)
    first = seconds(function, 1)
    return first if first > 0.05 else min(seconds(function, 1) for _ in range(4))


class Session:
    def draw(self, seed: int, case: dict, folder: str) -> dict:
        """Gives each variable's value, or the type and shape of its file."""
        self.drawn = Operands(seed, case["name"], case["shape"], case["type"], case["axis"])
        self.variables = self.drawn.draw(case["variables"], case["where"])
        described = {}
        for name, x in self.variables.items():
            if isinstance(x, np.ndarray):
                x.tofile(Path(folder, name))
                described[name] = {"kind": x.dtype.kind, "bytes": x.itemsize, "shape": x.shape}
            else:
                described[name] = x
        return described

    def prepare(self, expressions: list[list[str]]) -> dict:
        """Names the fastest peer, and the fastest that does not compile."""
        ranked, failures = [], []
        for chosen, expression in expressions:
            for peer in LIBRARIES if chosen == "all" else [chosen]:
                try:
                    function = call(peer, expression, self.variables, self.drawn)
                    function()
                except (AttributeError, TypeError, RuntimeError) as error:
                    failures.append(error)
                else:
                    ranked.append((least_seconds(function), peer, function, expression))
        if not ranked:
            raise ExceptionGroup(f"no peer computes {expressions}", failures)
        ranked.sort(key=lambda each: each[0])
        eager = next((each for each in ranked if each[1] != "jax"), ranked[0])
        self.fastest = ranked[0][1], ranked[0][3]
        self.calls = {"compiled": ranked[0][2], "eager": eager[2]}
        return {"compiled": ranked[0][1], "eager": eager[1]}

    def agrees(self, path: str, dtype: str, shape: list[int], check: str) -> bool:
        """The peer's own f32 may have drifted, so it is then asked again in f64."""
        ours = np.fromfile(path, dtype).reshape(shape)
        if self.is_near(ours, self.calls["compiled"], check):
            return True
        widened = {
            name: x.astype("f8") if getattr(x, "dtype", None) == np.float32 else x
            for name, x in self.variables.items()
        }
        return self.is_near(ours, call(*self.fastest, widened, self.drawn), check)

    def is_near(self, ours: np.ndarray, peer: Call, check: str) -> bool:
        theirs = np.asarray(peer())
        us, them = (eval(check, self.drawn.scope | {"r": r}) for r in (ours, theirs))
        us, them = (np.asarray(r, np.result_type(r, float)) for r in (us, them))
        tolerance = 2e-2 if np.float16 in (ours.dtype, self.drawn.dtype) else 2e-3
        error = np.abs(us - them).max() if us.shape == them.shape else np.inf
        return bool(
            error <= (ours.dtype.kind in "fc" or check != "r") * tolerance * np.abs(them).max()
        )

    def time(self, mode: str, count: int) -> float:
        return seconds(self.calls[mode], count)


serve(Session())
