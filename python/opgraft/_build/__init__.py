"""`opgraft.build`: choose nodes, have the core compile them, and put the grafts in their place."""

from collections.abc import Iterable, Sequence

from onnx import ModelProto, NodeProto

from .. import _core, _files
from .._devices import trust
from .._grafts import find_grafts
from .._graphs import given_names, is_constant, sorted_nodes
from .._kernels.loading import Kernels, load_kernels
from .._library import check_host
from .._messages import progress, warn
from .._sparse_conv.prepare import prepare as prepare_sparse_nodes
from .._tensorrt.planning import plan_for_tensorrt, require_statable
from .._toolchain import Architectures, cache_folder, choose_architectures, find_nvrtc
from .convert import to_core_graph
from .declared import find_declared, graft_declared
from .edit import insert_grafts
from .functions import add_functions
from .select import choose_nodes


def build(
    model: _files.ModelLike,
    output: _files.FilePath | None = None,
    nodes: str | Iterable[str] | None = None,
    op_types: str | Iterable[str] | None = None,
    kernels: Kernels = None,
    arch: Architectures = None,
    host: str = "onnxruntime",
    *,
    tf32: bool = False,
    plan: str | None = None,
    capacity: int | None = None,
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
        tf32: Lets the built-ins round the operands of float32 products to TF32.
        plan: Keeps only the built-ins' plans whose label starts with this, such as "cudnn".
        capacity: The most rows of a sparse tensor.

    Raises:
        Error: The model cannot be read or written, or a chosen node cannot be grafted.
    """
    check_host(host)
    if capacity is not None and not 0 < capacity < 2**31:
        raise _core.Error(f"The capacity is {capacity}, but it must be from 1 to {2**31 - 1}.")
    options = _core.Options(tf32, plan or "", capacity, host == "tensorrt")
    declarations = load_kernels(kernels)
    edited = _files.load_copy(model)
    if output is not None:
        _files.check_writable(output)
    architectures = choose_architectures(arch)
    nvrtc_library = find_nvrtc(architectures).library if architectures else ""

    prepare_sparse_nodes(edited, capacity, [kernel.op_type for kernel in declarations])
    graph = edited.proto.graph
    operators = [node for node in sorted_nodes(graph.node, given_names(graph)) if not is_constant(node)]
    chosen = choose_nodes(edited.proto, operators, nodes, op_types)
    declared = find_declared(edited, operators, declarations)
    graft_declared(edited, operators, declared, architectures)
    if chosen is not None:
        chosen = [index for index in chosen if index not in declared]

    def plan_grafts(operators: Sequence[NodeProto], chosen: Sequence[int] | None) -> _core.Grafting:
        return _core.plan_grafts(to_core_graph(edited, operators), chosen, options)

    if host == "tensorrt":
        operators, grafting, notes = plan_for_tensorrt(edited, operators, chosen, plan_grafts)
    else:
        grafting, notes = plan_grafts(operators, chosen), []
    for note in [*notes, *grafting.notes]:
        warn(note)

    if grafts := grafting.grafts:
        graft_types = add_functions(edited, operators, grafts)
        programs = [graft.program for graft in grafts]
        payloads = _core.compile_programs(
            programs, architectures, nvrtc_library, str(cache_folder()), progress("Compiling")
        )
        trust(payloads)
        insert_grafts(edited.proto, operators, grafting, graft_types, payloads)
    elif not declared:
        warn("Nothing was grafted, so the model is unchanged.")
    if host == "tensorrt":
        require_statable(find_grafts(edited))
    return _files.hand_over(edited if output is None else _files.save(edited, output))
