"""Answers the requests of llama.exs, with a llama-server of its own on a private Unix socket."""

import http.client
import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from peer import serve
from turns import turn


class Session(ExitStack):
    def start(self, path: str, threads: int, options: list[str]) -> str:
        """Returns the version of llama.cpp."""
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.socket, log = str(folder / "llama.sock"), folder / "log"
        command = [Path(sys.prefix, "bin/llama-server"), "--model", path, "--host", self.socket]
        command += ["--threads", str(threads), "--parallel", "1", "--ctx-size", "256"]
        command += ["--cache-ram", "0", "--device", "none", "--offline", *options]

        output = self.enter_context(log.open("w"))
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        self.server = self.enter_context(process)
        self.callback(self.server.terminate)

        deadline = time.monotonic() + 120
        while self.server.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                return self.ask("GET", "/props")["build_info"]
            time.sleep(0.1)
        raise RuntimeError(f"llama-server did not start:\n{log.read_text()}")

    def generate(self, prompt: list[int], length: int) -> list[int]:
        with turn(self.server.pid):
            return self.complete(prompt, length)["tokens"]

    def time(self, prompt: list[int], length: int, count: int) -> float:
        """By the server's own clock, which leaves out HTTP."""
        with turn(self.server.pid):
            timings = [self.complete(prompt, length)["timings"] for _ in range(count)]
        return sum(each["prompt_ms"] + each["predicted_ms"] for each in timings) / count / 1000

    def complete(self, prompt: list[int], length: int) -> dict:
        work = {"prompt": prompt, "n_predict": length, "ignore_eos": True, "cache_prompt": False}
        greedy = {"samplers": ["top_k"], "top_k": 1, "return_tokens": True}
        reply = self.ask("POST", "/completion", json.dumps(work | greedy))
        done = reply["timings"]["prompt_n"], reply["timings"]["predicted_n"]
        if done != (len(prompt), length):
            raise RuntimeError(f"llama.cpp generated {done[1]} tokens after {done[0]}")
        return reply

    def ask(self, method: str, path: str, body: str | None = None) -> dict:
        with socket.socket(socket.AF_UNIX) as channel:
            channel.connect(self.socket)
            connection = http.client.HTTPConnection("localhost")
            connection.sock = channel
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != 200:
                raise OSError(response.read().decode())
            return json.load(response)


with Session() as session:
    serve(session)
