"""Compiles a model for one architecture, and checks that each plan has the code that it claims and can be launched."""

import json
import operator
import re
import struct
from dataclasses import dataclass

import numpy as np

# The oldest and the newest architecture of a plan, by the first word of its label. Other plans claim them all.
CLAIMS = {
    "hopper": (90, 90),
    "cluster": (90, 999),
    **dict.fromkeys(["block", "grid", "mma", "decode"], (80, 999)),
}
PORTABLE_CLUSTER = 8
# With up to this many threads a kernel needs no launch bound, for each can have all 255 registers.
UNBOUNDED_THREADS = 256

OPERATIONS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "min": np.minimum,
    "max": np.maximum,
    "equal": lambda a, b: (a == b).astype(int).astype(object),
    "less": lambda a, b: (a < b).astype(int).astype(object),
    "floor_div": lambda a, b: a // np.where(b == 0, 1, b),
    "ceil_div": lambda a, b: -(-a // np.where(b == 0, 1, b)),
}


def first_word(label):
    return re.match(r"\w+", label)[0]


def is_claimed(case, label, architecture):
    # The library does only the products, and an attention between them keeps its kernel.
    if first_word(label) in ("cublaslt", "large") and case.has_half_attention:
        label = "mma"
    # No library serves a quantised product, so a large one keeps our kernel.
    if first_word(label) == "large" and case.is_quantised:
        label = "mma"
    if first_word(label) == "mma" and case.has_mma_on_turing:
        return True
    oldest, newest = CLAIMS.get(first_word(label), (0, 999))
    return oldest <= architecture <= newest


def most_shared_bytes(architecture, is_specific):
    """Code that is not for one architecture may also meet any later GPU, and sm_86 and sm_120 give a block 99 KB."""
    return (227 if is_specific else 99 if architecture >= 80 else 64) << 10


@dataclass(frozen=True)
class Code:
    """A module's images for one architecture."""

    cubin: bytes
    ptx: bytes | None
    is_specific: bool

    def section(self, wanted):
        """The size and the content of a section of the cubin, which is a 64-bit ELF file."""
        (table,), (width, count, names) = (
            struct.unpack_from("<Q", self.cubin, 40),
            struct.unpack_from("<3H", self.cubin, 58),
        )
        headers = [struct.unpack_from("<I20xQQ", self.cubin, table + at * width) for at in range(count)]
        for name, offset, size in headers:
            if self.cubin.startswith(wanted.encode() + b"\0", headers[names][1] + name):
                return size, self.cubin[offset : offset + size]
        return 0, b""

    def launch_bound(self, entry):
        _, records = self.section(f".nv.info.{entry}")
        assert records, f"the cubin has no kernel {entry}"
        while records:
            form, attribute, size = struct.unpack_from("<BBH", records)
            if attribute == 5:  # EIATTR_MAX_THREADS
                return int(np.prod(struct.unpack_from("<3I", records, 4)))
            records = records[4 + (size if form == 4 else 0) :]
        return UNBOUNDED_THREADS

    def static_shared_bytes(self, entry, architecture):
        size, _ = self.section(f".nv.shared.{entry}")
        # From sm_90 on the section starts with the driver's own kilobyte, which the limits already leave out.
        return max(size - 1024, 0) if architecture >= 90 else size


def read_code(manifest, blobs, architecture):
    """For each module its Code, or None."""
    modules, at = [], 0
    for module in manifest["modules"]:
        at += module["source"]
        images = {}
        for image in module["images"]:
            assert image["architecture"] == architecture
            images[image["kind"]], at = blobs[at : at + image["bytes"]], at + image["bytes"]
        is_specific = any(image.get("specific") for image in module["images"])
        modules.append(Code(images["cubin"], images.get("ptx"), is_specific) if images else None)
    return modules


def evaluate(program, rows, architecture, calls=200):
    """Each expression's values, for calls whose free sizes are spread from 1 to millions, ragged or not."""
    random, spread = np.random.default_rng(0), (calls, len(program.size_names))
    bits = random.uniform(0, 22, spread)
    bits *= np.minimum(1, 40 / (1 + bits.sum(1, keepdims=True)))  # so that a tensor's size fits 64 bits
    sizes = (2**bits).astype(int) * random.choice([1, 8], spread)
    shapes = [program.input_shapes(each) for each in sizes.tolist()]
    device = {"architecture": architecture, "multiprocessors": 132, "occupancy": 132}
    values = []
    for op, first, second in rows:
        if op in OPERATIONS:
            values.append(OPERATIONS[op](values[first], values[second]))
        elif op == "axis" and second < len(shapes[0][first]):  # the others belong to `usage`
            values.append(np.array([shape[first][second] for shape in shapes], object))
        else:
            values.append(np.full(calls, first if op == "constant" else device.get(op, 0), object))
    return values


def check_launch(launch, code, values, occupancies, architecture):
    """Whatever its plan's guard says."""
    runs = values[launch["when"]] != 0
    x, y, z = (values[size][runs] for size in launch["block"])
    assert (x * y * z).max(initial=0) <= min(code.launch_bound(launch["entry"]), 1024), "too many threads"
    assert z.max(initial=0) <= 64, "too many threads along z"

    static = code.static_shared_bytes(launch["entry"], architecture)
    shared = static + values[launch["shared_bytes"]][runs].max(initial=0)
    assert shared <= most_shared_bytes(architecture, code.is_specific), "too much shared memory"

    cluster = values[launch["cluster"]][runs].max(initial=1)
    is_asked_about = any((each["module"], each["cluster"]) == (launch["module"], cluster) for each in occupancies)
    assert cluster <= (1 if architecture < 90 else 16 if is_asked_about else PORTABLE_CLUSTER), "too large a cluster"


def check(case, architecture):
    (program,) = case.programs([architecture])
    text, blobs = program.manifest()
    manifest = json.loads(text)
    modules = read_code(manifest, blobs, architecture)
    values = evaluate(program, manifest["expressions"], architecture)

    is_unfused = any(first_word(plan["label"]) == "unfused" for plan in manifest["plans"])
    assert is_unfused == (case.has_half_attention and architecture < 80)

    for plan in manifest["plans"]:
        label, launches = plan["label"], [step for step in plan["steps"] if step["kind"] == "launch"]
        codes = [modules[launch["module"]] for launch in launches]
        assert all(codes) == is_claimed(case, label, architecture), label
        if not all(codes):
            continue
        if first_word(label) in ("cublaslt", "unfused"):
            assert any("cuBLASLt" in step["label"] for step in plan["steps"]), label
        assert any(code.is_specific for code in codes) == (first_word(label) == "hopper"), label
        for launch, code in zip(launches, codes, strict=True):
            try:
                assert (code.ptx is None) == code.is_specific, "later GPUs need PTX"
                check_launch(launch, code, values, manifest.get("occupancies", []), architecture)
            except AssertionError as error:
                error.add_note(f"In the step {launch['label']!r} of the plan {label!r}.")
                raise
