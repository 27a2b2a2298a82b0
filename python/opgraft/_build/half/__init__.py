"""`build(fp16=True)` and `bf16`: converts a float32 model before it is grafted, and tries the result on the CPU."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto

from ..._core import Error
from ..._hosts.onnxruntime.stock import call
from ..._hosts.onnxruntime.support import lacks_cuda_kernel
from ..._interrupts import interruptible
from ..._kernels.declaration import Declaration
from ..._messages import counted, listed, warn
from ..._model.arrays import FLOAT_TYPES, float_limits, numpy_type, onnx_type, type_name
from ..._model.constants import OVERRIDES_IR_VERSION, raise_ir_version
from ..._model.files import Model
from ..._model.graphs import STANDARD_DOMAINS, label, standard_opset, with_inner
from ..._samples import Inputs, Shapes, make_feeds
from .choice import HEADROOM, NORMS, choose, is_product
from .flow import Step, trace
from .opset import raise_opset
from .rehearsal import open_on_cpu, rehearse
from .rewrite import rewrite
from .runnable import runnable

# The rehearsal needs Where, and the operators gained bfloat16.
_FIRST_OPSET: dict[int, int] = {TensorProto.FLOAT16: 9, TensorProto.BFLOAT16: 13}
_FREE_SIZES = (8, 32, 3)


class _Trial(NamedTuple):
    feeds: dict[str, Any]
    expected: dict[str, Any]
    is_foreign: bool = False
    """The model runs only as `runnable` makes it."""


def half_type(fp16: bool, bf16: bool) -> int | None:
    if fp16 and bf16:
        raise Error("A model is converted to one half type. Choose either --fp16 or --bf16.")
    return TensorProto.FLOAT16 if fp16 else TensorProto.BFLOAT16 if bf16 else None


def convert_to_half(
    model: Model, dtype: int, shapes: Shapes | None, inputs: Inputs | None, kernels: Sequence[Declaration]
) -> None:
    """Edits the model, and warns of what that does to its outputs. Its functions are left as they are."""
    name = type_name(dtype)
    trial = _try_original(model, kernels, shapes, inputs)
    raise_ir_version(model.proto, OVERRIDES_IR_VERSION)
    if 0 < standard_opset(model.proto) < _FIRST_OPSET[dtype]:
        raise_opset(model, _FIRST_OPSET[dtype], name)
    opset = standard_opset(model.proto)
    main = trace(model.proto.graph, opset)
    has_kernel = partial(_has_kernel, dtype, opset)
    chosen = choose(model, main, dtype, has_kernel)
    products = [step for step in main.all_steps() if is_product(step)]
    if unconverted := sorted({step.op for step in products if not has_kernel(step)}):
        warn(f"At opset {opset}, ONNX Runtime has no {name} form of {listed(unconverted)}, which stays in float32.")
    if not (count := len(chosen.intersection(products))):
        warn(f"Nothing was converted to {name}: the model has no float32 product or convolution that can take it.")
        return
    originals = rewrite(model, main, chosen, dtype)
    done = f"Converted {count} of {counted(len(products), 'product')} to {name}"
    if isinstance(trial, Error):
        warn(f"{done}, but could not check that nothing overflows. {trial}")
        return
    tried, lacking = runnable(model, kernels, originals) if trial.is_foreign else (model, [])
    outputs, peaks = rehearse(tried, originals, dtype, trial.feeds)
    expected = {name: each for name, each in trial.expected.items() if name in outputs}
    if any(not originals.keys().isdisjoint(node.output) for node in with_inner(lacking)):
        gap = f"could not check that nothing overflows after the {lacking[0].op_type} node {label(lacking[0])!r}"
        cause = "The CPU cannot run that node. Give it an ONNX function, or a kernel with an ONNX reference."
        if inputs:
            raise Error(f"The conversion cannot be checked on the inputs past {label(lacking[0])!r}. {cause}")
        warn(f"{done}, but {gap}. {cause}")
    if not peaks or not expected:
        return
    data = "your inputs" if inputs else "made-up inputs"
    subject, peak = _check_peaks(peaks, dtype, data)
    output, difference = _largest_difference(outputs, expected, dtype, data)
    advice = "" if inputs else " Pass --inputs to check on real ones."
    warn(
        f"{done}. On {data}, the outputs differ from the original's by at most {difference:.2%}, in {output!r}, and "
        f"the largest {name} tensor is {subject}, at {peak:,.5g}.{advice}"
    )


def _try_original(
    model: Model, kernels: Sequence[Declaration], shapes: Shapes | None, inputs: Inputs | None
) -> _Trial | Error:
    """Or why not even a part of it runs on the CPU. Made-up inputs may well be no valid ones for a foreign node."""
    try:
        session = open_on_cpu(model)
    except Error:
        try:
            return _run(model, open_on_cpu(runnable(model, kernels)[0]), shapes, inputs)._replace(is_foreign=True)
        except Error as error:
            if inputs:
                raise Error(f"The conversion cannot be checked on the inputs, so leave them out. {error}") from error
            return error
    return _run(model, session, shapes, inputs)


def _run(model: Model, session: Any, shapes: Shapes | None, inputs: Inputs | None) -> _Trial:
    def attempt(size: int) -> _Trial:
        feeds = make_feeds(model, [], shapes, inputs, size)
        return _Trial(feeds, interruptible(lambda: call(session, feeds)))

    for size in _FREE_SIZES[:-1]:
        with suppress(Error):
            return attempt(size)
    try:
        return attempt(_FREE_SIZES[-1])
    except Error as error:
        advice = "" if inputs else " A conversion is checked on made-up inputs, unless you pass --inputs or --shapes."
        raise Error(f"{str(error).strip()}{advice}") from error


def _has_kernel(dtype: int, opset: int, step: Step) -> bool:
    """In the CUDA provider, so that the model opens with or without its grafts."""
    op_type = step.node.op_type
    if step.node.domain not in STANDARD_DOMAINS:
        return dtype == TensorProto.FLOAT16 or op_type != "Gelu"
    if not onnx.defs.has(op_type, opset):
        return op_type in NORMS  # it has these before ONNX does
    schema = onnx.defs.get_schema(op_type, opset)
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    is_allowed = f"tensor({type_name(dtype)})" in allowed.get(schema.outputs[0].type_str, ())
    return is_allowed and not lacks_cuda_kernel(schema, dtype)


def _check_peaks(peaks: list[tuple[str, float]], dtype: int, data: str) -> tuple[str, float]:
    """Returns the highest. A few inputs do not show the worst case, so to come near the limit is an error too."""
    name, limit = type_name(dtype), float(float_limits(numpy_type(dtype)).max)
    for bound, problem in (
        (limit, f"overflows {name}"),
        (limit / HEADROOM, f"comes within a factor of {HEADROOM} of overflowing {name}"),
    ):
        for subject, peak in peaks:
            if peak > bound:
                raise Error(
                    f"The model {problem} on {data}. The first tensor to do so is {subject}, which reaches "
                    f"{peak:,.6g}, where the limit is {limit:,.6g}. {_remedy(dtype)}"
                )
    return max(peaks, key=lambda each: each[1])


def _largest_difference(
    outputs: Mapping[str, Any], expected: Mapping[str, Any], dtype: int, data: str
) -> tuple[str, float]:
    """The relative L2 error of floats, or else the share of elements that differ. Sequences and maps are skipped."""
    differences = dict.fromkeys(expected, 0.0)
    for name, wanted in expected.items():
        if not isinstance(wanted, np.ndarray) or not wanted.size:
            continue
        if (got := outputs[name]).shape != wanted.shape:  # rounding has changed how many boxes pass, say
            differences[name] = 1.0
        elif onnx_type(wanted) not in FLOAT_TYPES:
            differences[name] = float(np.mean(got != wanted))
        else:
            got, wanted = (each[np.isfinite(wanted)].astype(np.float64) for each in (got, wanted))
            if not np.isfinite(got).all():
                raise Error(
                    f"In {type_name(dtype)}, output {name!r} has NaN or an infinity on {data}, where the original "
                    f"has neither. No tensor overflows, so one is likely to round to zero. {_remedy(dtype)}"
                )
            differences[name] = float(np.linalg.norm(got - wanted) / (np.linalg.norm(wanted) or 1))
    return max(differences.items(), key=lambda each: each[1])


def _remedy(dtype: int) -> str:
    wider = "--bf16, which has float32's range, or " if dtype == TensorProto.FLOAT16 else ""
    return f"Nothing was written. Build with {wider}--tf32."
