from ..harness.group import Group
from ..harness.record import OURS
from ..harness.tables import Table, figure, time

CHANNELS = 16
SCAN_COUNTS = {"one_scan": 1, "ten_scans": 10}

GROUP = Group(
    __package__,
    "Growth of a sparse layer",
    "Measures how one sparse layer's time and scratch grow with its rows, and checks it against float64.",
    {
        "times": Table(
            f"Submanifold layer, {CHANNELS} channels",
            {name: f"A batch of {count}" for name, count in SCAN_COUNTS.items()},
            [
                figure("Rows", "rows", ",.0f"),
                time("opgraft", OURS),
                figure("Scratch, MB", "scratch_megabytes", ".0f"),
                figure("Growth of time", "time_growth", ".1f"),
                figure("Growth of scratch", "scratch_growth", ".1f"),
            ],
        )
    },
)
