"""The Python end of peer.exs. Messages are JSON, each after four bytes of length."""

import base64
import json
import os
import sys

import numpy as np


def serve(session: object) -> None:
    """Calls a method of `session` for each request, until the VM closes the pipe."""
    # Libraries print, and the pipe is for the replies alone.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    while header := sys.stdin.buffer.read(4):
        method, *arguments = json.loads(sys.stdin.buffer.read(int.from_bytes(header, "big")))
        reply = json.dumps(getattr(session, method)(*arguments)).encode()
        replies.write(len(reply).to_bytes(4, "big") + reply)
        replies.flush()


def decode(dtype: str, shape: list[int], data: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(data), dtype).reshape(shape)
