"""Grafts whole models and runs them, for the tests of the compiler."""

import warnings

import numpy as np

import opgraft
from tests.support.small_models import graft_nodes, parse


def graft_all(model, device, opset=18, **weights):
    """Takes a model or its text. Nothing may be left to the host, so every result comes from our kernels."""
    model = parse(model, opset, 10, **weights) if isinstance(model, str) else model
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*only works on shapes")
        grafted = opgraft.build(model, op_types=["*"], arch=[] if device == "emulator" else None)
    assert len(graft_nodes(grafted)) == sum(node.op_type != "Constant" for node in grafted.graph.node) > 0
    return grafted


def run(model, device, *inputs):
    """The outputs in order, or the only one."""
    feeds = {value.name: np.asarray(array) for value, array in zip(model.graph.input, inputs, strict=True)}
    outputs = list(opgraft.run(model, feeds, device=device).values())
    return outputs[0] if len(outputs) == 1 else outputs


def verified(model, device, **options):
    report = opgraft.verify(model, device=device, **options)
    assert report.passed, str(report)
    return [case for graft in report.grafts for case in graft.cases if not case.skipped]


def ints(*values):
    return np.array(values, np.int64)
