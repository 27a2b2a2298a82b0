"""`build(tune=True)`: times the ways of grafting a model in the host itself, and keeps the fastest."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress

from .._core import Error
from .._hosts.devices import require_served
from .._hosts.interface import Feeds
from .._measure.clock import median_microseconds
from .._measure.difference import largest_difference
from .._measure.grafts import time_grafts
from .._measure.hosts import open_model
from .._messages import warn
from .._model.files import Model
from .._model.grafts import find_grafts
from .._model.random import replayable
from .._processes import apart
from .._samples import Inputs, Shapes, make_feeds
from .generated import Generator, Grafted

# A later candidate departs further from the original, and must win by more than the clock's noise.
_MARGIN = 0.99

_Candidate = tuple[Model, Grafted]


def tuned(model: Model, generator: Generator, shapes: Shapes | None, inputs: Inputs | None) -> _Candidate:
    """Leaves `model` as it is. The result is that very model if no graft makes it faster."""
    usual = _grafted(model, generator, takes_fused_nodes=False, slower=set())
    require_served(find_grafts(usual[0]))
    feeds = make_feeds(usual[0], find_grafts(usual[0]), shapes, inputs)
    candidates = [_pruned(model, generator, usual, feeds, takes_fused_nodes=False)]
    if generator.chosen is None and generator.host.name == "onnxruntime":
        bold = _grafted(model, generator, takes_fused_nodes=True, slower=set())
        if _replaced(bold[0]) != _replaced(usual[0]):
            candidates.append(_pruned(model, generator, bold, feeds, takes_fused_nodes=True))
    untouched = model, Grafted(0, ["Tuning found no graft that makes the model faster at these sizes."])
    candidates = [candidate for candidate in candidates if candidate[1].count]
    if not candidates:
        return untouched if usual[1].count else usual
    return _fastest(untouched, candidates, feeds, generator.host.name)


def _grafted(model: Model, generator: Generator, *, takes_fused_nodes: bool, slower: set[str]) -> _Candidate:
    edited = model.copy()
    return edited, generator.graft(edited, takes_fused_nodes=takes_fused_nodes, slower=slower)


def _replaced(model: Model) -> set[str]:
    return {name for graft in find_grafts(model) for name in graft.replaces}


def _pruned(
    model: Model, generator: Generator, candidate: _Candidate, feeds: Feeds, *, takes_fused_nodes: bool
) -> _Candidate:
    """Without the grafts that, run alone, take the GPU as long as their nodes."""
    try:
        losers = set(apart(_losers, replayable(candidate[0]), feeds, generator.host.name))
    except Error as error:
        warn(f"Tuning compares only whole models, since it cannot time single grafts: {error}")
        return candidate
    slower = {name for graft in find_grafts(candidate[0]) if graft.name in losers for name in graft.replaces}
    return _grafted(model, generator, takes_fused_nodes=takes_fused_nodes, slower=slower) if slower else candidate


def _losers(model: Model, feeds: Feeds, host: str) -> Iterator[str]:
    for each in time_grafts(model, feeds, host):
        if each.original_us is not None and each.original_us <= each.grafted_us:
            yield from each.nodes


def _fastest(untouched: _Candidate, candidates: list[_Candidate], feeds: Feeds, host: str) -> _Candidate:
    with ExitStack() as resources:
        opened = [resources.enter_context(open_model(replayable(each), feeds, host)) for each, _ in candidates]
        results = [each.outputs() for each in opened]
        expected = results[0]
        with suppress(Error):  # the host may need the grafts to run the model at all
            original = resources.enter_context(open_model(replayable(untouched[0]), feeds, host))
            expected = original.outputs()
            opened, candidates = [original, *opened], [untouched, *candidates]
        for result in results:
            largest_difference(untouched[0], host, result, expected)
        times = median_microseconds([each.run for each in opened])
    best = 0
    for index, time in enumerate(times):
        best = index if time < _MARGIN * times[best] else best
    return candidates[best]
