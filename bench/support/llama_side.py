"""Answers the requests of llama.exs, through llama.cpp's own C functions."""

import os
import time
from pathlib import Path

import llama_cpp
import numpy as np
from peer import serve
from turns import turn


@llama_cpp.llama_log_callback
def silence(_level: int, _text: bytes, _data: object) -> None:
    pass


def resident() -> float:
    """In MiB."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


class Session:
    idle = resident()

    def resident(self) -> float:
        return resident() - self.idle

    def load(self, path: str) -> str:
        """Returns the features that llama.cpp was compiled with."""
        llama_cpp.llama_log_set(silence, None)
        llama_cpp.llama_backend_init()
        settings = llama_cpp.llama_model_default_params()
        self.model = llama_cpp.llama_model_load_from_file(path.encode(), settings)
        vocabulary = llama_cpp.llama_model_get_vocab(self.model)
        self.vocabulary = llama_cpp.llama_vocab_n_tokens(vocabulary)
        return llama_cpp.llama_print_system_info().decode()

    def start(self, threads: int, flash_attention: bool, sequences: int, length: int) -> bool:
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = sequences * max(length, 256)
        settings.n_seq_max = sequences
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash_attention)
        self.context = llama_cpp.llama_init_from_model(self.model, settings)
        self.batch = llama_cpp.llama_batch_init(settings.n_batch, 0, 1)
        return True

    def decode(self, rows: list[list[int]], position: int, all_logits: bool = False) -> None:
        if position == 0:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self.context), False)
        batch = self.batch
        length = len(rows[0])
        batch.n_tokens = len(rows) * length
        for index in range(batch.n_tokens):
            sequence, offset = divmod(index, length)
            batch.token[index] = rows[sequence][offset]
            batch.pos[index] = position + offset
            batch.n_seq_id[index] = 1
            batch.seq_id[index][0] = sequence
            batch.logits[index] = all_logits or offset == length - 1
        if llama_cpp.llama_decode(self.context, batch):
            raise RuntimeError("llama.cpp could not decode")

    def logits(self, index: int) -> np.ndarray:
        pointer = llama_cpp.llama_get_logits_ith(self.context, index)
        return np.ctypeslib.as_array(pointer, [self.vocabulary])

    def generate(self, prompts: list[list[int]], length: int) -> list[list[int]]:
        steps = []
        pending = prompts
        position = 0
        for _ in range(length):
            self.decode(pending, position)
            each = len(pending[0])
            position += each
            steps.append(
                [int(self.logits((n + 1) * each - 1).argmax()) for n in range(len(prompts))]
            )
            pending = [[token] for token in steps[-1]]
        return np.transpose(steps).tolist()

    def loss(self, tokens: list[int]) -> float:
        """The mean negative logarithm of the probability of each token, given those before it."""
        self.decode([tokens], 0, all_logits=True)
        rows = ((self.logits(index), token) for index, token in enumerate(tokens[1:]))
        losses = [
            np.log(np.exp(row - row.max()).sum()) + row.max() - row[token] for row, token in rows
        ]
        return float(np.mean(losses))

    def time(self, prompts: list[list[int]], length: int, count: int) -> float:
        with turn(os.getpid()):
            start = time.perf_counter()
            for _ in range(count):
                self.generate(prompts, length)
            return (time.perf_counter() - start) / count


serve(Session())
