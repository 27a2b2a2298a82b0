"""How a graft is written in a model, and finding the grafts that a model has."""

import json
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from typing import Any

import onnx
from onnx import FunctionProto, NodeProto, TensorProto

from ._core import Error, Program
from ._files import Model
from ._graphs import all_nodes, label
from ._pool import DOMAIN, is_graft

ATTRIBUTES = ("program", "plugin_namespace", "plugin_version")


@dataclass(frozen=True)
class Declared:
    """The node that a declared kernel was grafted on."""

    op: str
    attributes: dict[str, Any]
    absent: list[int]
    """The positions of the optional inputs that it did not have."""
    digest: str
    """Of the declaration's source and launches."""


@dataclass(frozen=True)
class End:
    """A node next to a graft."""

    side: str
    """Either "before" or "after"."""
    node: str
    op_type: str
    reason: str
    """Why it is no part of the graft."""


@dataclass(frozen=True, eq=False)
class Graft:
    node: NodeProto
    payload: bytes
    program: Program
    function: FunctionProto | None

    @property
    def name(self) -> str:
        return label(self.node)

    @cached_property
    def description(self) -> dict[str, Any]:
        description: dict[str, Any] = json.loads(self.program.describe())
        return description

    @property
    def replaces(self) -> list[str]:
        """The names of the nodes that it stands for, unless another tool has rewritten the node's doc string."""
        try:
            return [str(name) for name in json.loads(self.node.doc_string)["replaces"]]
        except (ValueError, KeyError, TypeError):
            return []

    @property
    def ends(self) -> list[End]:
        try:
            return [End(*map(str, end)) for end in json.loads(self.node.doc_string)["ends"]]
        except (ValueError, KeyError, TypeError):
            return []

    @cached_property
    def declared(self) -> Declared | None:
        """None for a generated graft."""
        try:
            found = json.loads(self.node.doc_string)["declared"]
            absent = [int(each) for each in found["absent"]]
            return Declared(str(found["op"]), dict(found["attributes"]), absent, str(found.get("digest", "")))
        except (ValueError, KeyError, TypeError):
            return None

    @property
    def emulable(self) -> bool:
        return all(module["language"] == "cuda" for module in self.description["modules"])


def make_graft_node(
    name: str,
    op_type: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    payload: bytes,
    replaces: Sequence[str],
    declared: Declared | None = None,
    ends: Sequence[End] = (),
) -> NodeProto:
    origin: dict[str, object] = {"replaces": list(replaces)}
    origin |= {"declared": asdict(declared)} if declared else {"ends": list(map(astuple, ends))}
    return onnx.helper.make_node(
        op_type,
        inputs,
        outputs,
        name=name,
        domain=DOMAIN,
        doc_string=json.dumps(origin, ensure_ascii=False),
        # INT8, because TensorRT's parser widens a UINT8 tensor to 32 bits.
        program=TensorProto(data_type=TensorProto.INT8, dims=[len(payload)], raw_data=payload),
        plugin_namespace=DOMAIN,
        plugin_version="1",
    )


def read_graft(model: Model, node: NodeProto) -> Graft:
    tensor = next((attribute.t for attribute in node.attribute if attribute.name == "program"), None)
    try:
        if tensor is None or tensor.data_type != TensorProto.INT8:
            raise Error("it has no INT8 tensor attribute named 'program'")
        payload = model.array(tensor).tobytes()
        program = Program(payload)
        if (len(node.input), len(node.output)) != (len(program.input_dtypes), len(program.output_dtypes)):
            raise Error("the node and its Program differ in their numbers of inputs or outputs")
    except Error as error:
        cause = str(error).rstrip(".").removesuffix(". Build the model again")
        raise Error(
            f"Graft {label(node)!r} cannot be read: {cause}. Build it again from the original model."
        ) from error
    functions = (each for each in model.proto.functions if (each.domain, each.name) == (DOMAIN, node.op_type))
    return Graft(node, payload, program, next(functions, None))


def find_grafts(model: Model) -> list[Graft]:
    """All grafts, including those that another tool has moved into a subgraph or a function."""
    return [read_graft(model, node) for node in all_nodes(model.proto) if is_graft(node)]


def require_grafts(model: Model) -> list[Graft]:
    grafts = find_grafts(model)
    if not grafts:
        raise Error(f"{model.title} has no grafts. Make some with `opgraft build`, and pass its output.")
    return grafts
