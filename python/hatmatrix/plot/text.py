"""Text on a plot: users' names stay text, and neither ticks nor names overprint."""

from collections.abc import Iterable
from itertools import product
from math import ceil, inf
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.text import Annotation, Text
from matplotlib.ticker import AutoLocator, ScalarFormatter

from hatmatrix.printing import printable

_LONGEST_NAME = 40
_SMALLEST_FONT = 7.0
# In units of the font's size.
_LETTER_WIDTH, _LINE_HEIGHT, _NUMBER_WIDTH = 0.65, 1.25, 3.8
# A name looks for room on this many lines above and below its point, among so many earlier names.
_LINES_TRIED, _MOST_AVOIDED = 8, 50


def literal(text: object) -> str:
    """A user's name or level, safe from matplotlib's mathtext and its rule for legend labels."""
    escaped = printable(_joined(text), keep="\n").replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def _joined(text: object) -> str:
    return ", ".join(map(str, text)) if isinstance(text, tuple) else str(text)


def short(text: object) -> str:
    """As `literal`, without the middle of a name that would crowd out the plot."""
    name, half = _joined(text), _LONGEST_NAME // 2
    return literal(name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}")


def _length_and_font(axis: Any) -> tuple[float, float]:
    """The length of an axis and the size of its ticks' font, both in points."""
    box, across = axis.axes.bbox, axis.axis_name == "x"
    font = FontProperties(size=rcParams["xtick.labelsize" if across else "ytick.labelsize"])
    return (box.width if across else box.height) * 72 / axis.figure.dpi, font.get_size_in_points()


def space_numbers(ax: Axes) -> None:
    """Short ticks, and no more of them than fit: matplotlib allows each about four digits."""
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
            formatter.set_powerlimits((-3, 5))
            formatter.set_useMathText(True)
    if isinstance(locator := ax.xaxis.get_major_locator(), AutoLocator):
        length, font = _length_and_font(ax.xaxis)
        locator.set_params(nbins=max(min(int(length / (_NUMBER_WIDTH * font)), 8), 2))


def name_ticks(axis: Any, names: Iterable[object]) -> None:
    """Names at 0, 1, ... To fit they are turned, then made smaller, and only then thinned."""
    labels, (length, font) = list(names), _length_and_font(axis)
    room = length / (len(labels) + 1)
    size = min(font, max(room / _LINE_HEIGHT, _SMALLEST_FONT))
    step = ceil(size * _LINE_HEIGHT / room - 1e-9)
    texts, style = [short(label) for label in labels[::step]], dict[str, Any](fontsize=size)
    widest = max(map(len, texts), default=0) * _LETTER_WIDTH * size
    if axis.axis_name == "x" and widest > room * step:
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        style |= slanted if room > 2 * size else {"rotation": 90}
    axis.set_ticks(range(0, len(labels), step), texts, **style)


def note(ax: Axes, lines: Iterable[str]) -> None:
    """A few lines in the upper left corner of the axes."""
    text = "\n".join(lines)
    ax.text(0.03, 0.97, text, transform=ax.transAxes, va="top", fontsize="small", in_layout=False)


class PointName(Annotation):
    """A name beside a point, inside the axes, clear of earlier text, and if it can of points.

    It finds its place each time that it is drawn, since only then is the layout known.
    """

    def __init__(self, name: object, x: float, y: float, colour: str) -> None:
        super().__init__(short(name), (x, y), (5, 0), "data", "offset points")
        self.set(fontsize="small", color=colour, va="center", in_layout=False, zorder=4)

    def draw(self, renderer: RendererBase) -> None:
        ax: Any = self.axes
        texts = list(ax.texts)
        earlier = texts[: texts.index(self)][:_MOST_AVOIDED]
        gap = 4 * ax.figure.dpi / 72
        taken = [Text.get_window_extent(text, renderer).padded(gap, 0) for text in earlier]
        if ax.get_legend() is not None:
            taken.append(ax.get_legend().get_window_extent(renderer))
        inward = -1 if ax.transData.transform(self.xy)[0] > ax.bbox.intervalx.mean() else 1
        drawn = [line.get_xydata() for line in ax.lines if line.get_gid() == "points"]
        spots = ax.transData.transform(np.vstack([self.xy, *drawn]))
        best, least = (0, inward), inf
        lines = sorted(range(-_LINES_TRIED, _LINES_TRIED + 1), key=abs)
        for line, side in product(lines, (inward, -inward)):
            # A step away from the point is as bad as hiding another, up to a few.
            if abs(line) >= least:
                break
            self._move(line, side)
            self.update_positions(renderer)
            box = Text.get_window_extent(self, renderer)
            inside = all(ax.bbox.contains(*corner) for corner in box.corners())
            cost = abs(line) + min(box.count_contains(spots), 3)
            if inside and cost < least and not box.count_overlaps(taken):
                best, least = (line, side), cost
        self._move(*best)
        super().draw(renderer)
        if best[0] and self.get_visible():
            start = self.get_transform().transform(self.get_position())
            leader = Line2D(*np.transpose([start, spots[0]]), color=self.get_color(), linewidth=0.5)
            leader.draw(renderer)

    def _move(self, line: int, side: int) -> None:
        self.xyann = (11 if line else 5) * side, line * 0.6 * float(self.get_fontsize())
        self.set_horizontalalignment("left" if side > 0 else "right")
