"""Declares each kernel of kernels.cu twice: as `gallery::NAME`, which is broken, and as `repaired::NAME`."""

import numpy as np

import opgraft

KERNELS = {}


def twice(x):
    return 2 * x


def plus_next(x):
    return x + np.append(x[1:], 0)[: x.size]


def reversed_runs(x):
    return np.concatenate([run[::-1] for run in np.split(x, range(256, x.size, 256))])


def declare(op, kernel, reference=twice, arguments="x, y, n"):
    KERNELS[op] = opgraft.Kernel(
        op,
        source="kernels.cu",
        inputs={"x": "float32[n]"},
        outputs={"y": "float32[n]"},
        launches=opgraft.Launch(kernel, arguments, grid="cdiv(n, 256)", block=256),
        reference=reference,
    )


for domain, broken in (("gallery", "true"), ("repaired", "false")):
    declare(f"{domain}::WritePastEnd", f"write_past_end<{broken}>")
    declare(f"{domain}::ReadPastEnd", f"read_past_end<{broken}>", plus_next)
    declare(f"{domain}::UnwrittenTail", f"unwritten_tail<{broken}>")
    declare(f"{domain}::MissingBarrier", f"missing_barrier<{broken}>", reversed_runs)
    declare(f"{domain}::MisalignedVector", f"misaligned_vector<{broken}>")
    declare(f"{domain}::IndexOverflow", f"index_overflow<{broken}>")
    declare(f"{domain}::ProductOverflow", f"product_overflow<{broken}>")

declare("gallery::SwappedArguments", "twice", arguments="y, x, n")
declare("repaired::SwappedArguments", "twice")
declare("gallery::MissingArgument", "twice", arguments="x, n")
declare("repaired::MissingArgument", "twice")
