"""Bar charts, laid out in percentages so that their text keeps its size at any width. No I/O."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import NamedTuple

_GRID_LINES = 4
_TICKS = 5


class Bar(NamedTuple):
    """`values` has a number for each series. A flagged bar is known to be too short. `address` opens it."""

    tick: str
    title: str
    values: Sequence[int]
    flagged: bool = False
    address: str | None = None


class Segment(NamedTuple):
    series: int
    top: float
    height: float


class Column(NamedTuple):
    bar: Bar
    left: float
    top: float
    segments: list[Segment]
    has_tick: bool


class Chart(NamedTuple):
    columns: list[Column]
    column_width: float
    grid: list[tuple[float, str]]


def bar_chart(bars: Sequence[Bar], label: Callable[[int], str], *, least_step: int = 1) -> Chart:
    # A correction can make a day's cost negative. Its title says so, and its bar is empty.
    heights = [[max(value, 0) for value in bar.values] for bar in bars]
    step = _round_step(max(map(sum, heights)), least_step)
    scale, width = 100 / (step * _GRID_LINES), 100 / len(bars)
    ticks_apart = -(-len(bars) // _TICKS)
    columns = []
    for index, (bar, values) in enumerate(zip(bars, heights, strict=True)):
        top, segments = 100.0, []
        for series, value in enumerate(values):
            if value:
                height = max(value * scale, 0.6)  # so that a little never looks like nothing
                top -= height
                segments.append(Segment(series, top, height))
        columns.append(Column(bar, index * width, top, segments, index % ticks_apart == ticks_apart // 2))
    grid = [(100 - 100 * line / _GRID_LINES, label(step * line)) for line in range(_GRID_LINES + 1)]
    return Chart(columns, width, grid)


def _round_step(highest: int, least: int) -> int:
    steps: Sequence[int] = (1, 2, 3, 5)
    rising = (least * step * int(10**power) for power in count() for step in steps)
    return next(step for step in rising if step * _GRID_LINES >= highest)
