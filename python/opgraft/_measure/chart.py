"""Draws pairs of times as bars."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._core import Error
from .._model.files import FilePath, check_replaceable, replacing
from .._tables import short

Bar = tuple[str, float | None, float]
"""A label, and the microseconds without and with grafts."""

_FORMATS = (".png", ".svg", ".pdf")
_INCHES_A_BAR = 0.42
_LONGEST_TEXT = 100


def check_chart(path: FilePath) -> None:
    """Fails now rather than after the timing."""
    if Path(path).suffix.lower() not in _FORMATS:
        raise Error(f"Cannot draw {path}: the name of a chart ends in {', '.join(_FORMATS)}.")
    if not Path(path).absolute().parent.is_dir():
        raise Error(f"Cannot draw {path}: its folder does not exist.")
    check_replaceable(path)
    _figure_type()


def draw_chart(path: FilePath, title: str, panels: Sequence[Sequence[Bar]]) -> None:
    """Each panel has its own scale."""
    heights = [len(bars) + 1 for bars in panels]
    figure = _figure_type()(figsize=(10, 1 + _INCHES_A_BAR * sum(heights)), layout="constrained")
    figure.suptitle(_as_text(title))
    all_axes = figure.subplots(len(panels), squeeze=False, gridspec_kw={"height_ratios": heights})[:, 0]
    for axes, bars in zip(all_axes, panels, strict=True):
        labels, original, grafted = zip(*bars, strict=True)
        rows = range(len(bars))
        axes.barh([row - 0.2 for row in rows], [time or 0 for time in original], 0.4, color="#a0a0a0", label="original")
        ours = axes.barh([row + 0.2 for row in rows], grafted, 0.4, color="#1f77b4", label="grafted")
        axes.bar_label(ours, [f"{before / after:.2f}x" if before else "" for _, before, after in bars], padding=3)
        axes.set_yticks(rows, list(map(_as_text, labels)))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    all_axes[-1].set_xlabel("microseconds")
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside lower right", ncols=2)
    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower())


def _as_text(name: str) -> str:
    """Matplotlib reads $ as mathematics, and SVG holds no control character. A long name keeps both its ends."""
    return short(name, _LONGEST_TEXT).replace("$", r"\$")


def _figure_type() -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise Error("A chart needs matplotlib. Install it with `pip install 'opgraft[chart]'`.") from error
    return Figure
