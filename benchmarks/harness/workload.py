"""A plain ONNX model with symbolic sizes, and the sizes to time it at."""

from dataclasses import dataclass, field
from typing import Any

import onnx
import onnx.parser
from numpy.typing import NDArray
from onnx import numpy_helper


@dataclass(frozen=True)
class Workload:
    graph: str
    """In ONNX's text syntax. Workloads with the same graph share one build."""
    sizes: dict[str, int]
    weights: dict[str, NDArray[Any]] = field(default_factory=dict)

    def model(self) -> onnx.ModelProto:
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {self.graph}')
        domains = sorted({node.domain for node in model.graph.node if node.domain})
        model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in domains)
        model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in self.weights.items())
        return model

    def shape(self, value: onnx.ValueInfoProto) -> list[int]:
        return [self.sizes[d.dim_param] if d.dim_param else d.dim_value for d in value.type.tensor_type.shape.dim]
