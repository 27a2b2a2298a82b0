"""Tells what a build has left with the host, and why."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from typing import Any

from onnx import NodeProto

from .. import _core
from .._core import WorkKind
from .._hosts.interface import Host
from .._hosts.questions import Question, survey
from .._messages import bound_within, counted, printable, shell_line, warn
from .._model.files import Model
from .._model.grafts import replaced_by
from .._model.graphs import STANDARD_DOMAINS, label, nodes_within, subgraphs
from .._model.pool import is_graft

_SHOWN = 4
_A_KERNEL = "give it a kernel of your own with --kernels"

_listener: ContextVar[list["Coverage"] | None] = ContextVar("coverage", default=None)


@dataclass
class Left:
    op_type: str
    reason: str
    remedy: str
    nodes: list[str] = field(default_factory=list)
    estimated_us: float = 0


@dataclass
class Coverage:
    """Counts the nodes that compute: no constants, shape arithmetic, reshapes or control flow."""

    grafted: int = 0
    _left: dict[tuple[int, object], Left] = field(default_factory=dict)

    def add(self, operators: Sequence[NodeProto], grafting: _core.Grafting) -> None:
        """For one graph, before its grafts are put in."""
        removed, reasons = set(grafting.removed), grafting.why_left
        for index, (node, work) in enumerate(zip(operators, grafting.work, strict=True)):
            if is_graft(node):
                self.grafted += len(replaced_by(node))
            elif index in removed:
                self.grafted += work.kind != WorkKind.FREE
            elif work.kind != WorkKind.FREE and not any(subgraphs(node)):
                self.leave(node, reasons[index], _remedy(node, work.kind), work)

    def leave(self, node: NodeProto, reason: str, remedy: str, work: _core.Work | None = None) -> None:
        kind = work and work.kind
        is_custom = kind == WorkKind.UNKNOWN and node.domain not in STANDARD_DOMAINS
        rank = 0 if is_custom else 2 if kind == WorkKind.LACKS_INPUT else 1
        # These reasons name a tensor, and so differ from node to node.
        alike = node.domain, node.op_type, remedy, "" if kind in (WorkKind.LACKS_INPUT, WorkKind.REFUSED) else reason
        left = self._left.setdefault((rank, alike), Left(node.op_type, reason, remedy))
        left.nodes.append(label(node))
        left.estimated_us += work.microseconds if work else 0

    @property
    def left(self) -> list[Left]:
        """The largest first. But custom nodes, which hide shapes, lead, and those that only lack a shape come last."""
        return [left for _, left in sorted(self._left.items(), key=lambda item: (item[0][0], -item[1].estimated_us))]

    @property
    def total(self) -> int:
        return self.grafted + sum(len(each.nodes) for each in self._left.values())

    def to_dict(self) -> dict[str, Any]:
        return {"grafted": self.grafted, "total": self.total, "left": list(map(asdict, self.left))}

    def __str__(self) -> str:
        share = f" ({100 * self.grafted // self.total}%)" if self.total else ""
        lines = [f"Nodes that compute: {self.grafted:,} of {self.total:,} grafted{share}."]
        lines += ["The largest left with the host:"] if self._left else []
        for each in self.left[:_SHOWN]:
            others = f" and {counted(len(each.nodes) - 1, 'other')}" if len(each.nodes) > 1 else ""
            lines += [f"  {each.op_type} {each.nodes[0]!r}{others}: {each.reason}.", f"    {each.remedy}."]
        if rest := sum(len(each.nodes) for each in self.left[_SHOWN:]):
            lines.append(f"  {counted(rest, 'more node')}, which --json lists.")
        return "\n".join(map(printable, lines))

    def publish(self) -> None:
        if (found := _listener.get()) is not None:
            found.append(self)


def coverage_of_builds() -> AbstractContextManager[list[Coverage]]:
    """Collects that of each build in the block."""
    return bound_within(_listener, [])


def _remedy(node: NodeProto, kind: WorkKind) -> str:
    choose = f"build the output again with {shell_line(['-t', node.op_type])}"
    if kind == WorkKind.FLOAT32_PRODUCT and node.op_type != "Conv":
        return f"Build with --fp16, --bf16 or --tf32, or {choose}"
    if kind in (WorkKind.GRAFTABLE, WorkKind.FLOAT32_PRODUCT):
        return f"To graft it all the same, {choose}, and compare with `opgraft bench`"
    if kind == WorkKind.LACKS_INPUT:
        return "Remove that cause, or reshape the tensor to a fixed rank"
    if kind == WorkKind.UNKNOWN and node.domain not in STANDARD_DOMAINS:
        return f"Define it in the model as an ONNX function of standard operators, or {_A_KERNEL}"
    return f"To graft it, {'change that, or ' if kind == WorkKind.REFUSED else ''}{_A_KERNEL}"


def warn_of_refusals(model: Model, host: Host) -> None:
    """Once for each op type. A host that cannot be asked is no reason for a build to fail."""
    if all(map(is_graft, nodes_within(model.proto.graph))):
        return
    refused: dict[str, tuple[Question, str, set[int]]] = {}
    with suppress(_core.Error):
        found = survey(model)
        for question, reason in zip(found.questions, host.refusals(found.questions), strict=True):
            if reason:
                refused.setdefault(question.op, (question, reason, set()))[2].update(question.positions)
    for question, reason, positions in refused.values():
        obstacle = found.obstacles[question.positions[0]].reason
        others = f" and {counted(len(positions) - 1, 'other')}" if len(positions) > 1 else ""
        remedy = f"It cannot be grafted: {obstacle}" if obstacle else f"Graft it too, with -t {question.node.op_type}"
        warn(
            f"{host.title} refuses the {question.node.op_type} node {label(question.node)!r}{others} ({reason}), so "
            f"the model loads there only with a library that supplies it. {remedy}."
        )
