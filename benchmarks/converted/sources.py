"""Makes each model with the tool that its users would take, from random weights. It runs in processes of its own."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

import opgraft

from ..harness.record import ONNXRUNTIME, OURS
from .group import COLUMNS, DEPTH

CONDITION = "use_cache_branch"


def stock_and_grafted(source: Callable[[], onnx.ModelProto], stem: Path, **options: Any) -> dict[str, Path]:
    """By contender."""
    paths = {who: stem.with_name(f"{stem.name}_{who}.onnx") for who in (OURS, ONNXRUNTIME)}
    onnx.save(source(), paths[ONNXRUNTIME])
    opgraft.build(paths[ONNXRUNTIME], paths[OURS], **options)
    return paths


def optimised(path: Path) -> onnx.ModelProto:
    tool = import_module("onnxruntime.transformers.optimizer")
    optimiser = tool.optimize_model(str(path), "bert", num_heads=12, hidden_size=384, opt_level=0)
    if not optimiser.get_fused_operator_statistics()["Attention"]:
        raise RuntimeError("ONNX Runtime's optimiser has fused no attention, so it would be no fair peer")
    optimiser.convert_float_to_float16(keep_io_types=True)
    model: onnx.ModelProto = optimiser.model
    return model


def in_int8(path: Path) -> onnx.ModelProto:
    """With 7 bits to a weight, since the CPU provider's sums saturate on some processors with 8."""
    output = path.with_stem("int8")
    import_module("onnxruntime.quantization").quantize_dynamic(path, output, per_channel=True, reduce_range=True)
    return onnx.load(output)


def merged(decoder: Path) -> onnx.ModelProto:
    """In optimum's form: the branches of an If, which share the main graph's weights."""
    model = onnx.load(decoder)
    graph = model.graph
    branch = onnx.helper.make_graph(graph.node, "branch", [], graph.output)
    del graph.node[:]
    graph.input.append(onnx.helper.make_tensor_value_info(CONDITION, onnx.TensorProto.BOOL, [1]))
    outputs = [each.name for each in graph.output]
    graph.node.append(onnx.helper.make_node("If", [CONDITION], outputs, then_branch=branch, else_branch=branch))
    return model


def packed_product(block: int) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float16[n, {DEPTH}] x) => (float16[n, {COLUMNS}] y) {{ [product] y = MatMul(x, w) }}""")
    weights = np.random.default_rng(0).standard_normal((DEPTH, COLUMNS), np.float32) / DEPTH**0.5
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float16), "w"))
    tool = import_module("onnxruntime.quantization.matmul_nbits_quantizer")
    quantiser = tool.MatMulNBitsQuantizer(model, block_size=block, is_symmetric=True)
    quantiser.process()
    result: onnx.ModelProto = quantiser.model.model
    return result


def codes_and_scales(product: onnx.ModelProto) -> list[NDArray[np.generic]]:
    stored = {each.name: each for each in product.graph.initializer}
    return [onnx.numpy_helper.to_array(stored[name]) for name in product.graph.node[0].input[1:]]
