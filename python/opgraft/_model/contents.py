"""What computes each node of a grafted model: one of a graft's kernels, or the host."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .. import _core
from .convert import to_core_graph
from .files import Model
from .grafts import Graft
from .graphs import is_constant, label, nodes_within, operators_of
from .pool import is_graft

_NO_REASON = "it touches no graft, so the model does not record why"


@dataclass(frozen=True)
class Covered:
    name: str
    op_type: str = ""
    value: str = ""
    """Its first result in the graft's function. Like the op type, it is known only for a generated kernel's nodes."""


@dataclass(frozen=True)
class Kernel:
    name: str
    nodes: tuple[Covered, ...]
    steps: list[dict[str, Any]]
    """Its versions and stages, as the graft's description has them."""


def covered_by(graft: Graft, work: int | None) -> tuple[Covered, ...]:
    """A built-in or declared kernel has no work, and stands for all the nodes that no generated one computes."""
    nodes = graft.description["nodes"]
    if work is not None:
        return tuple(Covered(**nodes[at]) for at in graft.description["works"][work]["nodes"])
    generated = {node["name"] for node in nodes}
    return tuple(Covered(name) for name in graft.replaces if name not in generated)


def kernels_of(graft: Graft) -> list[Kernel]:
    """Those of its best plan that has GPU code, in their order."""
    plans, modules = graft.description["plans"], graft.description["modules"]

    def has_code(plan: dict[str, Any]) -> bool:
        used = {step["module"] for step in plan["steps"]} - {None}
        return bool(used) and all(modules[at]["images"] for at in used)

    versions: dict[tuple[int | None, str], list[dict[str, Any]]] = {}
    for step in next(filter(has_code, plans), plans[0])["steps"]:
        if "entry" in step or "function" in step:
            versions.setdefault((step.get("work"), "" if "work" in step else step["label"]), []).append(step)
    # A linked Program has each part's plans side by side, and so the same kernel in several works.
    kernels: dict[object, Kernel] = {}
    covered = {work: covered_by(graft, work) for work in {work for work, _ in versions}}
    for (work, step_label), steps in versions.items():
        name = _core.demangle(steps[0].get("entry") or steps[0]["function"])
        key = name, step_label or covered[work] or work
        kernels.setdefault(key, Kernel(name, covered[work], [])).steps.extend(steps)
    return list(kernels.values())


def left_to_host(model: Model, grafts: Sequence[Graft]) -> list[tuple[str, str, str]]:
    """The name and op type of each such node, and the reason."""
    left = [node for node in nodes_within(model.proto.graph) if not is_graft(node) and not is_constant(node)]
    reasons = {end.node: end.reason for graft in grafts for end in graft.ends}
    if any(label(node) not in reasons for node in left):
        with suppress(_core.Error):  # a model that the compiler cannot read can still be looked at
            operators = operators_of(model.proto.graph)
            obstacles = zip(operators, _core.obstacles(to_core_graph(model, operators)), strict=True)
            reasons = {label(node): obstacle.reason for node, obstacle in obstacles} | reasons
    return [(label(node), node.op_type, reasons.get(label(node)) or _NO_REASON) for node in left]
