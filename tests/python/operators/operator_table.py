"""Writes the manual's table of operators: python tests/python/operators/operator_table.py"""

from collections import Counter, defaultdict
from pathlib import Path

import onnx
from operator_support import expanded_operators, shape_inputs

from opgraft import _core

PAGE = Path(__file__).parents[3] / "docs" / "supported-operators.md"
COMMAND = "python tests/python/operators/operator_table.py"
ONNX_RELEASE = "ONNX " + ".".join(onnx.__version__.split(".")[:2])

FIRST_OPSET = 7
MANUALS = {
    "recurrent": "recurrent.md",
    "sparse_attention": "sparse-attention.md",
    "sparse_conv": "sparse-convolution.md",
}

HEAD = """\
# Supported operators

<!-- Written by `{command}`. Do not edit. -->

What `opgraft build` does with each operator of {release}, and with the built-ins' own.

| How | Count | Meaning |
|---|---:|---|
| Generated | {Generated} | A kernel is [generated](operators.md) from its formula, and fuses with its neighbours |
| Expanded | {Expanded} | The same, from the [function](operators.md#functions) that ONNX defines it as |
| Built-in | {Built} | It has tuned kernels of its own |
| Host | {Host} | The host keeps it, unless you [write its kernel](getting-started.md#a-kernel-of-your-own) |

An input that *decides a shape* must be a constant, or be computed from constants and shapes.
[What is refused](operators.md#what-is-refused) lists the types and the few attributes that keep a node with the host.

| Operator | How | Opsets | Inputs that decide a shape |
|---|---|---|---|
"""


def opsets(versions):
    """From an operator's schemas, oldest first."""
    first = max(versions[0].since_version, FIRST_OPSET)
    return f"{first} to {versions[-1].since_version - 1}" if versions[-1].deprecated else f"{first} and later"


def rows():
    history = defaultdict(list)
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if not schema.domain and schema.name != "Constant":
            history[schema.name].append(schema)
    builtins = _core.builtin_operators()
    ways = dict.fromkeys(history, "Host") | dict.fromkeys(expanded_operators(), "Expanded")
    ways |= dict.fromkeys(_core.supported_operators(), "Generated")
    ways |= {op_type: f"[Built-in]({MANUALS[builtin]})" for op_type, builtin in builtins.items()}

    for op_type in sorted(ways, key=lambda name: ("::" in name, name.lower())):
        if ways[op_type] == "Host" or op_type not in history:
            yield op_type, ways[op_type], "", ""
        else:
            inputs = history[op_type][-1].inputs
            names = ", ".join(f"`{inputs[at].name}`" for at in shape_inputs(op_type))
            yield op_type, ways[op_type], opsets(history[op_type]), names


def page():
    table = list(rows())
    counts = Counter("Built" if "Built-in" in way else way for _, way, _, _ in table)
    lines = (" ".join(f"| `{op_type}` | {' | '.join(cells)} |".split()) for op_type, *cells in table)
    return HEAD.format(command=COMMAND, release=ONNX_RELEASE, **counts) + "".join(f"{line}\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page())
