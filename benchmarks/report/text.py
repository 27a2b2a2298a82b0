"""A group's record, for the terminal."""

from ..harness.group import Group
from ..harness.record import Record
from .summary import Rows, means


def describe(group: Group, record: Record) -> str:
    tables = [*(table.rows(record) for table in group.tables.values()), means(group, record)]
    notes = [f"MISSING {each}" for each in record.missing] + [f"FAILED {each}" for each in record.failures]
    if any(timing.includes_host_time for row in record.timings.values() for timing in row.values()):
        notes.insert(0, "* includes time on the host")
    heading = f"{group.title}, in microseconds\n" + ", ".join(f"{key} {value}" for key, value in record.machine.items())
    return "\n\n".join(filter(None, [heading, *map(_aligned, tables), "\n".join(notes)])) + "\n"


def _aligned(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, others, widths[1:])]) for first, *others in rows
    )
