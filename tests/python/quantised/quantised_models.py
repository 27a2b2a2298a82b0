"""Quantised models, most of them from ONNX Runtime's own quantisers, and the checks that their tests share."""

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import opgraft
from tests.python.dense.dense_models import ran
from tests.support.real_models import download
from tests.support.small_models import normal, parse

MLP = """(float[b, n, 48] x) => (float[b, n, 16] y) {
    p = MatMul(x, w1)  q = Add(p, b1)  r = Relu(q)  y = MatMul(r, w2) }"""
CNN = """(float[b, 3, h, w] x) => (float[b, 16, ?, ?] y) {
    p = Conv<pads=[1, 1, 1, 1], strides=[2, 1]>(x, w1, b1)  q = Relu(p)  y = Conv<pads=[1, 0, 0, 1]>(q, w2) }"""


def mlp():
    return parse(MLP, 17, w1=normal(48, 80) / 7, b1=normal(80), w2=normal(80, 16) / 9)


def cnn():
    return parse(CNN, 17, w1=normal(16, 3, 3, 3) / 5, b1=normal(16), w2=normal(16, 16, 2, 2) / 8)


def dynamic(model, folder, **options):
    quantization.quantize_dynamic(model, folder / "dynamic.onnx", **options)
    return onnx.load(folder / "dynamic.onnx")


def static(model, folder, example, **options):
    class Examples(quantization.CalibrationDataReader):
        remaining = iter([example])

        def get_next(self):
            return next(self.remaining, None)

    onnx.save(model, folder / "float.onnx")
    options = {"quant_format": quantization.QuantFormat.QOperator, **options}
    quantization.quantize_static(folder / "float.onnx", folder / "static.onnx", Examples(), **options)
    return onnx.load(folder / "static.onnx")


def packed(dtype, depth, columns, **options):
    """One product and its bias, with MatMulNBits."""
    text = f"(T[n, {depth}] x) => (T[n, {columns}] y) {{ [product] p = MatMul(x, w)  y = Add(p, b) }}"
    weights = {"w": (normal(depth, columns) / depth**0.5).astype(dtype), "b": normal(columns).astype(dtype)}
    name = "float16" if dtype is np.float16 else "float"
    quantiser = MatMulNBitsQuantizer(parse(text.replace("T[", f"{name}["), 21, 10, **weights), **options)
    quantiser.process()
    return quantiser.model.model


def packed_layers(count):
    layers = "".join(f"[p{at}] x{at + 1} = MatMul(x{at}, w{at})  " for at in range(count))
    weights = {f"w{at}": (normal(64, 64, seed=at) / 8).astype(np.float16) for at in range(count)}
    text = f"(float16[n, 64] x0) => (float16[n, 64] x{count}) {{ {layers} }}"
    quantiser = MatMulNBitsQuantizer(parse(text, 21, 10, **weights), block_size=32)
    quantiser.process()
    return quantiser.model.model


def packed_llama(dtype):
    """Two layers with random weights, through PyTorch's exporter and the quantiser."""
    import torch
    import transformers

    from benchmarks.models.exports import export
    from benchmarks.models.networks import _LastHiddenState

    torch.manual_seed(0)
    sizes = {"vocab_size": 64, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=4, num_key_value_heads=2, use_cache=False)
    module = _LastHiddenState(transformers.LlamaModel(config)).to(getattr(torch, dtype)).eval()
    example = {name: torch.ones(2, 8, dtype=torch.int64) for name in ("x", "attention_mask")}
    quantiser = MatMulNBitsQuantizer(export(module, example, 20, free_length=True), block_size=32)
    quantiser.process()
    del quantiser.model.model.graph.value_info[:]
    return quantiser.model.model


def minilm():
    return download("OPGRAFT_TEST_MINILM_INT8", "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")


def bytes_of(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def built(model, device, plan=None, **choice):
    """The emulator takes the tensor cores' kernels only where that plan is forced."""
    return opgraft.build(model, arch=[] if device == "emulator" else None, plan=plan, **choice)


def check_integer_product(device, plan, types, depth, columns, sizes):
    """With a zero point for each row and each column, against NumPy. Returns the labels of the steps that ran."""
    left, right = (np.dtype(each).name for each in types)
    model = parse(
        f"""({left}[b, m, {depth}] x, {right}[b, {depth}, {columns}] w, {left}[b, m, 1] xz, {right}[b, 1, {columns}] wz)
        => (int32[b, m, {columns}] y) {{ y = MatMulInteger(x, w, xz, wz) }}"""
    )
    grafted, steps = built(model, device, plan), set()
    for batch, rows in sizes:
        shapes = {"x": (rows, depth), "w": (depth, columns), "xz": (rows, 1), "wz": (1, columns)}
        feeds = {name: bytes_of(types[name[0] == "w"], batch, *shape) for name, shape in shapes.items()}
        feeds["wz"][..., :32] = 0  # such a warp skips the sums of its rows
        x, w, xz, wz = (each.astype(np.float64) for each in feeds.values())
        outputs, record = ran(grafted, device, feeds)
        np.testing.assert_array_equal(outputs["y"], ((x - xz) @ (w - wz)).astype(np.int32), strict=True)
        steps.update(record.steps)
    return steps
