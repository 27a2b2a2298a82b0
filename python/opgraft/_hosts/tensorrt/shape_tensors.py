"""The tensors from whose values TensorRT works out shapes. It wants them from layers of its own, not from a plugin."""

from collections.abc import Collection, Iterator, Sequence

from onnx import FunctionProto, NodeProto

from ..._model.graphs import STANDARD_DOMAINS, with_inner
from ..._model.pool import is_graft

# The inputs that the parser reads as shapes.
_SHAPE_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "Range"), slice(0, None)),
    **dict.fromkeys(("Expand", "Reshape", "Resize", "Slice", "Split", "Tile", "TopK", "Upsample"), slice(1, None)),
    **dict.fromkeys(("OneHot", "Pad", "Squeeze", "Unsqueeze"), slice(1, 2)),
    "Loop": slice(0, 1),
}
# When one of these writes a shape tensor, its inputs are shape tensors too.
_PASSING_ON = frozenset(
    """Abs Add And Cast Ceil Clip Concat Div Equal Expand Flatten Floor Gather Greater GreaterOrEqual Identity Less
    LessOrEqual Max Min Mod Mul Neg Not Or Pow ReduceMax ReduceMin ReduceProd ReduceSum Relu Reshape Round Sign Slice
    Split Sqrt Squeeze Sub Sum Tile Transpose Unsqueeze Where Xor""".split()  # noqa: SIM905
)


def shape_tensors(
    nodes: Sequence[NodeProto], functions: Sequence[FunctionProto], grafted: Collection[int] = ()
) -> dict[str, NodeProto]:
    """Each with a node whose shape depends on it. The nodes at the positions `grafted` work out their own shapes."""
    nodes = with_inner(nodes)
    readers = (node for index, node in enumerate(nodes) if index not in grafted)
    waiting = [(name, node) for node in readers for name in _read_as_shapes(node, functions)]
    sources = {name: node.input for node in nodes if computes_shapes(node) for name in node.output}
    found: dict[str, NodeProto] = {}
    while waiting:
        name, reader = waiting.pop()
        if name and name not in found:
            found[name] = reader
            waiting += [(source, reader) for source in sources.get(name, ())]
    return found


def computes_shapes(node: NodeProto) -> bool:
    """Whether TensorRT's own layer for it can write a shape tensor."""
    return node.domain in STANDARD_DOMAINS and node.op_type in _PASSING_ON


def _read_as_shapes(node: NodeProto, functions: Sequence[FunctionProto]) -> Iterator[str]:
    if node.domain in STANDARD_DOMAINS:
        yield from node.input[_SHAPE_INPUTS.get(node.op_type, slice(0))]
    elif not is_graft(node):
        for function in (each for each in functions if (each.domain, each.name) == (node.domain, node.op_type)):
            inner = shape_tensors(function.node, [each for each in functions if each != function])
            yield from (name for name, own in zip(node.input, function.input, strict=False) if own in inner)
