"""Makes a model's random nodes draw the same tensors in every session, so that two runs can be compared."""

import zlib

import onnx
from onnx import ModelProto, NodeProto

from .files import Model
from .graphs import all_nodes, op_of

_SEEDS = 1 << 24  # the attribute is a float32
_RANDOM = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)


def random_nodes(model: ModelProto) -> list[NodeProto]:
    return [node for node in all_nodes(model) if op_of(node) in _RANDOM]


def replayable(model: Model) -> Model:
    """The model, or a copy in which each random node that had no seed has one made from the name of its output."""
    if not random_nodes(model.proto):
        return model
    model = model.copy()
    for node in random_nodes(model.proto):
        if all(attribute.name != "seed" for attribute in node.attribute):
            seed = zlib.crc32(" ".join(node.output).encode()) % _SEEDS
            node.attribute.append(onnx.helper.make_attribute("seed", float(seed)))
    return model
