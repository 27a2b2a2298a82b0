"""The kernels of examples/triton_kernels, each in a model of one node, at several lengths."""

from ..generated.cases import Case
from ..harness.workload import Workload

_ROWS = 4096
_LENGTHS = (1, 17, 1001, 4096)


def _cases(name: str, title: str, formula: str, graph: str, lengths: tuple[int, ...] = _LENGTHS) -> dict[str, Case]:
    return {
        f"{name}_{length}": Case(f"{title}, length {length:,}", formula, Workload(graph, {"R": _ROWS, "N": length}))
        for length in lengths
    }


KERNELS = {
    "add": _cases(
        "add",
        "Add",
        "add",
        "(float[N] a, float[N] b) => (float[N] y) { y = com.example.Add(a, b) }",
        (*_LENGTHS, 1 << 24),
    ),
    "softmax": _cases(
        "softmax", "Softmax", "softmax", "(float[R,N] x) => (float[R,N] y) { y = com.example.Softmax(x) }"
    ),
    "layer_norm": _cases(
        "layer_norm",
        "Layer norm",
        "layer_norm",
        "(float[R,N] x, float[N] w, float[N] b) => (float[R,N] y) { y = com.example.LayerNorm(x, w, b) }",
    ),
    "residual_rms_norm": _cases(
        "residual_rms_norm",
        "Residual RMS norm, autotuned",
        "add_rms_norm",
        """(float[R,N] x, float[R,N] r, float[N] w) => (float[R,N] s, float[R,N] y) {
            y, s = com.example.ResidualRmsNorm(x, r, w)
        }""",
    ),
}
"""The cases of each kernel, by the name of its declaration."""
