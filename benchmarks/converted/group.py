from ..harness.group import Group, add_cases
from ..harness.record import ONNXRUNTIME, OURS
from ..harness.tables import SPEEDUP, Table, error, ratio, time

UNMERGED, FLOAT16 = "opgraft-unmerged", "torch-float16"
BATCH, TOKENS = 64, 256
DEPTH, COLUMNS = 4096, 14336

ENCODERS = {
    "minilm_fp16": "Float32, built with `--fp16`",
    "minilm_bf16": "Float32, built with `--bf16`",
    "minilm_optimised": "Float16, from ONNX Runtime's optimiser",
    "minilm_int8": "Int8, from ONNX Runtime's dynamic quantiser",
}
DECODERS = {"merged": "Llama, one step at a batch of 1"}
PACKED = {f"packed_{block}_{rows}": (block, rows) for block in (32, 128) for rows in (1, 16, 128, 2048)}
"""The size of a block of weights, and the rows."""

GROUP = Group(
    __package__,
    "Converted models",
    "Times float32, optimised, quantised and merged models against ONNX Runtime. It needs torch and transformers.",
    {
        "encoders": Table(
            f"MiniLM, {BATCH} x {TOKENS}",
            ENCODERS,
            [
                time("opgraft", OURS, digits=0),
                time("ONNX Runtime", ONNXRUNTIME, digits=0),
                SPEEDUP,
                error("Our error", OURS, ".4f"),
                error("Its error", ONNXRUNTIME, ".4f"),
            ],
        ),
        "merged": Table(
            "Decoder",
            DECODERS,
            [
                time("opgraft, merged", OURS, digits=0),
                time("opgraft, unmerged", UNMERGED, digits=0),
                time("ONNX Runtime, merged", ONNXRUNTIME, digits=0),
                ratio("Merged over unmerged", OURS, UNMERGED),
                SPEEDUP,
            ],
        ),
        "packed": Table(
            f"MatMulNBits, 4 bits, {DEPTH:,} x {COLUMNS:,}",
            {name: f"{rows:,} row{'s' * (rows > 1)}, blocks of {block}" for name, (block, rows) in PACKED.items()},
            [
                time("opgraft", OURS),
                time("ONNX Runtime", ONNXRUNTIME),
                time("Float16 weights", FLOAT16),
                ratio("Over ONNX Runtime", OURS, ONNXRUNTIME),
                ratio("Over float16", OURS, FLOAT16),
            ],
        ),
    },
    add_options=lambda parser: add_cases(parser, "cases", [*ENCODERS, *DECODERS, *PACKED]),
)
