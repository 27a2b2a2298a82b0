"""The function of a SelectiveScan graft: a Scan in float32, which any host runs."""

from onnx import FunctionProto

from ..._core import Graft
from ..._model.attributes import given_attributes
from ..._model.graphs import standard_opset
from ..._model.writer import FLOAT, Term, Writer, require_opset
from ..expansion import expand_to


def expand(function: FunctionProto, graft: Graft, prefix: str) -> None:
    (node,) = function.node
    require_opset(opset := standard_opset(function), "A SelectiveScan graft")
    write, given = Writer(opset, prefix + "t"), [*node.input, *[""] * (9 - len(node.input))]
    dtypes = dict(zip(function.input, graft.program.input_dtypes, strict=True))
    u, delta, a, b, c, d, z, bias, initial = (Term(write, x, dtypes.get(x, 0)).to(FLOAT) if x else None for x in given)
    assert u and delta and a and b and c
    delta = delta + bias.unsqueeze(1) if bias else delta
    delta = delta("Softplus") if given_attributes(node).get("delta_softplus") else delta
    shapes = graft.program.input_shapes([1] * len(graft.program.size_names))
    if len(shapes[list(function.input).index(given[3])]) == 3:
        b, c = b.unsqueeze(1), c.unsqueeze(1)
    groups = u.count_to(u.size(1)) * b.size(1) / u.size(1)

    def body(state: Term, step: Term, drive: Term, into: Term, out_of: Term) -> list[Term]:
        state = (step.unsqueeze(2) * a)("Exp") * state + drive.unsqueeze(2) * into.take(groups, 1)
        return [state, (state * out_of.take(groups, 1)).reduce("Sum", 2, keeps=False)]

    # ONNX Runtime's Scan needs a step, and one more with a delta of 0 leaves the state as it is.
    sequences = zip((delta, delta * u, b, c), (3, 3, 4, 4), strict=True)
    last, y = (initial or u.like(0).expand(u.size(0), a.shape())).several(
        [FLOAT, FLOAT],
        "Scan",
        *(each.pad(*[0] * (2 * rank - 1), 1) for each, rank in sequences),
        body=write.subgraph([(FLOAT, -1)] * 5, body),
        num_scan_inputs=4,
        scan_input_axes=[2, 2, 3, 3],
        scan_output_axes=[2],
    )
    y = y.slice(2, 0, -1)
    y = y + u * d.unsqueeze(1) if d else y
    y = y * (z * z("Sigmoid")) if z else y
    expand_to(function, write.ending_in([y.to(graft.program.input_dtypes[0]), last], node.output))
