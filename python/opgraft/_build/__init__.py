"""`opgraft.build`: choose nodes, have the core compile them, and put the grafts in their place."""

from collections.abc import Iterable, Sequence
from functools import partial
from numbers import Integral

import onnx
from onnx import ModelProto, NodeProto

from .. import _core
from .._hosts import find_host
from .._hosts.devices import require_gpu
from .._hosts.interface import Host
from .._kernels.declaration import Declaration
from .._kernels.loading import Kernels, load_kernels
from .._messages import listed, warn
from .._model import files
from .._model.convert import operator_version
from .._model.grafts import Graft, find_grafts
from .._model.graphs import STANDARD_DOMAINS, all_nodes, label, nodes_within, standard_opset
from .._model.merging import is_tangled, untangle
from .._model.pool import is_graft
from .._model.scopes import scopes
from .._operators.sparse_conv.operators import is_sparse
from .._operators.sparse_conv.prepare import prepare as prepare_sparse_nodes
from .._samples import Inputs, Shapes
from .._toolchain import Architectures, choose_architectures, find_nvrtc
from .calls import inline_calls
from .declared import declarations_of, graft_declared
from .generated import Generator
from .half import convert_to_half, half_type
from .leftovers import warn_of_refusals
from .mask_loops import replace_mask_loops
from .select import Pattern, choose_nodes, matches, patterns_of
from .tune import tuned

_OLDEST_OPSET = 7


def build(
    model: files.ModelLike,
    output: files.FilePath | None = None,
    nodes: str | Iterable[str] | None = None,
    op_types: str | Iterable[str] | None = None,
    kernels: Kernels = None,
    arch: Architectures = None,
    host: str = "onnxruntime",
    *,
    fp16: bool = False,
    bf16: bool = False,
    tf32: bool = False,
    plan: str | None = None,
    capacity: int | None = None,
    tune: bool = False,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
) -> ModelProto:
    """Returns a copy of `model` in which the chosen nodes are replaced by generated or declared kernels.

    Args:
        model: A path or an `onnx.ModelProto`, which is left as it is.
        output: Where to write the result as well. It may be the model's own path.
        nodes: Names of nodes to graft, with wildcards. An unnamed node goes by its output.
        op_types: Op types to graft, with wildcards. With neither these nor `nodes`, opgraft chooses.
        kernels: `Kernel` declarations, or Python files that make them. Every node that one matches is grafted with it.
        arch: One or several of "sm_90", "90" or 90. By default the local GPUs, or else sm_75, sm_80 and sm_90.
            An empty list compiles no GPU code, which suits the emulator.
        host: "onnxruntime" or "tensorrt". The result runs in both, but only "tensorrt" keeps to what its plugins take.
        fp16: First converts a float32 model to float16, but for its inputs, its outputs and what needs the range.
        bf16: The same, to bfloat16.
        tf32: Grafts float32 products too, and lets them and the built-ins round their operands to TF32.
        plan: Keeps only the plans whose label starts with this, such as "cudnn".
        capacity: The most rows of a sparse tensor, or of a Range whose length follows from data.
        tune: Times the candidates in the host, on the first GPU, and keeps only the grafts that win.
        shapes: The sizes to tune or check a conversion at, as for `verify`. The result still takes every size.
        inputs: The data to tune or check a conversion on, as for `verify`.

    Raises:
        Error: The model cannot be read or written, or a chosen node cannot be grafted.
    """
    target = find_host(host)
    if capacity is not None and not (isinstance(capacity, Integral) and 0 < capacity < 2**31):
        raise _core.Error(f"The capacity is {capacity!r}, but it must be a whole number from 1 to {2**31 - 1}.")
    half = half_type(fp16, bf16)
    if tune:
        require_gpu("Tuning", "Without --tune, opgraft chooses the nodes by an estimate, and needs none.")
    elif (shapes or inputs) and not half:
        raise _core.Error(
            "Shapes and inputs are only for tuning and converting: a graft takes every size. Add --tune, --fp16 or "
            "--bf16, or omit them."
        )
    declarations = load_kernels(kernels)
    edited = files.load_copy(model)
    if output is not None:
        files.check_writable(output)
    if is_tangled(edited.proto):
        untangle(edited.proto)
    _check_opset(edited.proto)
    architectures = choose_architectures(arch)
    nvrtc_library = find_nvrtc(architectures).library if architectures else ""

    earlier = {node.name for node in all_nodes(edited.proto) if is_graft(node)}
    patterns = patterns_of(nodes, op_types)
    inlined = inline_calls(edited.proto, partial(_has_work_inside, patterns, declarations, target))
    inlined += replace_mask_loops(edited, lambda loop: _has_work_inside(patterns, declarations, target, loop, [loop]))
    if half:
        inlined += inline_calls(edited.proto, lambda call, _: not declarations_of(call, declarations))
        convert_to_half(edited, half, shapes, inputs, declarations)
    own_types = [kernel.op_type for kernel in declarations]
    rewritten = [node for scope in scopes(edited) for node in prepare_sparse_nodes(scope.model, capacity, own_types)]
    chosen = None if patterns is None else choose_nodes(edited.proto, patterns, inlined, rewritten)
    declared = graft_declared(edited, declarations, architectures)

    options = _core.Options(tf32, plan or "", capacity, min(architectures, default=90))
    generator = Generator(chosen, options, target, architectures, nvrtc_library)
    edited, grafted = tuned(edited, generator, shapes, inputs) if tune else (edited, generator.graft(edited))
    for note in grafted.notes:
        warn(note)
    if not grafted.count and not declared:
        warn(
            "Nothing was grafted this time."
            if earlier or inlined or half
            else "Nothing was grafted, so the model is unchanged."
        )
    if plan:
        _check_plan(plan, [graft for graft in find_grafts(edited, to_run=False) if graft.node.name not in earlier])
    if host == "tensorrt":
        target.require_takes(find_grafts(edited, to_run=False))
    if architectures:  # a model with no GPU code is for the emulator, not for a host
        warn_of_refusals(edited, target)
    grafted.coverage.publish()
    return files.hand_over(edited if output is None else files.save(edited, output))


def _has_work_inside(
    patterns: Sequence[Pattern] | None,
    declarations: Sequence[Declaration],
    host: Host,
    call: NodeProto,
    inside: Sequence[NodeProto],
) -> bool:
    if declarations_of(call, declarations):
        return False
    if any(is_sparse(node) or declarations_of(node, declarations) for node in inside):
        return True
    if patterns is not None:
        return any(matches(pattern, inside) for pattern in patterns)
    return host.name == "onnxruntime"


def _check_opset(model: ModelProto) -> None:
    """What a node means depends on it."""
    opset, nodes = standard_opset(model), nodes_within(model.graph)
    if changed := {node.op_type for node in nodes if operator_version(node, opset) > _core.NEWEST_OPSET}:
        warn(
            f"The model has opset {opset}, and opgraft knows only those up to {_core.NEWEST_OPSET}, so the host keeps "
            f"{listed(sorted(changed))}, whose meaning may have changed. Upgrade onnx and opgraft, or export for an "
            "older opset."
        )
    if 0 < opset < _OLDEST_OPSET:
        warn(
            f"The model has opset {opset}, and hosts lack many operators before {_OLDEST_OPSET}. "
            "Convert it first, with onnx.version_converter."
        )
    standard = (node for node in nodes if node.domain in STANDARD_DOMAINS and onnx.defs.has(node.op_type))
    if opset <= 0 and (node := next(standard, None)):
        raise _core.Error(
            f"The model does not say which of ONNX's opsets its {node.op_type} node {label(node)!r} is from. "
            "Add that to its opset_import, or export it again."
        )


def _check_plan(plan: str, grafts: Iterable[Graft]) -> None:
    """A built-in that lacks the plan is an error already."""
    labels = (each["label"] for graft in grafts if not graft.declared for each in graft.description["plans"])
    if not any(each.startswith(plan) for each in labels):
        warn(f"The plan {plan!r} has no effect: no built-in was grafted, and no generated graft has such a plan.")
