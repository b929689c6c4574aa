"""Answers the requests of jax.exs."""

import time

import jax
import numpy as np
import workloads
from peer import decode, serve


class Session:
    def version(self) -> str:
        return jax.__version__

    def prepare(self, name: str, inputs: list, outputs: list, options: dict) -> str:
        arrays = [jax.device_put(decode(*array)) for array in inputs]
        self.call = getattr(workloads, name)(*arrays, **options)
        try:
            sides = [jax.tree.leaves(self.call()), [decode(*array) for array in outputs]]
            theirs, ours = (workloads.comparable(name, arrays) for arrays in sides)
            for expected, found in zip(theirs, ours, strict=True):
                if np.issubdtype(found.dtype, np.integer):
                    np.testing.assert_array_equal(found, expected)
                else:
                    atol = 1e-4 * np.abs(expected).max()
                    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=atol)
        except AssertionError as difference:
            return str(difference)
        return "ok"

    def time(self, count: int) -> float:
        call, start = self.call, time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count


serve(Session())
