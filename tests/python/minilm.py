"""A real model for tests: Xenova/all-MiniLM-L6-v2, a six-layer BERT exported from PyTorch at opset 11."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest

CHOICE = {"nodes": ["*/LayerNorm/*", "*/intermediate_act_fn/*"], "op_types": ["Softmax"]}
GRAFTS = 13 + 6 + 6


@cache
def path():
    """OPGRAFT_TEST_MINILM names a local copy. Skips the test if the model cannot be had."""
    if local := os.environ.get("OPGRAFT_TEST_MINILM"):
        return Path(local)
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    except Exception as error:  # the hub passes on those of its HTTP client
        pytest.skip(f"MiniLM cannot be downloaded: {error}")


def feeds(batch, tokens, seed=0):
    """Sentences of which all but the first end in padding."""
    random = np.random.default_rng(seed)
    lengths = np.array([tokens, *random.integers(1, tokens, batch - 1, endpoint=True)])
    return {
        "input_ids": random.integers(1000, 30_000, (batch, tokens)),
        "attention_mask": (np.arange(tokens) < lengths[:, None]).astype(np.int64),
        "token_type_ids": random.integers(0, 2, (batch, tokens)),
    }
