"""The report's charts, as SVG to be placed in a page."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

_MOST_POINTS = 1500
_MOST_MARKERS = 400
_LONGEST_LABEL = 48
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "lqcd",
    "text.parse_math": False,  # a name may contain $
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


def counts_by_version(counts: Mapping[str, Mapping[int, tuple[int, bool]]]) -> str:
    """A line for each solve, through its iterations and convergence by version number."""

    def draw(axes: Axes) -> list[Any]:
        lines = []
        for index, points in enumerate(counts.values()):
            iterations, converged = zip(*points.values(), strict=True)
            lines.append(_counts(axes, list(points), iterations, converged, index, marker="o"))
        return lines

    return _chart("Iterations by version", "version", "iterations", list(counts), draw)


def counts_by_occurrence(title: str, versions: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> str:
    """A line for each version, through the iterations and convergence of one kind of solve."""

    def draw(axes: Axes) -> list[Any]:
        return [
            _counts(axes, np.arange(1, np.size(counts) + 1), counts, converged, index, marker=".")
            for index, (counts, converged) in enumerate(versions.values())
        ]

    return _chart(title, "occurrence", "iterations", list(versions), draw)


def residual_histories(title: str, versions: Mapping[str, Mapping[str, Any]]) -> str:
    def draw(axes: Axes) -> list[Any]:
        lines = []
        for index, history in enumerate(versions.values()):
            colour = COLOURS[index % len(COLOURS)]
            x, y = _logarithmic(list(zip(history["iterations"], history["residuals"], strict=False)))
            lines += axes.plot(*_thinned(x, y, _MOST_POINTS), color=colour, linewidth=1)
            x, y = _logarithmic([(u["iteration"], u.get("residual")) for u in history.get("updates") or []])
            if len(x):
                x, y = _thinned(x, y, _MOST_MARKERS)
                axes.plot(
                    x, y, "o", color=colour, markersize=3.5, markerfacecolor="white", gid=f"updates-{index}"
                )
        axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        axes.yaxis.set_major_formatter(lambda exponent, _: f"1e{exponent:g}")
        return lines

    return _chart(title, "iteration", "relative residual", list(versions), draw)


def _logarithmic(points: Sequence[tuple[int, float | None]]) -> tuple[NDArray[Any], NDArray[Any]]:
    x, y = np.array(points, float).reshape(-1, 2).T
    shown = np.isfinite(y) & (y > 0)
    return x[shown], np.log10(y[shown])


def _counts(
    axes: Axes, x: ArrayLike, counts: ArrayLike, converged: ArrayLike, index: int, marker: str
) -> Any:
    x, counts, failed = np.asarray(x), np.asarray(counts), ~np.asarray(converged, bool)
    style: dict[str, Any] = {"color": COLOURS[index % len(COLOURS)], "clip_on": False, "in_layout": False}
    (line,) = axes.plot(
        *_thinned(x, counts, _MOST_POINTS), marker=marker if len(x) <= 100 else "", lw=1.2, **style
    )
    axes.plot(*_thinned(x[failed], counts[failed], _MOST_MARKERS), "x", markersize=11, **style)
    axes.update_datalim([(x[0], 0)])
    line.sticky_edges.y.append(0)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return line


def _thinned(x: NDArray[Any], y: NDArray[Any], most: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The highest point of each stretch and the two ends, so that thinning hides no outlier."""
    if len(x) <= most:
        return x, y
    edges = np.linspace(0, len(x), most + 1).astype(int)
    kept = np.unique([0, len(x) - 1, *(a + y[a:b].argmax() for a, b in pairwise(edges))])
    return x[kept], y[kept]


def _chart(title: str, x: str, y: str, labels: Sequence[str], draw: Callable[[Axes], list[Any]]) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, with fonts of its own
        figure = Figure(figsize=(5.6, 3.1 + 0.18 * len(labels)), layout="constrained")
        axes = figure.subplots()
        lines = draw(axes)
        axes.set_title(_label(title), loc="left", fontweight="bold")
        axes.set(xlabel=x, ylabel=y)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, nbins=8, min_n_ticks=1, steps=[1, 2, 5, 10]))
        figure.legend(lines, [_label(label) for label in labels], loc="outside lower left")
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + svg.getvalue().partition("<svg")[2]


def _label(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else f"{text[:20]}...{text[23 - _LONGEST_LABEL :]}"
