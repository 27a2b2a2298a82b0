"""The results file: for each group, the run that the performance page shows."""

import json
from dataclasses import dataclass

import opgraft

from .files import ROOT, locked, write_whole
from .record import Record

PATH = ROOT / "benchmarks" / "results.json"


@dataclass(frozen=True)
class Entry:
    shown: Record
    later_attempt: Record | None = None
    """A run that failed or lacked a peer, and so would have lost some of the figures that are shown."""


def read() -> dict[str, Entry]:
    """By group."""
    if not PATH.exists():
        return {}
    try:
        return {
            name: Entry(**{key: Record.from_dict(record) for key, record in entry.items()})
            for name, entry in json.loads(PATH.read_text(encoding="utf-8")).items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise opgraft.Error(f"{PATH} is damaged ({error!r}). Restore it with git, or delete it.") from error


def add(group: str, record: Record) -> None:
    """Leaves the other groups as they are."""
    with locked(PATH.parent):
        entries = read()
        old = entries.get(group)
        if old and record.problems and not record.covers(old.shown):
            entries[group] = Entry(old.shown, record)
        else:
            entries[group] = Entry(record)
        content = {
            name: {key: each.to_dict() for key, each in vars(entries[name]).items() if each} for name in sorted(entries)
        }
        write_whole(PATH, json.dumps(content, indent=1) + "\n")
