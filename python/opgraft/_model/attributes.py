"""A node's attributes as Python values, with text as `str`."""

from typing import Any

import onnx
from onnx import AttributeProto, NodeProto

PLAIN_KINDS = frozenset(
    {AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING, AttributeProto.INTS, AttributeProto.FLOATS}
)
"""Those that a declared kernel or an SDK operator can be given."""


def attribute_value(attribute: AttributeProto) -> Any:
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode(errors="replace")
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in attribute.strings]
    return onnx.helper.get_attribute_value(attribute)


def given_attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: attribute_value(attribute) for attribute in node.attribute}


def default_attributes(schema: onnx.defs.OpSchema) -> dict[str, AttributeProto]:
    return {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
