"""Writes fixtures/double.mlirbc: a function that doubles an f32[2], as portable bytecode."""

from pathlib import Path

import jax
import numpy as np
from jax.extend.mlir.dialects import stablehlo

text = jax.jit(lambda x: x + x).lower(np.zeros(2, "f4")).as_text()
target = Path(__file__).parent.parent / "fixtures/double.mlirbc"
target.write_bytes(stablehlo.serialize_portable_artifact_str(text, "1.0.0"))
