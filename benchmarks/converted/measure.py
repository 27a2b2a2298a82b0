"""All models are made and built first, side by side, so that nothing runs while one is timed."""

from argparse import Namespace
from collections.abc import Callable, Mapping
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import onnxruntime
import torch
from torch import Tensor, nn

import opgraft
from opgraft._hosts.library import launch_count

from ..decode import llama
from ..decode.measure import bound, time_run, widened
from ..harness.calls import Call, SessionCall, TorchCall, open_session, own_stream
from ..harness.clocks import time_contender
from ..harness.problem import DEVICE, check_rows
from ..harness.record import ONNXRUNTIME, OURS, Recorder, check_launches
from ..models.cases import Case
from ..models.networks import network
from . import sources
from .group import BATCH, COLUMNS, DECODERS, DEPTH, ENCODERS, FLOAT16, PACKED, TOKENS, UNMERGED

_LARGEST_ERRORS = {"minilm_fp16": 0.005, "minilm_bf16": 0.03, "minilm_optimised": 0.005, "minilm_int8": 0.06}
_LARGEST_PACKED_ERROR = 0.005

Forms = Future[dict[str, Path]]
"""Of one model, by contender."""
Timer = Callable[[Recorder], None]


def measure(options: Namespace, recorder: Recorder) -> None:
    recorder.note_versions(onnxruntime, torch)
    timers: list[Timer] = []
    with TemporaryDirectory() as folder:
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            for family, prepare in (
                (PACKED, _prepare_products),
                (ENCODERS, _prepare_encoders),
                (DECODERS, _prepare_decoders),
            ):
                if cases := [case for case in options.cases if case in family]:
                    with recorder.step(f"making {', '.join(cases)}"):
                        timers += prepare(cases, Path(folder), pool)
        with own_stream(), torch.no_grad():
            for timer in timers:
                with recorder.step("timing"):
                    timer(recorder)


def _export_encoder(module: nn.Module, example: Mapping[str, Tensor], path: Path) -> None:
    """As optimum does, since that is the form in which ONNX Runtime's optimiser finds attention."""
    inner: Any = module.model
    inner.set_attn_implementation("eager")
    torch.onnx.export(
        module,
        tuple(each[:2, -8:] for each in example.values()),
        path,
        dynamo=False,
        opset_version=17,
        input_names=list(example),
        output_names=["y"],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in (*example, "y")},
    )


def _prepare_encoders(cases: list[str], folder: Path, pool: Executor) -> list[Timer]:
    module, feeds = network("minilm", torch.float32), Case("MiniLM", BATCH, (TOKENS,), is_padded=True).feeds(BATCH)
    inputs = {name: torch.from_numpy(each) for name, each in feeds.items()}
    path = folder / "minilm.onnx"
    _export_encoder(module, inputs, path)
    tools: dict[str, Callable[[Path], onnx.ModelProto]] = {
        "minilm_optimised": sources.optimised,
        "minilm_int8": sources.in_int8,
    }
    timers: list[Timer] = []
    for case in cases:
        source = partial(tools.get(case, onnx.load), path)
        forms = pool.submit(
            sources.stock_and_grafted, source, folder / case, fp16=case == "minilm_fp16", bf16=case == "minilm_bf16"
        )
        timers.append(partial(_time_encoder, case, forms, module, inputs))
    return timers


def _time_encoder(case: str, forms: Forms, module: nn.Module, feeds: Mapping[str, Tensor], recorder: Recorder) -> None:
    inputs = {name: each.to(DEVICE) for name, each in feeds.items()}
    expected = module.double().to(DEVICE)(**inputs)
    for who, path in forms.result().items():
        with recorder.step(f"{case}, {who}"):
            output = torch.empty(expected.shape, dtype=torch.float32, device=DEVICE)
            call = SessionCall(open_session(onnx.load(path)), inputs, {"y": output})
            recorder.add_timing(
                case, who, time_contender(who, call, partial(check_rows, expected, _LARGEST_ERRORS[case]))
            )


def _prepare_products(cases: list[str], folder: Path, pool: Executor) -> list[Timer]:
    timers: list[Timer] = []
    for block in sorted({PACKED[case][0] for case in cases}):
        rows = {case: PACKED[case][1] for case in cases if PACKED[case][0] == block}
        forms = pool.submit(
            sources.stock_and_grafted, partial(sources.packed_product, block), folder / f"packed_{block}"
        )
        timers.append(partial(_time_products, rows, forms))
    return timers


def _time_products(cases: Mapping[str, int], forms: Forms, recorder: Recorder) -> None:
    models = {who: onnx.load(path) for who, path in forms.result().items()}
    codes, scales = (torch.tensor(each, device=DEVICE) for each in sources.codes_and_scales(models[ONNXRUNTIME]))
    steps = torch.stack([codes & 15, codes >> 4], -1).view(COLUMNS, codes.shape[1], -1).double() - 8
    exact = (steps * scales.view(COLUMNS, -1, 1)).view(COLUMNS, DEPTH)
    rounded, sessions = exact.half(), {who: open_session(model) for who, model in models.items()}
    for case, rows in cases.items():
        torch.manual_seed(rows)
        x = torch.randn(rows, DEPTH, dtype=torch.float16, device=DEVICE)
        check = partial(check_rows, x.double() @ exact.T, _LARGEST_PACKED_ERROR)
        calls: dict[str, Call] = {
            who: SessionCall(each, {"x": x}, {"y": x.new_empty(rows, COLUMNS)}) for who, each in sessions.items()
        }
        calls[FLOAT16] = TorchCall(lambda x, w: (x @ w.T,), x, rounded)
        for who, call in calls.items():
            with recorder.step(f"{case}, {who}"):
                recorder.add_timing(case, who, time_contender(who, call, check))


def _prepare_decoders(cases: list[str], folder: Path, pool: Executor) -> list[Timer]:
    weights, path = llama.make_weights(DEVICE), folder / "decoder.onnx"
    onnx.save(llama.onnx_model(weights, fuses_norms=False), path)
    merged = pool.submit(sources.stock_and_grafted, partial(sources.merged, path), folder / "merged")
    unmerged = pool.submit(sources.stock_and_grafted, partial(onnx.load, path), folder / "unmerged")
    return [partial(_time_decoder, case, merged, unmerged, weights) for case in cases]


def _time_decoder(case: str, merged: Forms, unmerged: Forms, weights: llama.Tensors, recorder: Recorder) -> None:
    """A time is one call and its wait, since an If costs host time, and cannot be replayed in a CUDA graph."""
    expected = llama.step(widened(weights), widened(llama.make_inputs(1, DEVICE)))
    for who, path in {UNMERGED: unmerged.result()[OURS], **merged.result()}.items():
        with recorder.step(f"{case}, {who}"):
            condition = {} if who == UNMERGED else {sources.CONDITION: torch.tensor([True])}
            session = opgraft.session(path, ["CUDAExecutionProvider"])
            call, output = bound(session, llama.make_inputs(1, DEVICE) | condition)
            before = launch_count()
            call()
            check_launches(who, launch_count() - before)
            recorder.add_timing(case, who, time_run((call, output), expected))
