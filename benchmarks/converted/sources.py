"""Makes each model with the tool that its users would take, from random weights."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .group import COLUMNS, DEPTH

CONDITION = "use_cache_branch"


def export_encoder(module: nn.Module, example: Mapping[str, Tensor], path: Path) -> None:
    """As optimum does, since that is the form in which ONNX Runtime's optimiser finds attention."""
    inner: Any = module.model
    inner.set_attn_implementation("eager")
    torch.onnx.export(
        module,
        tuple(each[:2, -8:] for each in example.values()),
        path,
        dynamo=False,
        opset_version=17,
        input_names=list(example),
        output_names=["y"],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in (*example, "y")},
    )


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


def merged(decoder: onnx.ModelProto) -> onnx.ModelProto:
    """In optimum's form: the branches of an If, which share the main graph's weights."""
    model = onnx.ModelProto()
    model.CopyFrom(decoder)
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
    weights = torch.randn(DEPTH, COLUMNS, generator=torch.Generator().manual_seed(0)) / DEPTH**0.5
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights.half().numpy(), "w"))
    tool = import_module("onnxruntime.quantization.matmul_nbits_quantizer")
    quantiser = tool.MatMulNBitsQuantizer(model, block_size=block, is_symmetric=True)
    quantiser.process()
    result: onnx.ModelProto = quantiser.model.model
    return result


def codes_and_scales(product: onnx.ModelProto) -> list[NDArray[np.generic]]:
    stored = {each.name: each for each in product.graph.initializer}
    return [onnx.numpy_helper.to_array(stored[name]) for name in product.graph.node[0].input[1:]]
