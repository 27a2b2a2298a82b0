"""Has the core plan and compile a model's generated and built-in grafts, and puts them in."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from onnx import NodeProto

from .. import _core
from .._hosts.devices import trust
from .._hosts.interface import Host
from .._hosts.questions import questions_about
from .._interrupts import interruptible
from .._messages import progress
from .._model.convert import to_core_graph
from .._model.files import Model
from .._model.graphs import graphs_within, label, operators_of, subgraphs
from .._model.pool import Pool
from .._model.scopes import scopes
from .._toolchain import cache_folder
from .biases import Biases
from .edit import insert_grafts
from .filters import store_filters
from .functions import add_functions
from .leftovers import Coverage
from .select import Chosen, key_of

_SLOWER = "tuning found that the host runs it at least as fast"
_WITH_WEIGHTS = ("Conv", "ConvTranspose", "DeformConv", "Gemm", "MatMul")


@dataclass
class Grafted:
    count: int
    notes: list[str]
    coverage: Coverage = field(default_factory=Coverage)


@dataclass(frozen=True)
class Generator:
    chosen: Chosen | None
    """None leaves the choice to the compiler."""
    options: _core.Options
    host: Host
    architectures: Sequence[int]
    nvrtc_library: str

    def graft(self, model: Model, *, takes_fused_nodes: bool = False, slower: Collection[str] = ()) -> Grafted:
        """Edits the model. `slower` holds the labels of nodes that are to stay with the host."""
        grafted, unless_grafted = Grafted(0, []), list[str]()
        is_nested = any(graphs_within(model.proto.graph.node))
        for scope in scopes(model):
            operators = operators_of(scope.model.proto.graph)
            if scope.obstacle:
                for node in operators:
                    grafted.coverage.leave(node, scope.obstacle, "Build that graph as a model of its own")
                continue
            chosen = [] if scope.never_runs else self._positions(scope.model, operators, is_nested=is_nested)
            coverage = Coverage() if scope.never_runs else grafted.coverage
            grafting, notes = self._graft(
                scope.model,
                operators,
                chosen,
                coverage,
                takes_fused_nodes,
                slower,
                is_subgraph=scope.model is not model,
            )
            grafted.count += len(grafting.grafts)
            # What a host says of a graph with nothing to graft is not true of the model, if another has something.
            (unless_grafted if chosen is None and not grafting.grafts else grafted.notes).extend(notes)
            grafted.notes += grafting.notes
        grafted.notes = list(dict.fromkeys([*([] if grafted.count else unless_grafted), *grafted.notes]))
        return grafted

    def _positions(self, model: Model, operators: Sequence[NodeProto], *, is_nested: bool) -> list[int] | None:
        if self.chosen is None:
            return None
        exact = {at: self.chosen[key_of(node)] for at, node in enumerate(operators) if key_of(node) in self.chosen}
        if not (is_nested and exact):
            return list(exact)
        # A pattern may match nothing but shape arithmetic in this graph, and mean the nodes of another.
        obstacles = interruptible(lambda: _core.obstacles(to_core_graph(model, operators)))
        return [
            at
            for at, is_exact in exact.items()
            if not obstacles[at].is_shape_arithmetic
            and (is_exact or not (obstacles[at].reason and any(subgraphs(operators[at]))))
        ]

    def _graft(
        self,
        model: Model,
        operators: Sequence[NodeProto],
        chosen: Sequence[int] | None,
        coverage: Coverage,
        takes_fused_nodes: bool,
        slower: Collection[str],
        *,
        is_subgraph: bool,
    ) -> tuple[_core.Grafting, list[str]]:
        """In the main graph. Also returns the host's notes."""
        room = Pool(model.proto).room

        def choice(operators: Sequence[NodeProto], chosen: Sequence[int] | None) -> _core.Choice:
            left = {index: _SLOWER for index, node in enumerate(operators) if label(node) in slower}
            return _core.Choice(chosen, room, takes_fused_nodes, left, is_subgraph)

        def plan(operators: Sequence[NodeProto], chosen: Sequence[int] | None) -> _core.Grafting:
            graph = to_core_graph(model, operators)
            questions = partial(questions_about, model, operators, graph)
            profile = self.host.profile(self.architectures, questions) if chosen is None else _core.HostProfile()
            try:
                return interruptible(lambda: _core.plan_grafts(graph, profile, choice(operators, chosen), self.options))
            except _core.Refused as refusal:
                advice = "If you leave it out of the chosen nodes, the host will run it."
                raise _core.Error(f"{refusal} {advice}") from refusal

        anchors, biased = (
            self._preparation(model, operators, choice(operators, None)) if chosen is None else (chosen, set())
        )
        if not is_subgraph:  # which only borrows its constants
            operators, positions = store_filters(model, operators, anchors, tf32=self.options.tf32)
            chosen = chosen and positions
        biases = Biases(model)
        operators, grafting, notes = self.host.fit(model, biases.move(biased) if biased else operators, chosen, plan)
        while biases.put_back(operators, grafting.grafts):
            operators, grafting, notes = self.host.fit(model, operators_of(model.proto.graph), chosen, plan)
        coverage.add(operators, grafting)
        if grafts := grafting.grafts:
            op_types = add_functions(model, operators, grafts)
            programs, cache = [graft.program for graft in grafts], str(cache_folder())
            payloads = interruptible(
                lambda: _core.compile_programs(
                    programs, self.architectures, self.nvrtc_library, cache, progress("Compiling")
                )
            )
            trust(payloads)
            insert_grafts(model.proto, operators, grafting, op_types, payloads)
            biases.settle()
        return grafting, notes

    def _preparation(
        self, model: Model, operators: Sequence[NodeProto], choice: _core.Choice
    ) -> tuple[list[int], set[str]]:
        """The positions of the anchors to be, and the outputs of the host's nodes whose biases a graft will add."""
        if not any(node.op_type in _WITH_WEIGHTS for node in operators):
            return [], set()
        # The nodes that the host refuses have no bearing on this, and asking it may take long.
        graph, profile = to_core_graph(model, operators), self.host.profile(self.architectures, list)
        found = interruptible(lambda: _core.prepare(graph, profile, choice, self.options))
        return found.filters, {operators[at].output[0] for at in found.biases}
