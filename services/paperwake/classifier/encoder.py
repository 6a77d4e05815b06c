"""Computes MiniLM sentence embeddings with ONNX Runtime."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnxruntime
import tokenizers

from paperwake.classifier.model_download import download_encoder
from paperwake.shared.recommender.text.text_model import quantize_vectors

# Files that hold the CPU quota and its period, under cgroups v2 and v1.
_CPU_LIMIT_FILES = ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]

MAX_TOKENS = 256


def get_available_cpu_count(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the size of this process's CPU affinity set, capped by the quota in `cgroup`."""
    cpu_count = len(os.sched_getaffinity(0))
    for file_names in _CPU_LIMIT_FILES:
        with suppress(OSError, ValueError):  # no such file, or a quota of "max"
            quota, period = (
                int(value)
                for file_name in file_names
                for value in (cgroup / file_name).read_text().split()
            )
            if quota > 0:
                return min(cpu_count, math.ceil(quota / period))
    return cpu_count


class TextEncoder:
    def __init__(self) -> None:
        tokenizer_file, model_file = download_encoder()
        tokenizer_config = tokenizers.Tokenizer.from_file(tokenizer_file)
        # The settings in `tokenizer_file` truncate and pad every text to 128 tokens.
        tokenizer_config.truncation = tokenizers.Truncation(max_length=MAX_TOKENS)
        tokenizer_config.padding = tokenizers.Padding()
        self._tokenizer = tokenizer_config.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model_file, options)
        self._executor = ThreadPoolExecutor(get_available_cpu_count())

    def embed_texts(self, texts: Sequence[str]) -> list[bytes]:
        """Return one serialized int8 vector per text, or `b""` for an empty text."""
        return list(self._executor.map(self._embed_text, texts))

    def _embed_text(self, text: str) -> bytes:
        # Not batched: padded batches are slower, and make int8 output depend on the other texts.
        if not text:
            return b""
        token_ids = np.array([self._tokenizer.encode_batch([text])[0].ids], np.int64)
        inputs = {
            "input_ids": token_ids,
            "attention_mask": token_ids * 0 + 1,
            "token_type_ids": token_ids * 0,
        }
        return quantize_vectors(self._session.run(None, inputs)[0][0].mean(axis=0)).tobytes()
