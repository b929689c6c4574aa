"""Answers the requests of the table `training`, with PyTorch or, for the MLP, with JAX."""

import os
import re
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import numpy as np
from peer import decode, serve
from turns import turn

DECAY = 0.01

Step = Callable[[], float]


def pytorch(kind: str, x: np.ndarray, labels: np.ndarray, rate: float, folder: str) -> Step:
    import torch
    from training.networks import network

    torch.manual_seed(1)
    inputs, classes = torch.tensor(x), torch.tensor(labels).long()
    if inputs.ndim == 4:
        inputs = inputs.permute(0, 3, 1, 2)
    model = network(kind, inputs, folder)
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=DECAY, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(inputs), classes)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def jax(_kind: str, x: np.ndarray, labels: np.ndarray, rate: float, _folder: str) -> Step:
    import jax
    import optax

    sizes = [x.shape[1], 512, 512, 10]
    draw = jax.nn.initializers.glorot_uniform()
    shapes = pairwise(sizes)
    layers = [(draw(jax.random.key(1), shape), jax.numpy.zeros(shape[1])) for shape in shapes]
    optimizer = optax.adamw(rate, weight_decay=DECAY)
    state, batch = (layers, optimizer.init(layers)), jax.device_put((x, labels))

    def loss(layers: list, x: jax.Array, labels: jax.Array) -> jax.Array:
        for index, (kernel, bias) in enumerate(layers):
            x = (jax.nn.relu(x) if index else x) @ kernel + bias
        return optax.softmax_cross_entropy_with_integer_labels(x, labels).mean()

    def update(state: tuple, batch: tuple) -> tuple:
        value, gradients = jax.value_and_grad(loss)(state[0], *batch)
        updates, moments = optimizer.update(gradients, state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), value

    compiled = jax.jit(update, donate_argnums=0)

    def step() -> float:
        nonlocal state
        state, value = compiled(state, batch)
        return float(value)

    return step


def mebibytes(field: str) -> int:
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


class Session:
    def prepare(self, peer: str, kind: str, x: list, labels: list, rate: float, folder: str) -> int:
        """Takes three steps, and returns their peak of resident memory above the idle library's."""
        __import__({"pytorch": "torch.optim", "jax": "optax"}[peer])
        if folder:
            __import__("transformers.models.distilbert.modeling_distilbert")
        idle = mebibytes("VmRSS")
        self.step = globals()[peer](kind, decode(*x), decode(*labels), rate, folder)
        Path("/proc/self/clear_refs").write_text("5")
        self.train(3)
        return mebibytes("VmHWM") - idle

    def train(self, count: int) -> float:
        return [self.step() for _ in range(count)][-1]

    def time(self, count: int) -> float:
        with turn(os.getpid()):
            start = time.perf_counter()
            self.train(count)
            return (time.perf_counter() - start) / count


serve(Session())
