"""`opgraft.run`: runs a model with our own driver for its grafts, and ONNX Runtime on the CPU for the rest."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import onnx
from onnx import GraphProto, NodeProto, ValueInfoProto

from ._core import Error
from ._hosts.devices import choose_device, open_device, run_program
from ._hosts.onnxruntime.stock import CPU, call, open_session, quiet_options
from ._interrupts import interruptible
from ._kernels.interpreted import InterpretedRunner
from ._model.arrays import Array, onnx_type
from ._model.constants import Stored, stored_in, values
from ._model.control_flow import is_control_flow, run_control_flow
from ._model.excerpts import excerpt
from ._model.expansion import LocalFunctions
from ._model.feeds import checked_feeds
from ._model.files import Model, ModelLike, load
from ._model.grafts import Graft, find_grafts
from ._model.graphs import (
    all_nodes,
    free_names,
    graphs_within,
    initializer_names,
    label,
    operators_of,
    reads,
    subgraphs,
)


class _HasNode(Protocol):
    @property
    def node(self) -> NodeProto: ...


_Ours = TypeVar("_Ours", bound=_HasNode)


def run(grafted: ModelLike, feeds: Mapping[str, Any], device: str | None = None) -> dict[str, Array]:
    """Runs the model once and returns its outputs by name. Every graft runs as its kernels, never as its function.

    This is for testing. `opgraft.session` is the fast way to run a model.

    Args:
        grafted: A path or an `onnx.ModelProto`.
        feeds: An array for each input, of the type that the model declares.
        device: "cuda" or "emulator". By default the GPU, or without one the emulator if this process built the model.
            The emulator runs the source that the model carries as native code.

    Raises:
        Error: The feeds do not suit the model, a kernel met bad data, or the device is unavailable.
    """
    model = load(grafted)
    grafts = find_grafts(model)
    feeds = checked_feeds(model, feeds)
    kind, _ = choose_device(device, grafts)
    opened = open_device(kind, grafts)

    def run_graft(graft: Graft, inputs: list[Array]) -> list[Array]:
        if kind == "emulator" and not graft.emulable:
            return InterpretedRunner(graft).run(inputs)[0]
        return interruptible(lambda: run_program(graft.program, opened, graft.name, inputs, graft.node.output))

    return execute(model, grafts, feeds, run_graft)


def execute(
    model: Model,
    grafts: Sequence[_Ours],
    feeds: Mapping[str, Any],
    run_graft: Callable[[_Ours, list[Array]], Sequence[Array]],
) -> dict[str, Any]:
    """Runs the model, and asks `run_graft` for the outputs of each graft."""
    graph = model.proto.graph
    outputs = _Execution(model, grafts, run_graft).graph(graph, feeds, {}, None)
    return {value.name: output for value, output in zip(graph.output, outputs, strict=True)}


_Sessions = dict[object, Any]


class _Execution(Generic[_Ours]):
    """Control flow and calls that hold a graft run here. All other nodes go to ONNX Runtime."""

    def __init__(
        self, model: Model, grafts: Sequence[_Ours], run_graft: Callable[[_Ours, list[Array]], Sequence[Array]]
    ) -> None:
        self._model, self._run_graft, self._local = model, run_graft, LocalFunctions(model.proto)
        self._grafts: dict[tuple[str, ...], list[_Ours]] = defaultdict(list)
        for graft in grafts:
            self._grafts[tuple(graft.node.output)].append(graft)

    def graph(
        self, graph: GraphProto, given: Mapping[str, Any], outer: Mapping[str, Stored], sessions: _Sessions | None
    ) -> list[Any]:
        """`sessions` keeps the graph's sessions from one trip of a loop to the next."""
        stored = {name: tensor for name, tensor in {**outer, **stored_in(graph)}.items() if name not in given}
        operators = operators_of(graph, [*given, *outer])
        results = [value.name for value in graph.output]
        reads_left = Counter([*results, *(name for node in operators for name in reads(node))])
        live = dict(given)

        def fetch(name: str) -> Any:
            if name and name not in live and name not in stored:
                raise Error(f"The model is not valid ONNX: nothing writes its output {name!r}.")
            return live[name] if name in live else values(self._model, stored[name]) if name else None

        def enter(kept: _Sessions | None, inner: GraphProto, arguments: list[Any]) -> list[Any]:
            free, constants = free_names(inner), initializer_names(inner)
            formals = [value.name for value in inner.input if value.name not in constants]
            bound = {name: live[name] for name in free if name in live} | dict(zip(formals, arguments, strict=True))
            return self.graph(inner, bound, {name: stored[name] for name in free if name in stored}, kept)

        for index, stage in enumerate(_stages(operators, self._holds_ours)):
            node, kept = stage[0], None if sessions is None else sessions.setdefault(index, {})
            reads_left.subtract(name for node in stage for name in reads(node))
            if not self._holds_ours(node):
                if wanted := [name for node in stage for name in node.output if reads_left[name]]:
                    live |= _run_on_host(self._model, stage, wanted, live, stored, graph.input, kept)
            else:
                inputs = list(map(fetch, node.input))
                if (graft := self._graft(node)) is not None:
                    outputs = self._run_graft(graft, inputs)
                elif (body := self._local.body_of(node)) is not None:
                    outputs = enter(kept, body, inputs)
                elif is_control_flow(node):  # the two branches of an If have different sessions
                    outputs = run_control_flow(
                        node, inputs, partial(enter, None if node.op_type == "If" else kept or {})
                    )
                else:
                    raise Error(
                        f"The {node.op_type} node {label(node)!r} holds a graft, so only opgraft.session runs it."
                    )
                live.update(zip(node.output, outputs, strict=False))
            live = {name: value for name, value in live.items() if reads_left[name]}
        return list(map(fetch, results))

    def _graft(self, node: NodeProto) -> _Ours | None:
        """Nodes in different graphs may have the same outputs."""
        return next((each for each in self._grafts.get(tuple(node.output), []) if each.node == node), None)

    def _holds_ours(self, node: NodeProto) -> bool:
        graphs = [*subgraphs(node), *filter(None, [self._local.body_of(node)])]
        inside = (inner for graph in graphs for inner in graph.node)
        return self._graft(node) is not None or any(map(self._holds_ours, inside))


def _stages(operators: Sequence[NodeProto], is_ours: Callable[[NodeProto], bool]) -> Iterator[list[NodeProto]]:
    """Each graft alone, and the runs of other nodes between them."""
    others: list[NodeProto] = []
    for node in operators:
        if is_ours(node):
            yield from filter(None, (others, [node]))
            others = []
        else:
            others.append(node)
    if others:
        yield others


def _run_on_host(
    model: Model,
    nodes: Sequence[NodeProto],
    wanted: Sequence[str],
    live: Mapping[str, Any],
    stored: Mapping[str, Stored],
    declared: Sequence[ValueInfoProto],
    kept: _Sessions | None,
) -> dict[str, Any]:
    feeds = {name: live[name] for node in nodes for name in reads(node) if name in live}

    def opened() -> Any:
        unfed = {name: tensor for name, tensor in stored.items() if name not in feeds}
        part = excerpt(model, nodes, [], [ValueInfoProto(name=name) for name in wanted], unfed)
        # ONNX Runtime infers shapes in every branch, and one that is not taken need not suit these.
        with_shapes = kept is None and not any(graphs_within(all_nodes(part.proto)))
        part.proto.graph.input.extend(_describe(name, value, declared, with_shapes) for name, value in feeds.items())
        options = quiet_options()
        options.enable_cpu_mem_arena = False  # it runs once, and the arena would hold twice what it needs
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return open_session(part, options, providers=[CPU])

    sessions = {} if kept is None else kept
    if "session" not in sessions:
        sessions["session"] = interruptible(opened)
    return interruptible(lambda: call(sessions["session"], feeds))


def _describe(name: str, value: Any, declared: Sequence[ValueInfoProto], with_shape: bool) -> ValueInfoProto:
    if hasattr(value, "dtype"):
        return onnx.helper.make_tensor_value_info(name, onnx_type(value), value.shape if with_shape else None)
    if isinstance(value, list) and value and hasattr(value[0], "dtype"):
        return onnx.helper.make_tensor_sequence_value_info(name, onnx_type(value[0]), None)
    if found := next((each for each in declared if each.name == name and each.type.HasField("sequence_type")), None):
        return found
    raise Error(
        f"opgraft.run cannot pass on {name!r}, which is not a tensor or a sequence of them. Use opgraft.session."
    )
