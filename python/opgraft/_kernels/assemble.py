"""From compiled launches to a Program: arranges their variants as plans and steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from .._core import Error, Program
from .binding import Bound, fixed_sizes
from .declaration import Fill
from .language import Compiled, Step, Variant
from .manifest import Json, Manifest, text
from .sizes import Size, negation
from .tensors import Tensor
from .usage import describe_usage


def assemble(
    bound: Bound,
    steps: Sequence[Step],
    tensor_names: Mapping[str, str] | None = None,
    size_names: Mapping[Size, str] | None = None,
) -> Program:
    """The names are a model's for the declaration's tensors and the inputs' axes, and serve only messages."""
    manifest = Manifest()
    launches = [step for step in steps if isinstance(step, Compiled)]
    conditions = [*bound.conditions, *(condition for launch in launches for condition in launch.conditions)]

    def describe(tensor: Tensor, shape: Sequence[int]) -> Json:
        return {"name": text((tensor_names or {}).get(tensor.name, tensor.name)), "dtype": tensor.dtype, "shape": shape}

    def fixed(tensor: Tensor) -> list[int]:
        return [-1 if size is None else size for size in fixed_sizes(tensor.shape)]

    architectures = {variant.architecture for launch in launches for variant in launch.variants if variant.architecture}
    return manifest.program(
        inputs=[describe(tensor, fixed(tensor)) for tensor in bound.inputs],
        outputs=[describe(tensor, list(map(manifest.expr, tensor.shape))) for tensor in bound.outputs],
        conditions=[manifest.condition(condition) for condition in conditions],
        plans=[
            plan for each in sorted(architectures, reverse=True) or [0] for plan in _plans(manifest, bound, steps, each)
        ],
        usage=describe_usage(manifest, bound, size_names or {}),
    )


def _plans(manifest: Manifest, bound: Bound, steps: Sequence[Step], architecture: int) -> Iterator[Json]:
    """A lone launch has a plan for each variant. Those of several would multiply, so they become conditional steps."""
    launches = [step for step in steps if isinstance(step, Compiled)]
    if len(launches) != 1:
        label = bound.kernel.op_type + (f", sm_{architecture}" if architecture else "")
        yield _plan(manifest, bound, steps, architecture) | {"label": text(label), "guard": None}
        return
    for variant in _variants(launches[0], architecture):
        alone = [replace(step, variants=[variant]) if isinstance(step, Compiled) else step for step in steps]
        guard = None if variant.guard == 1 else manifest.expr(variant.guard)
        yield _plan(manifest, bound, alone, architecture) | {"label": text(variant.label), "guard": guard}


def _plan(manifest: Manifest, bound: Bound, steps: Sequence[Step], architecture: int) -> Json:
    scratch = [tensor.nbytes for tensor in bound.scratch]
    written = []
    for step in steps:
        if isinstance(step, Fill):
            tensor, element = bound.filled(step)
            written.append(manifest.fill(tensor, element[0]))
            continue
        pending = step.when
        for variant in _variants(step, architecture):
            written.append(manifest.launch(variant, pending * variant.guard, scratch))
            pending = pending * negation(variant.guard)
    names = [tensor.name for tensor in bound.scratch] + ["workspace"] * (len(scratch) - len(bound.scratch))
    return {"scratch": list(map(manifest.expr, scratch)), "scratch_names": list(map(text, names)), "steps": written}


def _variants(launch: Compiled, architecture: int) -> list[Variant]:
    """Those that can run. The last has no guard."""
    found = [variant for variant in launch.variants if variant.architecture in (None, architecture)]
    if not found:
        raise Error(f"one of its launches has no code for sm_{architecture}. Leave that architecture out.")
    last = next((index for index, variant in enumerate(found) if variant.guard == 1), len(found) - 1)
    return [*(variant for variant in found[:last] if variant.guard != 0), replace(found[last], guard=1)]
