"""What opgraft does with each of ONNX's operators, found by showing the compiler ONNX's own node tests."""

import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

from opgraft import _core
from opgraft._model.arrays import KERNEL_TYPES
from opgraft._model.convert import to_core_graph
from opgraft._model.files import load


@cache
def typed_cases():
    """ONNX's node tests, in the types that kernels have."""

    def types(graph):
        return {value.type.tensor_type.elem_type for value in [*graph.input, *graph.output]}

    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if types(case.model.graph) <= KERNEL_TYPES]


@cache
def _cases_by_operator():
    found = defaultdict(list)
    for case in typed_cases():
        (node, *others) = case.model.graph.node
        if not others and not node.domain:
            found[node.op_type].append(case)
    return dict(found)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def feeds_of(case):
    inputs = zip(case.model.graph.input, case.data_sets[0][0], strict=True)
    return {value.name: as_array(array) for value, array in inputs}


def with_constants(case, names):
    """The case's model, in which these inputs are initializers."""
    model, feeds = onnx.ModelProto(), feeds_of(case)
    model.CopyFrom(case.model)
    model.ir_version = max(model.ir_version, 4)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(feeds[name], name) for name in sorted(names))
    for value in [value for value in model.graph.input if value.name in names]:
        model.graph.input.remove(value)
    return model


def _is_taken(case, variable=None):
    """Whether the compiler takes the node when all its inputs but `variable` are constant."""
    model = load(with_constants(case, feeds_of(case).keys() - {variable}))
    (obstacle,) = _core.obstacles(to_core_graph(model, model.proto.graph.node))
    needs_capacity = variable is not None and model.proto.graph.node[0].op_type == "Range"
    return not (obstacle.reason or needs_capacity)


@cache
def expanded_operators():
    """Those with no rule of their own, which ONNX defines as functions of operators that have one."""
    others = _cases_by_operator().keys() - {*_core.supported_operators(), *_core.builtin_operators()}
    return {op_type for op_type in others if _is_taken(_cases_by_operator()[op_type][0])}


@cache
def shape_inputs(op_type):
    """The positions of the inputs that decide a shape, and so cannot come from data."""
    examples = {}
    for case in _cases_by_operator().get(op_type, []):
        feeds = feeds_of(case)
        for at, name in enumerate(case.model.graph.node[0].input):
            if name and feeds[name].size:
                examples.setdefault(at, (case, name))
    return [at for at, (case, name) in sorted(examples.items()) if _is_taken(case) and not _is_taken(case, name)]
