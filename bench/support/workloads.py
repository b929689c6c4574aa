"""The reference side of each row. Each function returns a call that waits for its result."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array


def tiny(x: Array) -> Callable:
    square = jax.jit(lambda x: x * x)
    return lambda: square(x).block_until_ready()


def callbacks(x: Array, *, rounds: int) -> Callable:
    def step(_round: int, x: Array) -> Array:
        return jax.pure_callback(lambda x: x, jax.ShapeDtypeStruct(x.shape, x.dtype), x)

    loop = jax.jit(lambda x: jax.lax.fori_loop(0, rounds, step, x))
    return lambda: loop(x).block_until_ready()


def memcpy(*, size: int) -> Callable:
    source, target = np.ones(size, "u1"), np.ones(size, "u1")
    return lambda: np.copyto(target, source)


def minilm(ids: Array, *weights: Array, names: list[str]) -> Callable:
    encode = jax.jit(lambda ids, *weights: _minilm(ids, dict(zip(names, weights, strict=True))))
    return lambda: encode(ids, *weights).block_until_ready()


def _minilm(ids: Array, w: dict[str, Array]) -> Array:
    """The program of examples/support/mini_lm.exs."""
    batch, tokens = ids.shape

    def dense(x: Array, name: str) -> Array:
        return jnp.einsum("ri,oi->ro", x, w[f"{name}.weight"]) + w[f"{name}.bias"]

    def norm(x: Array, name: str) -> Array:
        centred = x - x.mean(-1, keepdims=True)
        scale = jax.lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 1e-12)
        return centred * scale * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    present = (ids != 0).astype("f4")
    penalty = ((present - 1) * 1e9)[:, None, None, :]
    x = jnp.take(w["embeddings.word_embeddings.weight"], ids, axis=0, mode="clip")
    x += w["embeddings.position_embeddings.weight"][:tokens]
    x += w["embeddings.token_type_embeddings.weight"][:1]
    x = norm(x.reshape(batch * tokens, -1), "embeddings")

    for name in (f"encoder.layer.{index}" for index in range(6)):
        query, key, value = (
            dense(x, f"{name}.attention.self.{part}").reshape(batch, tokens, 12, 32)
            for part in ("query", "key", "value")
        )
        scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) * 32**-0.5 + penalty
        mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), value).reshape(x.shape)
        x = norm(dense(mixed, f"{name}.attention.output.dense") + x, f"{name}.attention.output")
        wide = dense(x, f"{name}.intermediate.dense")
        wide = (jax.lax.erf(wide * 0.5**0.5) + 1) * (wide * 0.5)
        x = norm(dense(wide, f"{name}.output.dense") + x, f"{name}.output")

    sums = (x.reshape(batch, tokens, -1) * present[..., None]).sum(1)
    return sums * jax.lax.rsqrt((sums * sums).sum(-1, keepdims=True))
