"""Answers the requests of llama.exs, through llama.cpp's own C functions."""

import os
import time

import llama_cpp
import numpy as np
from peer import serve
from turns import turn


class Session:
    def start(self, path: str, threads: int, flash_attention: bool) -> str:
        """Returns the features that llama.cpp was compiled with."""
        self.model = llama_cpp.Llama(
            path,
            n_ctx=256,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=flash_attention,
            verbose=False,
        )
        return llama_cpp.llama_print_system_info().decode()

    def generate(self, prompt: list[int], length: int) -> list[int]:
        context, vocabulary = self.model.ctx, self.model.n_vocab()
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
        tokens, pending = [], prompt
        for _ in range(length):
            array = (llama_cpp.llama_token * len(pending))(*pending)
            if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(array, len(array))):
                raise RuntimeError("llama.cpp could not decode")
            logits = llama_cpp.llama_get_logits_ith(context, -1)
            pending = [int(np.ctypeslib.as_array(logits, [vocabulary]).argmax())]
            tokens += pending
        return tokens

    def time(self, prompt: list[int], length: int, count: int) -> float:
        with turn(os.getpid()):
            start = time.perf_counter()
            for _ in range(count):
                self.generate(prompt, length)
            return (time.perf_counter() - start) / count


serve(Session())
