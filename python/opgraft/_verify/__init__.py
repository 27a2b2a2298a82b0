"""`opgraft.verify`: runs kernels in ways that bring out their faults, and compares their values with a reference."""

from .. import _core
from .._core import Error
from .._hosts import find_host
from .._hosts.devices import choose_device, require_gpu
from .._hosts.onnxruntime.stock import CUDA, INSTALL_GPU_BUILD, has_cuda_provider
from .._kernels.loading import Kernels, load_kernels
from .._model.files import FilePath, ModelLike, check_scratch_room, load
from .._model.grafts import Graft, find_grafts, require_grafts
from .._model.random import replayable
from .._samples import NODE_KEY, Inputs, Shapes, load_inputs, make_feeds
from .campaign import Campaign
from .compare import Limits, Tolerance
from .report import Report
from .saved import saved_case
from .subjects import GraftSubject, Subject, library_subjects
from .whole import Original
from .worker import Worker

__all__ = ["Report", "verify"]


def verify(
    grafted: ModelLike,
    device: str | None = None,
    *,
    against: ModelLike | None = None,
    host: str | None = None,
    kernels: Kernels = None,
    library: FilePath | None = None,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    atol: Limits = None,
    rtol: Limits = None,
    huge: bool | None = None,
    timeout: float = 120,
    save_inputs: FilePath | None = None,
) -> Report:
    """Runs a model's grafts, or its nodes of an SDK library, in a child process, and reports what is wrong with them.

    By default each runs at sizes 0, 1, odd and large. Given `shapes` or `inputs`, it is checked only on the tensors
    that reach it. Then the outputs of the whole model are compared with those that the grafts' functions give.

    Args:
        grafted: A path or an `onnx.ModelProto`.
        device: "cuda", "emulator" or, for a library's CPU side, "cpu". By default the GPU. Without one it is the CPU
            for a library, and the emulator if this process built the model. The emulator runs the source that the
            model carries as native code.
        against: The model that was grafted. The whole model is compared with it instead, in ONNX Runtime on the CPU.
        host: "onnxruntime" or "tensorrt", to run each node there as well as in our own driver.
        kernels: Declarations or the files that hold them, for their NumPy or PyTorch references and Triton's source.
        library: The path of a library built with the C++ SDK.
        shapes: Shapes of the model's inputs and values of its named sizes, such as `{"x": (2, 3), "batch": 2}`.
        inputs: Arrays by input name, or the path of an .npz file, such as one that a failure has saved.
        atol: With `rtol`, replaces the default tolerance. A number, or numbers by output name, with "" for the rest.
        rtol: See `atol`. When only one of the two is given for an output, the other is 0.
        huge: Whether to try tensors of more than 2^31 elements. By default only hand-written kernels get them.
        timeout: The seconds that one run of a kernel, or of its reference, may take.
        save_inputs: Where to save the first inputs that fail. By default in the cache; the report has the path.

    Raises:
        Error: The check cannot be made. A wrong result is no error: see `Report.passed`.
    """
    tolerance = Tolerance(atol, rtol)
    model = load(grafted)
    grafts = find_grafts(model) if library else require_grafts(model)
    declarations = load_kernels(kernels)
    given = None if inputs is None else load_inputs(model, inputs)
    replays = given is not None and NODE_KEY in given
    feeds = None if replays or (shapes is None and given is None) else make_feeds(model, grafts, shapes, given)
    if replays and against is not None:
        raise Error("These inputs are those of one node, and --against compares the whole model. Leave one out.")
    original = None if against is None else Original(replayable(load(against)), model)
    whole = None
    host_title = _host_title(host, device, grafts) if host else None
    kind, title = _device(device, grafts)
    if kind == "cuda" and host == "onnxruntime" and not has_cuda_provider():
        raise Error(f"This ONNX Runtime has no {CUDA}. {INSTALL_GPU_BUILD}")

    campaign = Campaign(replayable(model), kind, host, tolerance, huge, save_inputs)
    with Worker(timeout) as worker:
        alone = [GraftSubject(model, graft, declarations, kind, worker) for graft in grafts]
        subjects: list[Subject] = [*alone, *(library_subjects(model, library, kind, worker) if library else [])]
        tolerance.require_outputs([name for subject in subjects for name in subject.node.output])
        if given and replays:
            subject, arrays = saved_case(given, subjects)
            campaign.check(subject, arrays, subject.expect(arrays), exhaustive=True)
        else:
            if feeds is None and library:
                campaign.in_model_at_many_sizes(subjects)
            elif feeds is None:
                campaign.each_alone(alone)
            whole = campaign.as_a_whole(subjects, feeds, original)
            if feeds is not None:
                campaign.idle_ones_alone(alone)
    for graft in alone:
        if graft.target.hand_written and (found := campaign.reports.get(graft)) and found.passed and not found.same_as:
            found.never_ran = graft.never_ran(found.cases)
    rule = tolerance.rule(
        {subject.target.hand_written for subject in subjects}, tf32=any(each.uses_tf32 for each in alone)
    )
    report = Report(kind, title, rule, list(campaign.reports.values()), host_title, campaign.saved, whole)
    if kind == "emulator" and not report.passed:
        check_scratch_room()  # or a full disk would count against the kernel
    return report


def _device(kind: str | None, grafts: list[Graft]) -> tuple[str, str]:
    """Its kind and title. Without grafts, there is a library."""
    if grafts or kind not in (None, "cpu", "emulator") or (kind is None and _core.gpus()):
        return choose_device(kind, grafts)
    if kind == "emulator":
        raise Error("The emulator cannot run a library's compiled code. The device 'cpu' runs its CPU side.")
    return "cpu", "the CPU"


def _host_title(host: str, device: str | None, grafts: list[Graft]) -> str:
    """Raises Error unless the host is installed and can run on the device."""
    found = find_host(host)
    version = found.version()
    found.require_takes(grafts)
    # Only the CPU side of a library runs in a host without a GPU.
    if grafts or host == "tensorrt":
        if device in ("cpu", "emulator"):
            raise Error(f"The host {host!r} runs kernels only on a GPU. Leave it out, or use the device 'cuda'.")
        require_gpu(f"The host {host!r}", "Leave it out, and the device 'emulator' runs grafts on the CPU.")
    return f"{found.title} {version}"
