from argparse import ArgumentParser

from ..harness.group import Group, add_cases
from ..harness.record import ONNXRUNTIME, OURS
from ..harness.tables import SPEEDUP, Table, figure, time

TORCH = "torch"
TITLES = {
    "integer_product": "Dynamic quantisation and MatMulInteger, [16384, 384] x [384, 1536]",
    "deform_conv": "Modulated DeformConv, [8, 256, 50, 84], 3 x 3 to 256",
    "plain_conv": "Conv of the same sizes",
    "stft": "STFT, float32 [32, 480000], window 400, step 160",
    **{f"dft_{length}": f"DFT, complex float32 [64, {length}]" for length in (10007, 100003, 131072)},
    "cumprod": "CumProd, float32 [4096, 16384]",
    "causal_conv": "CausalConvWithState and SiLU, [8, 4096, 2048], 4 taps",
    **{f"linear_attention_{n}": f"LinearAttention, gated delta, [4, {n}], 32 heads of 128" for n in (1, 2048)},
    "selective_scan": "Selective scan, float32 [8, 2048, 4096], 16 states",
}


def _add_options(parser: ArgumentParser) -> None:
    add_cases(parser, "workloads", TITLES)


GROUP = Group(
    __package__,
    "Quantised products, transforms and scans",
    "Times these grafts inside ONNX Runtime against its own operators and PyTorch, and checks every result.",
    {
        "times": Table(
            "Workload",
            TITLES,
            [
                time("opgraft", OURS),
                time("ONNX Runtime", ONNXRUNTIME),
                time("PyTorch", TORCH),
                SPEEDUP,
                figure("GB/s of inputs and outputs", "gigabytes_per_second", ",.0f"),
            ],
        )
    },
    add_options=_add_options,
)
