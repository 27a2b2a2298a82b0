"""The reference: evaluates a graft's function in float64, sharing nothing with the compiler.

Beside each value it works out how far a right kernel may stray from it (see `tensor`). Operators are formulas in
`standard` and each family's `reference`. Each lists its own in `FORMULAS`: by op type, or by "domain::op type" outside
ONNX's domain. An operator that ONNX defines as a function of those goes through that function. ONNX's own evaluator
serves for any other, and for attributes that a formula does not know.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto

from .._core import Error
from .._model.arrays import FLOAT_TYPES, Array
from .._model.attributes import attribute_value, default_attributes
from .._model.constants import constant_value
from .._model.control_flow import run_control_flow
from .._model.expansion import has_standard_function, standard_function
from .._model.graphs import STANDARD_DOMAINS, as_function, captures, is_constant, label, op_of, reads, subgraphs
from .._model.imports import find_import, imported_function
from .attention import reference as attention
from .detection import reference as detection
from .expansion import original
from .recurrent import reference as recurrent
from .sorting import reference as sorting
from .sparse_attention import reference as sparse_attention
from .sparse_conv import reference as sparse_conv
from .standard import (
    accumulation,
    convolutions,
    elementwise,
    fourier,
    indexing,
    movement,
    normalisation,
    products,
    quantisation,
    quantised_products,
    reduction,
    sampling,
    windows,
)
from .state_space import reference as state_space
from .tensor import LIBRARY, Formula, Tensor, as_a_size, deviation, rounded

__all__ = ["Refused", "Tensor", "evaluate"]

_FORMULAS: dict[str, Formula] = {
    **accumulation.FORMULAS,
    **attention.FORMULAS,
    **detection.FORMULAS,
    **convolutions.FORMULAS,
    **elementwise.FORMULAS,
    **fourier.FORMULAS,
    **indexing.FORMULAS,
    **movement.FORMULAS,
    **normalisation.FORMULAS,
    **products.FORMULAS,
    **quantisation.FORMULAS,
    **quantised_products.FORMULAS,
    **recurrent.FORMULAS,
    **reduction.FORMULAS,
    **sampling.FORMULAS,
    **sorting.FORMULAS,
    **sparse_attention.FORMULAS,
    **sparse_conv.FORMULAS,
    **state_space.FORMULAS,
    **windows.FORMULAS,
}
_FIRST_PLAIN_SCAN = 9
# These concern only training, or types that no kernel has.
_IRRELEVANT_ATTRIBUTES = frozenset({"momentum", "saturate", "round_mode"})


class Refused(Error):
    """The function has no result for these inputs: their shapes clash, say, or an index is out of range."""


Step = Callable[[Tensor], Tensor]
NamedStep = Callable[[NodeProto, str, Tensor], Tensor]


def evaluate(
    function: FunctionProto,
    inputs: Sequence[Tensor | Array],
    after: Step = lambda x: x,
    named: NamedStep = lambda _node, _name, x: x,
) -> list[Tensor]:
    """Each node's results pass through `after`, and those that have names in this function then through `named`.

    An array is widened only while it is read, as suits weights.
    """
    function = original(function)
    if len(inputs) != len(function.input):
        raise Refused(f"it takes {len(function.input)} inputs, not {len(inputs)}")
    opsets = {
        "" if entry.domain in STANDARD_DOMAINS else entry.domain: entry.version for entry in function.opset_import
    }
    last_reader = {name: index for index, node in enumerate(function.node) for name in reads(node)}
    live = dict(zip(function.input, inputs, strict=True))
    from_sizes = {""}

    def read(name: str) -> Tensor:
        return value if isinstance(value := live[name], Tensor) else Tensor.exact(value)

    for index, node in enumerate(function.node):
        try:
            with np.errstate(all="ignore"):
                given = [read(name) if name else None for name in [*node.input, *captures(node)]]
                results = _evaluate_node(node, given, opsets, after)
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise Refused(f"{node.op_type} (node {label(node)!r}): {error}") from error
        if node.op_type in ("Shape", "Size") or from_sizes.issuperset(node.input):
            from_sizes.update(node.output)
            results = [as_a_size(each) for each in results]
        live.update((name, named(node, name, x)) for name, x in zip(node.output, results, strict=False))
        live = {
            name: value for name, value in live.items() if last_reader.get(name, 0) > index or name in function.output
        }
    if missing := [name for name in function.output if name not in live]:
        raise Refused(f"nothing writes its output {missing[0]!r}")
    return [read(name) for name in function.output]


def _evaluate_node(node: NodeProto, inputs: list[Tensor | None], opsets: dict[str, int], after: Step) -> list[Tensor]:
    if is_constant(node) and isinstance(stored := constant_value(node), TensorProto):
        return [Tensor.exact(onnx.numpy_helper.to_array(stored))]
    is_standard = node.domain in STANDARD_DOMAINS
    if is_standard and node.op_type == "Loop":
        return _evaluate_loop(node, inputs, opsets, after)
    if is_standard and node.op_type == "Scan" and opsets[""] >= _FIRST_PLAIN_SCAN:
        return _evaluate_scan(node, [each for each in inputs if each is not None], opsets, after)
    formula = _FORMULAS.get(op_of(node))
    attributes = {each.name: _attribute(each) for each in node.attribute if each.name not in _IRRELEVANT_ATTRIBUTES}
    if formula is None:
        return _evaluate_by_definition(node, inputs, opsets, after) or _evaluate_by_onnx(node, inputs, opsets, after)
    defaults = _defaults(node.op_type, opsets[""]) if is_standard and onnx.defs.has(node.op_type) else {}
    unasked = () if "attributes" in _parameters(formula) else attributes.keys() - _parameters(formula)
    if any(attributes[name] != defaults.get(name) for name in unasked):
        return _evaluate_by_onnx(node, inputs, opsets, after)
    # A formula asks for what it needs by naming it. An attribute that later became an input is one parameter.
    offered = defaults | attributes | {"opset": opsets.get(""), "outputs": len(node.output), "attributes": attributes}
    while inputs and inputs[-1] is None:
        inputs.pop()
    results = formula(*inputs, **{name: offered[name] for name in _parameters(formula) & offered.keys()})
    return list(map(after, [results] if isinstance(results, Tensor) else results))


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = attribute_value(attribute)
    return Tensor.exact(onnx.numpy_helper.to_array(value)) if isinstance(value, TensorProto) else value


@cache
def _parameters(formula: Formula) -> frozenset[str]:
    return frozenset(inspect.signature(formula).parameters)


@cache
def _defaults(op_type: str, opset: int) -> dict[str, Any]:
    if not onnx.defs.has(op_type, opset):
        raise ValueError(f"opset {opset} has no such operator")
    return {name: _attribute(each) for name, each in default_attributes(onnx.defs.get_schema(op_type, opset)).items()}


def _evaluate_by_definition(
    node: NodeProto, inputs: Sequence[Tensor | None], opsets: dict[str, int], after: Step
) -> list[Tensor]:
    """Through its import, or the function that ONNX defines it as. Nothing if that needs more than our formulas."""
    opset = opsets.get("", 0)
    types = [(each.dtype, each.rank) if each else (0, 0) for each in inputs]
    is_imported = find_import(node) is not None
    function = (imported_function if is_imported else standard_function)(node, opset, types)
    if function is None or not all(
        is_imported or inner.op_type in _FORMULAS or is_constant(inner) or has_standard_function(inner, opset)
        for inner in function.node
    ):
        return []
    given = {name: tensor for name, tensor in zip(function.input, inputs, strict=False) if tensor is not None}
    function.input[:] = given
    # Any tensor will do for an output that the node leaves out.
    function.output[:] = [name or function.input[0] for name in function.output[: len(node.output)]]
    return evaluate(function, list(given.values()), after)


def _body_function(node: NodeProto, opsets: dict[str, int]) -> FunctionProto:
    """The tensors that the body captures are its last inputs."""
    function = as_function(next(subgraphs(node)), (onnx.helper.make_opsetid(*each) for each in opsets.items()))
    function.input.extend(captures(node))
    return function


def _evaluate_loop(node: NodeProto, inputs: list[Tensor | None], opsets: dict[str, int], after: Step) -> list[Tensor]:
    """A Loop as imports write it: with a number of trips, and only state."""
    trips, going, *rest = [each for each in inputs if each is not None]
    state, captured = rest[: len(node.output)], rest[len(node.output) :]
    function = _body_function(node, opsets)
    for trip in range(trips.data.item()):
        _, *state = evaluate(function, [np.array(trip, np.int64), going, *state, *captured], after)
    return state


def _evaluate_scan(node: NodeProto, inputs: list[Tensor], opsets: dict[str, int], after: Step) -> list[Tensor]:
    """Values travel through the slicing and stacking with their slack, as pairs."""
    function, count = _body_function(node, opsets), len(node.input)
    results: list[Tensor] = []

    def paired(x: Tensor) -> Array:
        pairs = np.empty(x.shape, [("data", x.data.dtype), ("slack", np.float64)])
        pairs["data"], pairs["slack"] = x.data, x.slack_or_zeros()
        return pairs

    def unpaired(pairs: Array, like: Tensor) -> Tensor:
        return Tensor(pairs["data"], like.dtype, pairs["slack"] if pairs["slack"].any() else None)

    def step(_: GraphProto, arguments: list[Array]) -> list[Array]:
        results[:] = evaluate(function, [*map(unpaired, arguments, inputs), *inputs[count:]], after)
        return list(map(paired, results))

    try:
        return list(map(unpaired, run_control_flow(node, list(map(paired, inputs[:count])), step), results))
    except Error as error:
        if isinstance(error.__cause__, ValueError | LookupError):
            raise Refused(str(error)) from error
        raise


def _evaluate_by_onnx(
    node: NodeProto, inputs: Sequence[Tensor | None], opsets: dict[str, int], after: Step
) -> list[Tensor]:
    """Knowing nothing of the operator, this allows an error in proportion to the largest result."""
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    given = {name: tensor for name, tensor in zip(node.input, inputs, strict=True) if tensor is not None}
    floats = {name: tensor for name, tensor in given.items() if tensor.dtype in FLOAT_TYPES}
    try:
        evaluator = ReferenceEvaluator(node, opsets=opsets)
        feeds = {name: tensor.data for name, tensor in given.items()}
        results = evaluator.run(None, feeds)
        pushed = {name: tensor.data + tensor.slack for name, tensor in floats.items() if tensor.slack is not None}
        nudged_results = evaluator.run(None, feeds | pushed) if pushed else results
    except (NotImplementedError, RuntimeError, TypeError) as error:
        raise Error(f"The reference cannot evaluate {node.op_type}: {str(error).splitlines()[0]}") from error

    tensors = []
    for result, nudged in zip(results, nudged_results, strict=True):
        tensor = Tensor.exact(np.asarray(result))
        if tensor.is_float:
            dtype = next(iter(floats.values())).dtype if floats else tensor.dtype
            largest = float(np.max(np.abs(tensor.data), where=np.isfinite(tensor.data), initial=0))
            tensor = Tensor(tensor.data, dtype, deviation(np.asarray(nudged), tensor.data))
            tensor = rounded(tensor, 0, absolute=LIBRARY * largest)
        tensors.append(after(tensor))
    return tensors
