"""Plans a model's grafts so that each can be a TensorRT plugin layer."""

from collections.abc import Callable, Sequence

from onnx import NodeProto, TensorProto

from .. import _core
from .._files import Model
from .._grafts import is_graft
from .._graphs import STANDARD_DOMAINS, label
from .casts import split_at_boundaries
from .limits import CARRIERS, PLUGIN_TYPES, planned_ports, require_ports, require_statable

__all__ = ["plan_for_tensorrt", "require_statable"]

Plan = Callable[[Sequence[NodeProto], Sequence[int]], _core.Grafting]

# Of the operators that we generate, those for which TensorRT's ONNX parser has no importer.
MISSING_OPERATORS = frozenset({"BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Expm1", "Log1p"})

_NOTHING_MISSING = (
    "TensorRT has every operator here that opgraft can generate, and a plugin would break up its own fusions. "
    "To graft nodes all the same, name them with -n or -t, and compare with `opgraft bench --host tensorrt`."
)
# New Casts can change which nodes are fused, and so bring another bool or uint8 tensor to a boundary.
_ROUNDS_OF_CASTS = 3


def plan_for_tensorrt(
    model: Model, operators: Sequence[NodeProto], chosen: Sequence[int] | None, plan: Plan
) -> tuple[list[NodeProto], _core.Grafting, list[str]]:
    """Adds Casts to the model where needed. Returns the operators as they now are, the grafts, and more notes."""
    notes = []
    if chosen is None:
        chosen = _choose(model, operators, plan)
        notes += [] if chosen or any(map(is_graft, operators)) else [_NOTHING_MISSING]
    grafting = plan(operators, chosen)
    for graft in grafting.grafts:
        as_carried = [port.carried() for port in planned_ports(graft)]
        require_ports([label(operators[index]) for index in graft.members], as_carried)

    for _ in range(_ROUNDS_OF_CASTS):
        if not any(port.dtype in CARRIERS for graft in grafting.grafts for port in planned_ports(graft)):
            break
        operators, chosen = split_at_boundaries(model, operators, chosen, grafting.grafts)
        grafting = plan(operators, chosen)
    return list(operators), grafting, notes


def _choose(model: Model, operators: Sequence[NodeProto], plan: Plan) -> list[int]:
    """The nodes that TensorRT refuses, and the neighbours with which they share a type that it lacks."""
    generated = set(_core.supported_operators())
    candidates = {
        index: node
        for index, node in enumerate(operators)
        if node.domain in STANDARD_DOMAINS and node.op_type in generated
    }
    chosen = {index for index, node in candidates.items() if _is_refused(node)}
    inner = {name for node in operators for name in node.output} - {value.name for value in model.proto.graph.output}
    while chosen:
        # TensorRT has bool anywhere in a network, but uint8 only at its ends.
        foreign = {
            port.tensor
            for graft in plan(operators, sorted(chosen)).grafts
            for port in planned_ports(graft)
            if port.tensor in inner and port.dtype not in {*PLUGIN_TYPES, TensorProto.BOOL}
        }
        neighbours = {index for index, node in candidates.items() if foreign & {*node.input, *node.output}}
        if neighbours <= chosen:
            break
        chosen |= neighbours
    return sorted(chosen)


def _is_refused(node: NodeProto) -> bool:
    has_statistics = node.op_type == "LayerNormalization" and any(node.output[1:])
    return has_statistics or node.op_type in MISSING_OPERATORS
