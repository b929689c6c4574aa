"""Answers the requests of encoders.exs, with one of two runtimes at one precision."""

import logging
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from peer import decode, serve
from turns import turn

Run = Callable[[], np.ndarray]


def onnx_runtime(path: str, precision: str, threads: int, inputs: dict) -> Run | None:
    """Its int8 quantizes the products as it goes. It has no bf16."""
    import onnxruntime as ort
    from onnxruntime.quantization import quantize_dynamic

    if precision == "bf16":
        return None
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads

    with tempfile.NamedTemporaryFile(suffix=".onnx") as narrow:
        if precision == "int8":
            # Without VNNI its sums saturate, unless the weights have only 7 bits.
            saturates = "vnni" not in Path("/proc/cpuinfo").read_text()
            model = without_shapes(path)
            quantize_dynamic(
                model, narrow.name, ["MatMul"], per_channel=True, reduce_range=saturates
            )
            path = narrow.name
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)[0]


def without_shapes(path: str) -> object:
    """The quantizer infers them again, and refuses some that the exporter has written."""
    import onnx

    model = onnx.load(path)
    del model.graph.value_info[:]
    return model


def openvino(path: str, precision: str, threads: int, inputs: dict) -> Run | None:
    """Its int8 is static. It is calibrated on the input that is timed, which flatters its result."""
    import openvino as ov

    core = ov.Core()
    has_bf16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if precision == "bf16" and not has_bf16:
        return None
    model = core.read_model(path)
    if precision == "int8":
        import nncf

        kind = None if "resnet" in os.path.basename(path) else nncf.ModelType.TRANSFORMER
        # OpenVINO cannot compile RoBERTa with its tables of embeddings quantized.
        tables = nncf.IgnoredScope(types=["Gather"], validate=False)
        model = nncf.quantize(
            model, nncf.Dataset([inputs]), model_type=kind, subset_size=1, ignored_scope=tables
        )

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16" if precision != "f32" and has_bf16 else "f32",
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)[0]


class Session:
    def prepare(
        self, runtime: str, precision: str, path: str, threads: int, inputs: dict, exact: list
    ) -> float | None:
        """Returns the cosine with our result in f32, or nothing if there is no such precision."""
        arrays = {name: decode(*array).copy() for name, array in inputs.items()}
        load = {"ONNX Runtime": onnx_runtime, "OpenVINO": openvino}[runtime]
        self.run = load(path, precision, threads, arrays)
        if self.run is None:
            return None

        theirs, ours = self.run(), decode(*exact)
        if precision == "f32":
            tolerance = 1e-4 * np.abs(theirs).max()
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)
        return float(np.vdot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs))

    def time(self, count: int) -> float:
        with turn(os.getpid()):
            start = time.perf_counter()
            for _ in range(count):
                self.run()
            return (time.perf_counter() - start) / count


# The quantizers advise on steps that these models do not need.
logging.disable(logging.WARNING)
serve(Session())
