"""A digest of what a declaration runs, by which a graft tells its own declaration from an edited one."""

import hashlib
import json
import re
from typing import Any

from .binding import Bound
from .cuda.source import read_source
from .declaration import Fill, Launch

_LINE_MARK = re.compile(r"^#line .*\n", re.MULTILINE)


def digest_of(bound: Bound) -> str:
    """Leaves out the reference, the launches that this node never makes, and where anything stands on disk."""
    kernel = bound.kernel
    groups = (kernel.inputs, kernel.outputs, kernel.scratch)
    tensors = [
        [
            [name, each.element, [[axis.text, axis.is_group] for axis in each.axes], each.index_limit]
            for name, each in patterns.items()
        ]
        for patterns in groups
    ]
    steps = [
        [step.tensor, float(step.value)] if isinstance(step, Fill) else _describe(step, bound)
        for step in kernel.launches
        if isinstance(step, Fill) or bound.truth(step.when) != 0
    ]
    return hashlib.sha256(json.dumps([tensors, kernel.conditions, steps], sort_keys=True).encode()).hexdigest()


def untracked_by_digest(bound: Bound) -> list[str]:
    """The names of what its Triton functions read, but an edit to which leaves the digest as it is."""
    names = []
    for step in bound.kernel.launches:
        if isinstance(step, Launch) and not step.is_cuda and bound.truth(step.when) != 0:
            from .triton.description import describe_launch  # it imports Triton

            names += describe_launch(step, bound)[1]
    return list(dict.fromkeys(names))


def _describe(launch: Launch, bound: Bound) -> list[Any]:
    # Every object among these is a function, or one that only Triton takes. Its effect is described below.
    given = [launch.arguments, launch.keywords, launch.grid, launch.block, launch.shared_bytes, launch.when]
    written = json.dumps([*given, launch.options], sort_keys=True, default=lambda _: None)
    if launch.is_cuda:
        source = _LINE_MARK.sub("", read_source(bound.kernel, launch.kernel))
        return [written, launch.kernel, source, repr([bound.extent(launch.grid), bound.extent(launch.block or 0)])]
    from .triton.description import describe_launch  # it imports Triton

    return [written, describe_launch(launch, bound)[0]]
