"""A real model for tests: Xenova/all-MiniLM-L6-v2, a six-layer BERT exported from PyTorch at opset 11."""

import numpy as np

from tests.support.real_models import download

CHOICE = {"nodes": ["*/LayerNorm/*", "*/intermediate_act_fn/*"], "op_types": ["Softmax"]}
GRAFTS = 13 + 6 + 6


def path():
    return download("OPGRAFT_TEST_MINILM", "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def feeds(batch, tokens, seed=0):
    """Sentences of which all but the first end in padding."""
    random = np.random.default_rng(seed)
    lengths = np.array([tokens, *random.integers(1, tokens, batch - 1, endpoint=True)])
    return {
        "input_ids": random.integers(1000, 30_000, (batch, tokens)),
        "attention_mask": (np.arange(tokens) < lengths[:, None]).astype(np.int64),
        "token_type_ids": random.integers(0, 2, (batch, tokens)),
    }
