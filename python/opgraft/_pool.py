"""The domain and the op types that grafts have."""

from onnx import NodeProto

DOMAIN = "dev.opgraft"
OP_TYPE_PREFIX = "Graft"


def is_graft(node: NodeProto) -> bool:
    return bool(node.domain == DOMAIN and node.op_type.startswith(OP_TYPE_PREFIX))
