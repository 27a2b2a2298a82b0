"""A real model for tests: a Piper voice, which has random nodes and sizes that data decides."""

import numpy as np

from tests.support.real_models import download


def path():
    return download("OPGRAFT_TEST_PIPER", "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def feeds(phonemes, seed=0):
    """With the voice's usual amounts of noise."""
    return {
        "input": np.random.default_rng(seed).integers(3, 120, (1, phonemes)),
        "input_lengths": np.array([phonemes]),
        "scales": np.float32([0.667, 1, 0.8]),
    }
