"""A real model for tests: a Piper voice, which has random nodes and sizes that data decides."""

import os
from functools import cache
from pathlib import Path

import numpy as np
import pytest


@cache
def path():
    """OPGRAFT_TEST_PIPER names a local copy. Skips the test if the model cannot be had."""
    if local := os.environ.get("OPGRAFT_TEST_PIPER"):
        return Path(local)
    hub = pytest.importorskip("huggingface_hub")
    try:
        return Path(hub.hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"))
    except Exception as error:  # the hub passes on those of its HTTP client
        pytest.skip(f"The Piper voice cannot be downloaded: {error}")


def feeds(phonemes, seed=0):
    """With the voice's usual amounts of noise."""
    return {
        "input": np.random.default_rng(seed).integers(3, 120, (1, phonemes)),
        "input_lengths": np.array([phonemes]),
        "scales": np.float32([0.667, 1, 0.8]),
    }
