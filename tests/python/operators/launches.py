"""What the tests of schedules share."""

import numpy as np

from tests.support.generated import verified


def noise(*shape, dtype="f2"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def steps(model, device, **shapes):
    """The labels of the steps that ran. Checks the values too."""
    (case,) = verified(model, device, shapes=shapes)
    assert case.plan == "expected shapes, 32-bit indices"
    return case.steps
