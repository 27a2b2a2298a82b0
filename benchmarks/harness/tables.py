"""How a group says what to show of a record. The terminal, the page and the chart all follow it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from .record import Record


@dataclass(frozen=True)
class Column:
    title: str
    cell: Callable[[Record, str], str]
    """For a case. It is empty where nothing was measured."""


@dataclass(frozen=True)
class Table:
    heading: str
    titles: Mapping[str, str]
    """By case."""
    columns: Sequence[Column]

    def rows(self, record: Record) -> list[list[str]]:
        """The headings, then each case that has figures. With no such case there are no rows."""
        rows = [[title, *(each.cell(record, case) for each in self.columns)] for case, title in self.titles.items()]
        filled = [row for row in rows if any(row[1:])]
        return [[self.heading, *(column.title for column in self.columns)], *filled] if filled else []


@dataclass(frozen=True)
class Mean:
    """Cases whose speed-ups are averaged."""

    title: str
    cases: Collection[str]
    peers: str | None = None
    """A mean that names its peers is a headline: a row of the chart and of the README's table."""


def time(title: str, *contenders: str, digits: int = 1) -> Column:
    """Of the fastest of these contenders."""

    def cell(record: Record, case: str) -> str:
        timings = [timing for who, timing in record.timings.get(case, {}).items() if who in contenders]
        best = min(timings, key=lambda timing: timing.microseconds, default=None)
        return f"{best.microseconds:,.{digits}f}{'*' * best.includes_host_time}" if best else ""

    return Column(title, cell)


def ratio(title: str, contender: str, peer: str) -> Column:
    """How many times as fast as `peer` the contender is."""

    def cell(record: Record, case: str) -> str:
        row = record.timings.get(case, {})
        return times(row[peer].microseconds / row[contender].microseconds) if contender in row and peer in row else ""

    return Column(title, cell)


def error(title: str, contender: str, style: str) -> Column:
    def cell(record: Record, case: str) -> str:
        timing = record.timings.get(case, {}).get(contender)
        return format(timing.relative_error, style) if timing and timing.relative_error is not None else ""

    return Column(title, cell)


def figure(title: str, name: str, style: str) -> Column:
    def cell(record: Record, case: str) -> str:
        value = record.figures.get(case, {}).get(name)
        return "" if value is None else format(value, style)

    return Column(title, cell)


def times(speedup: float, digits: int = 2) -> str:
    return f"{speedup:.{digits}f}x"


def is_loss(speedup: float) -> bool:
    """Whether it prints as less than 1.00x."""
    return round(speedup, 2) < 1


SPEEDUP = Column("Speed-up", lambda record, case: times(found) if (found := record.speedups().get(case)) else "")
