"""The report's charts, as SVG to be placed in a page."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, TypeVar

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogFormatter, MaxNLocator
from numpy.typing import NDArray

from lqcd.records import History

_Data = TypeVar("_Data")

_MOST_POINTS = 1500
_MOST_MARKERS = 400
_LONGEST_LABEL = 56
_LARGEST_VALUE = 1e100
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "lqcd",
    "text.parse_math": False,  # A name may contain a dollar sign.
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
}
# Okabe and Ito's colours, which stay distinct with colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#888888")


Line = tuple[NDArray[Any], NDArray[Any]]


@dataclass
class Counts:
    places: NDArray[Any]
    values: NDArray[Any]
    converged: NDArray[Any]
    refreshed: NDArray[Any] = field(default_factory=lambda: np.zeros(0, int))
    """The indices of the solves that had a new multigrid set-up."""


def counts(title: str, x: str, y: str, lines: Mapping[str, Counts]) -> str:
    def draw(axes: Axes, index: int, line: Counts) -> Line2D:
        style: dict[str, Any] = _style(index) | {"clip_on": False}
        marker = "o" if x == "version" else "." if len(line.places) <= 100 else ""
        (drawn,) = axes.plot(
            *_thinned(line.places, line.values, _MOST_POINTS), marker=marker, lw=1.2, **style
        )
        for rows, shape, size, name in (
            (line.converged == 0, "x", 11, "failed"),
            (line.refreshed, "v", 6, "refreshed"),
        ):
            if len(places := line.places[rows]):
                points = _thinned(places, line.values[rows], _MOST_MARKERS)
                axes.plot(*points, shape, markersize=size, gid=f"{name}-{index}", **style)
        axes.update_datalim([(line.places[0], 0)])
        drawn.sticky_edges.y.append(0)
        axes.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
        return drawn

    return _chart(title, x, y, lines, draw)


def along_chain(
    title: str, y: str, lines: Mapping[str, Line | None], dashed: Mapping[str, Line | None] | None = None
) -> str:
    """Draw a quantity by trajectory. Dashed lines lie far above, so they make the axis logarithmic."""

    def draw(axes: Axes, index: int, line: Line) -> Line2D:
        if dashed:
            axes.set_yscale("log")
            # The usual labels are TeX, which is off here.
            axes.yaxis.set(major_formatter=LogFormatter(), minor_formatter=LogFormatter())
            if above := list(dashed.values())[index]:
                axes.plot(*_plottable(above, least=1e-100), "--", lw=1, **_style(index))
        elif line[1].dtype.kind == "i":
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        points = _plottable(line, least=1e-100 if dashed else -_LARGEST_VALUE)
        return axes.plot(*points, marker="." if len(line[0]) <= 100 else "", lw=1.2, **_style(index))[0]

    return _chart(title, "trajectory", y, lines, draw)


def residual_histories(title: str, versions: Mapping[str, History | None], work: Sequence[float] = ()) -> str:
    """Draw residuals by iteration, or against each version's work, spread evenly over its iterations."""

    def draw(axes: Axes, index: int, history: History) -> Line2D:
        scale = work[index] / max([1, *history.iterations]) if work else 1
        x, y = _logarithmic(list(zip(history.iterations, history.residuals, strict=False)))
        (line,) = axes.plot(*_thinned(scale * x, y, _MOST_POINTS), linewidth=1, **_style(index))
        x, y = _logarithmic([(update.iteration, update.residual) for update in history.updates or []])
        if len(x):
            ring: dict[str, Any] = {"markersize": 3.5, "markerfacecolor": "white", "gid": f"updates-{index}"}
            axes.plot(*_thinned(scale * x, y, _MOST_MARKERS), "o", **ring, **_style(index))
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(lambda exponent, _: f"1e{exponent:g}")
        return line

    return _chart(title, "work" if work else "iteration", "relative residual", versions, draw)


def _style(index: int) -> dict[str, Any]:
    return {"color": COLOURS[index % len(COLOURS)], "in_layout": False}


def _plottable(line: Line, least: float) -> Line:
    shown = (line[1] >= least) & (line[1] <= _LARGEST_VALUE)
    return _thinned(line[0][shown], line[1][shown], _MOST_POINTS)


def _logarithmic(points: Sequence[tuple[int, float | None]]) -> tuple[NDArray[Any], NDArray[Any]]:
    x, y = np.array(points, float).reshape(-1, 2).T
    shown = np.isfinite(y) & (y > 0)
    return x[shown], np.log10(y[shown])


def _thinned(x: NDArray[Any], y: NDArray[Any], most: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """At most `most` points. The extremes of each stretch are kept, so that thinning hides no outlier."""
    if len(x) <= most:
        return x, y
    edges = np.linspace(0, len(x), most // 2 + 1).astype(int)
    extremes = [a + row for a, b in pairwise(edges) for row in (y[a:b].argmin(), y[a:b].argmax())]
    kept = np.unique([0, len(x) - 1, *extremes])
    return x[kept], y[kept]


def _chart(
    title: str, x: str, y: str, data: Mapping[str, _Data | None], draw: Callable[[Axes, int, _Data], Line2D]
) -> str:
    """Draw a line for each label that has data. A label has the same colour in every chart."""
    labels = [label for label in data if data[label] is not None]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Data has no positive")
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the text in its own fonts.
        figure = Figure(figsize=(5.6, 3.1 + 0.18 * len(labels)), layout="constrained")
        axes = figure.subplots()
        lines = [draw(axes, index, each) for index, each in enumerate(data.values()) if each is not None]
        axes.set_title(_label(title), loc="left", fontweight="bold")
        axes.set(xlabel=x, ylabel=y)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=8, min_n_ticks=1, steps=[1, 2, 5, 10]))
        figure.legend(lines, [_label(label) for label in labels], loc="outside lower left")
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + svg.getvalue().partition("<svg")[2]


def _label(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[:20]}...{text[23 - _LONGEST_LABEL :]}"
