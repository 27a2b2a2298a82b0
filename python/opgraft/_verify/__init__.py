"""`opgraft.verify`: compares each graft's kernels with the nodes that they replace."""

from collections.abc import Mapping, Sequence
from typing import Any

from .._arrays import Array
from .._constants import constants, values
from .._devices import Device, open_device
from .._files import Model, ModelLike, load
from .._grafts import Graft, require_grafts
from .._messages import progress
from .._run import execute
from .._samples import Inputs, Shapes, make_feeds
from .check import GraftCheck
from .compare import Tolerance
from .report import GraftReport, Report
from .sizes import choose_cases

__all__ = ["Report", "verify"]


def verify(
    grafted: ModelLike,
    device: str | None = None,
    *,
    shapes: Shapes | None = None,
    inputs: Inputs | None = None,
    atol: float | None = None,
    rtol: float | None = None,
) -> Report:
    """Runs each graft's kernels, and compares the results with its original nodes evaluated in float64.

    By default each graft runs alone, at sizes 0, 1, odd and large. Given `shapes` or `inputs`, the whole model runs
    once instead, and each graft is checked on the tensors that reach it.

    Args:
        grafted: A path or an `onnx.ModelProto`.
        device: "cuda" or "emulator". By default the GPU, or without one the emulator if this process built the model.
            The emulator runs the source that the model carries as native code.
        shapes: Shapes of the model's inputs and values of its named sizes, such as `{"x": (2, 3), "batch": 2}`.
        inputs: Arrays by input name, or the path of an .npz file.
        atol: With `rtol`, replaces the tolerance that is otherwise worked out for each element.
        rtol: See `atol`. When only one of the two is given, the other is 0.

    Raises:
        Error: The check cannot be made. A wrong result is no error: see `Report.passed`.
    """
    tolerance = Tolerance(atol, rtol)
    model = load(grafted)
    grafts = require_grafts(model)
    feeds = None if shapes is None and inputs is None else make_feeds(model, grafts, shapes, inputs)
    opened = open_device(device, grafts)
    if feeds is None:
        reports = _check_alone(model, grafts, opened, tolerance)
    else:
        reports = _check_in_model(model, grafts, feeds, opened, tolerance)
    return Report(opened.kind, opened.title, str(tolerance), reports)


def _check_alone(model: Model, grafts: Sequence[Graft], device: Device, tolerance: Tolerance) -> list[GraftReport]:
    fixed = constants(model)
    first_with_code: dict[tuple[str, ...], str] = {}
    work = []
    for graft in grafts:
        code = (graft.node.op_type, *graft.program.sources)
        report = GraftReport(graft.name, graft.node.op_type, same_as=first_with_code.get(code))
        first_with_code.setdefault(code, graft.name)
        is_weight = [name in fixed for name in graft.node.input]
        work.append((graft, report, choose_cases(graft.program, is_weight, device.kind, brief=bool(report.same_as))))

    advance, done, total = progress("Verifying"), 0, sum(len(cases) for _, _, cases in work)
    advance(done, total)
    for graft, report, cases in work:
        check = GraftCheck(graft, device, tolerance)
        weights = {index: values(model, fixed[name]) for index, name in enumerate(graft.node.input) if name in fixed}
        for seed, case in enumerate(cases):
            report.cases.append(check.on_made_up_data(case, weights, seed))
            done += 1
            advance(done, total)
    return [report for _, report, _ in work]


def _check_in_model(
    model: Model, grafts: Sequence[Graft], feeds: Mapping[str, Any], device: Device, tolerance: Tolerance
) -> list[GraftReport]:
    reports: list[GraftReport] = []
    advance = progress("Verifying")

    def check(graft: Graft, inputs: list[Array]) -> list[Array]:
        case, outputs = GraftCheck(graft, device, tolerance).on_inputs(inputs)
        reports.append(GraftReport(graft.name, graft.node.op_type, [case]))
        advance(len(reports), len(grafts))
        return outputs

    advance(0, len(grafts))
    execute(model, grafts, feeds, check)
    return reports
