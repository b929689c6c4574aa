"""Answers the requests of onnx.exs."""

import os
import time

import numpy as np
import onnxruntime as ort
from peer import decode, serve
from turns import turn


class Session:
    def version(self) -> str:
        return ort.__version__

    def prepare(self, path: str, threads: int, inputs: dict, ours: list) -> float:
        """Returns the largest difference from our result, as a share of the largest element."""
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = threads
        self.session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.inputs = {name: decode(*array).copy() for name, array in inputs.items()}

        [theirs], found = self.session.run(None, self.inputs), decode(*ours)
        largest = np.abs(theirs).max()
        np.testing.assert_allclose(found, theirs, rtol=0, atol=1e-4 * largest, strict=True)
        return float(np.abs(found - theirs).max() / largest)

    def time(self, count: int) -> float:
        with turn(os.getpid()):
            start = time.perf_counter()
            for _ in range(count):
                self.session.run(None, self.inputs)
            return (time.perf_counter() - start) / count


serve(Session())
