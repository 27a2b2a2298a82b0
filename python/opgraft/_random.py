"""Makes a model's random nodes draw the same tensors in every session, so that two runs can be compared."""

import onnx
from onnx import ModelProto, NodeProto

from ._files import Model
from ._graphs import STANDARD_DOMAINS, inner_nodes

_RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def random_nodes(model: ModelProto) -> list[NodeProto]:
    nodes = [*model.graph.node, *inner_nodes(model)]
    return [node for node in nodes if node.op_type in _RANDOM and node.domain in STANDARD_DOMAINS]


def replayable(model: Model) -> Model:
    """The model, or a copy in which each random node that had no seed has one of its own."""
    if not random_nodes(model.proto):
        return model
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    for number, node in enumerate(random_nodes(proto), start=1):
        if all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", float(number)))
    return Model(proto, model.folder)
