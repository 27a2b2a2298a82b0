"""Checks the fusions of ONNX Runtime's host profile against the kernels that its CUDA provider launches.

Each claim is a pair of models, with and without some nodes, and the kernels that those are said to add: none where the
host folds them away, and one where a graft of them alone would save nothing. Its fusions of attention and of quantised
nodes are not checked. Run it on a GPU: python -m benchmarks.models.host_profile
"""

from collections.abc import Iterator

import numpy as np
import onnx
import onnxruntime
from torch.profiler import ProfilerActivity, profile

from opgraft._hosts.onnxruntime.profile import FUSIONS

_WEIGHTS = {"w": (64, 64, 3, 3), "matrix": (64, 64), "vector": (64,), "channels": (64, 1, 1), "number": ()}
_IMAGE, _MATRIX = (8, 64, 32, 32), (64, 64)
_PADS = "<pads = [1, 1, 1, 1]>"


def claims() -> Iterator[tuple[str, int, tuple[int, ...], str, str]]:
    """What is claimed, the kernels that it adds, the input's shape, and the nodes without and with it."""
    convolution, product = f"Conv{_PADS}(x, w, vector)", "y = MatMul(x, matrix)"
    alone = f"y = {convolution}"
    for op_type in FUSIONS["into_weights"]:
        weights = "vector, vector, vector, vector" if op_type == "BatchNormalization" else "channels"
        yield f"{op_type} folds into a Conv", 0, _IMAGE, alone, f"c = {convolution}  y = {op_type}(c, {weights})"
    for op_type in FUSIONS["activations"]:
        yield f"{op_type} after a Conv is one kernel", 1, _IMAGE, alone, f"c = {convolution}  y = {op_type}(c)"
    for op_type in FUSIONS["product_scales"]:
        yield f"{op_type} folds into a MatMul", 0, _MATRIX, product, f"p = MatMul(x, matrix)  y = {op_type}(p, number)"
    if FUSIONS["padding"]:
        pads = "pads = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>()"
        yield "Pad folds into a Conv", 0, _IMAGE, alone, f"{pads}  p = Pad(x, pads)  y = Conv(p, w, vector)"
    if FUSIONS["transposes"]:
        yield "Transpose folds into a MatMul", 0, _MATRIX, product, "t = Transpose(x)  y = MatMul(t, matrix)"
    if FUSIONS["biases"]:
        yield "A Gemm's bias is one kernel", 1, _MATRIX, product, "p = MatMul(x, matrix)  y = Add(p, vector)"
    for op_type in FUSIONS["separate_biases"]:
        shape, node, weight = (_MATRIX, op_type, "matrix") if op_type == "Gemm" else (_IMAGE, op_type + _PADS, "w")
        unbiased, biased = f"y = {node}(x, {weight})", f"y = {node}(x, {weight}, vector)"
        yield f"The third input of a {op_type} is one kernel", 1, shape, unbiased, biased


def model_of(shape: tuple[int, ...], nodes: str, dtype: str) -> onnx.ModelProto:
    tensor = f"{'float' if dtype == 'float32' else dtype}{list(shape)}"
    head = '<ir_version: 10, opset_import: ["" : 20]> claim'
    model = onnx.parser.parse_model(f"{head} ({tensor} x) => ({tensor} y) {{ {nodes} }}")
    random = np.random.default_rng(0)
    for name in _WEIGHTS.keys() & {name for node in model.graph.node for name in node.input}:
        weight = np.asarray(random.uniform(0.5, 2, _WEIGHTS[name]), dtype)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def launched(shape: tuple[int, ...], nodes: str, dtype: str) -> list[str]:
    model = model_of(shape, nodes, dtype).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider"])
    feeds = {"x": np.ones(shape, dtype)}
    session.run(None, feeds)  # cuDNN tries its algorithms in the first run
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        session.run(None, feeds)
    events = (each for each in profiler.events() or [] if each.device_type.name == "CUDA")
    if not (names := [each.name for each in events if not each.name.startswith(("Memcpy", "Memset"))]):
        raise SystemExit("No kernel was seen: ONNX Runtime did not use the GPU, or CUPTI is missing.")
    return names


def main() -> int:
    wrong = 0
    for dtype in ("float16", "float32"):
        for claim, added, shape, *forms in claims():
            without, with_them = (launched(shape, nodes, dtype) for nodes in forms)
            wrong += (is_wrong := len(with_them) - len(without) != added)
            further = "".join(f"\n    {name[:100]}" for name in with_them if is_wrong and name not in without)
            print(f"{'WRONG' if is_wrong else 'holds'} in {dtype}: {claim}{further}")
    return 1 if wrong else 0


if __name__ == "__main__":
    raise SystemExit(main())
