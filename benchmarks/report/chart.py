"""Draws every case's speed-up as a point, on a logarithmic axis.

It writes the SVG itself: matplotlib's bytes change with its version, and a test compares the committed chart's.
"""

import math
from collections.abc import Iterator, Sequence
from xml.sax.saxutils import escape

from ..harness.tables import is_loss, times
from .summary import Series

_WIDTH, _ROW = 760, 27
_MEANS_END, _LEFT, _RIGHT, _TOP, _BOTTOM = 252, 272, 744, 30, 24
_TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
_MARGIN = 1.15
_OFFSETS = (0, -4.5, 4.5)  # so that cases with much the same speed-up can be told apart

# The background is the page's own, so each colour is about as far from white as from black.
_STYLE = """text{font:14px system-ui,-apple-system,'Segoe UI',Helvetica,Arial,sans-serif;fill:#737b85}
.small{font-size:12px}.mean{font-weight:700;fill:#2b7de9}line{stroke:#737b85}
circle{fill:#2b7de9;fill-opacity:.75}.loss{fill:#e0561f}"""


def draw_chart(rows: Sequence[Series], cards: str) -> str:
    speedups = [1, *(speedup for row in rows for speedup in row.speedups)]
    axis = _Axis(min(speedups) / _MARGIN, max(speedups) * _MARGIN)
    bottom = _TOP + _ROW * len(rows)
    size = f'width="{_WIDTH}" height="{bottom + _BOTTOM}" viewBox="0 0 {_WIDTH} {bottom + _BOTTOM}"'
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size}>',
        f"<style>{_STYLE}</style>",
        _text(0, 16, f"Speed-up over the fastest peer, on {cards}", "small"),
        *_legend(),
        *axis.draw(bottom),
    ]
    for index, row in enumerate(rows):
        elements += _draw_row(row, _TOP + _ROW * (index + 0.5), axis)
    return "\n".join([*elements, "</svg>\n"])


class _Axis:
    def __init__(self, least: float, most: float) -> None:
        self._least, self._most = least, most

    def x(self, speedup: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * math.log(speedup / self._least, self._most / self._least)

    def draw(self, bottom: int) -> Iterator[str]:
        for tick in _TICKS:
            if self._least <= tick <= self._most:
                yield _upright(self.x(tick), _TOP, bottom, f'stroke-opacity="{1 if tick == 1 else 0.25}"')
                yield _text(self.x(tick), bottom + 17, f"{tick:g}x", "small", "middle")


def _draw_row(row: Series, y: float, axis: _Axis) -> Iterator[str]:
    yield _text(0, y + 5, row.mean.title)
    if row.has_problems:
        yield _text(_RIGHT, y - 2, "run in doubt", "small", "end")
    yield _text(_MEANS_END, y + 5, times(row.average, 1), "mean", "end")
    yield f'<line x1="{_LEFT}" x2="{_RIGHT}" y1="{y:.1f}" y2="{y:.1f}" stroke-opacity="0.15"/>'
    for index, speedup in enumerate(sorted(row.speedups, reverse=True)):  # losses are drawn on top
        offset = _OFFSETS[index % len(_OFFSETS)] if len(row.speedups) > len(_OFFSETS) else 0
        yield _point(axis.x(speedup), y + offset, is_loss(speedup))
    yield _mean_mark(axis.x(row.average), y)


def _legend() -> Iterator[str]:
    y = 12
    for x, mark, label in [
        (500, _point(500, y, loses=False), "a case"),
        (570, _point(570, y, loses=True), "a loss"),
        (636, _mean_mark(636, y), "geometric mean"),
    ]:
        yield mark
        yield _text(x + 9, y + 4, label, "small")


def _point(x: float, y: float, loses: bool) -> str:
    style = ' class="loss"' if loses else ""
    return f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5"{style}/>'


def _mean_mark(x: float, y: float) -> str:
    return _upright(x, y - 9, y + 9, 'stroke-width="2.5"')


def _upright(x: float, top: float, bottom: float, style: str) -> str:
    return f'<line x1="{x:.1f}" x2="{x:.1f}" y1="{top:.1f}" y2="{bottom:.1f}" {style}/>'


def _text(x: float, y: float, content: str, style: str = "label", anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{style}" text-anchor="{anchor}">{escape(content)}</text>'
