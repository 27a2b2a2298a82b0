"""ONNX Runtime 1.32's CUDA provider, as the choice of nodes sees it. Speeds were measured on an H100."""

from collections.abc import Callable, Sequence
from typing import Any

from onnx import TensorProto

from ..._core import HostCosts, HostFusions, HostProfile, NodePattern
from ..questions import Question
from .support import cuda_gaps, is_unknown

# benchmarks/models/host_profile.py checks these against the kernels that it launches.
FUSIONS: dict[str, Any] = {
    "into_weights": ["Add", "BatchNormalization", "Mul"],
    "activations": ["Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh"],
    "product_scales": ["Div", "Mul"],
    "padding": True,
    "transposes": True,
    "biases": True,
    "bert_attention": True,
    "quantised": True,
    "separate_biases": ["Conv", "ConvTranspose", "Gemm"],
}
_COSTS = HostCosts(
    node_microseconds=3,
    launch_microseconds=2,
    bytes_per_microsecond=3e6,
    slowdowns={
        **dict.fromkeys(["Add", "Cast", "Div", "Mul", "Neg", "Relu", "Sub"], 1),
        # Its own fused kernels, which a graft of one of them alone would only match.
        **dict.fromkeys(
            ["Bias*", "EmbedLayerNormalization", "FastGelu", "GroupNorm", "QuickGelu", "Simplified*", "Skip*"], 0.9
        ),
        "Transpose": 1.5,
        "*": 2,
        "Arg*": 4,
        "Reduce*": 4,
        "GridSample": 6,
        "CumSum": 100,
    },
)
# The one form that its kernel takes. Before sm_80 we have only the plain plan.
_SPARSE_ATTENTION = NodePattern(
    "com.microsoft::SparseAttention", dtypes=[TensorProto.FLOAT16], having={"sparse_block_size": [64]}, head_size=128
)
_PACKED_PRODUCT = NodePattern("com.microsoft::MatMulNBits")
_FIRST_WITH_MMA = 80
# It works out the padding as if there were no dilations.
_DILATED_POOLS = [
    NodePattern(
        op_type, having={"auto_pad": ["SAME_UPPER", "SAME_LOWER"]}, lacking={"dilations": [0, [1], [1, 1], [1, 1, 1]]}
    )
    for op_type in ("AveragePool", "LpPool", "MaxPool")
]


def profile(architectures: Sequence[int], questions: Callable[[], Sequence[Question]]) -> HostProfile:
    is_old = max(architectures, default=_FIRST_WITH_MMA) < _FIRST_WITH_MMA
    return HostProfile(
        refused=[at for each in questions() if is_unknown(each) for at in each.positions],
        on_cpu=cuda_gaps(),
        faster=[_SPARSE_ATTENTION, _PACKED_PRODUCT] * is_old,
        different=_DILATED_POOLS,
        fusions=HostFusions(**FUSIONS),
        costs=_COSTS,
    )
