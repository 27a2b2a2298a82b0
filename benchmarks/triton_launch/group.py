from ..harness.group import Group
from ..harness.record import OURS
from ..harness.tables import SPEEDUP, Mean, Table, time
from .cases import KERNELS

TRITON = "triton"
LIMIT = 1.03

_TITLES = {name: case.title for cases in KERNELS.values() for name, case in cases.items()}

GROUP = Group(
    __package__,
    "Triton kernels",
    "Times the example Triton kernels as grafts inside ONNX Runtime, against the same kernels launched by Triton. "
    f"It fails if a graft takes over {LIMIT} times as long.",
    {"times": Table("Kernel", _TITLES, [time("opgraft", OURS, digits=2), time("Triton", TRITON, digits=2), SPEEDUP])},
    [Mean("Grafted Triton kernels", _TITLES, "The same kernels, launched by Triton")],
)
