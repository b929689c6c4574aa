"""Prints the median milliseconds that PyTorch takes for the layer that its argument describes."""

import json
import statistics
import sys
import time

import torch
from torch.nn import functional


def side(batch, size, inputs, outputs, taps, stride, groups, transposed, channels, gradients):
    layout = torch.channels_last if channels == "last" else torch.contiguous_format
    features = (inputs, outputs // groups) if transposed else (outputs, inputs // groups)
    x, kernel = (
        torch.randn(shape).contiguous(memory_format=layout).requires_grad_(gradients)
        for shape in [(batch, inputs, size, size), (*features, taps, taps)]
    )
    convolve = functional.conv_transpose2d if transposed else functional.conv2d

    def forward():
        return convolve(x, kernel, stride=stride, padding=(taps - 1) // 2, groups=groups)

    if not gradients:
        return forward
    y = forward()
    seed = torch.randn_like(y)
    return lambda: torch.autograd.grad(y, (x, kernel), seed, retain_graph=True)


def milliseconds(function):
    start = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    function = side(**json.loads(sys.argv[1]))
    print(statistics.median([milliseconds(function) for _ in range(60)][10:]))
