"""The plot of lqcd-solve: each solve's residual against its work."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from lqcd.files import replacing

_LINE_STYLES = ("-", "--", ":", "-.")
_COLOURS = 10  # Matplotlib's cycle has so many


def plot_residuals(records: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    """Draw a curve for each labelled record that has a history. A cross ends one that did not converge."""
    import matplotlib
    from matplotlib.figure import Figure

    drawn = {label: record for label, record in records.items() if record["history"]}
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure = Figure(figsize=(6.4, 4 + 0.22 * len(drawn)), layout="constrained")
        axes, lines = figure.subplots(), []
        for index, record in enumerate(drawn.values()):
            # The history is that of the first mass. Its work is spread evenly over its iterations.
            work, iterations = (record["masses"] or [record])[0]["work"], record["history"]["iterations"]
            lines += axes.semilogy(
                np.multiply(iterations, work / max(iterations[-1], 1)),
                record["history"]["residuals"],
                linestyle=_LINE_STYLES[index // _COLOURS % len(_LINE_STYLES)],
                marker="" if record["converged"] else "x",
                markevery=[-1],
            )
        axes.set(
            xlabel="work, in applications of the even-odd operator in double", ylabel="relative residual"
        )
        axes.set_xlim(left=0)
        axes.grid(color="0.9")
        for text in figure.legend(lines, list(drawn), loc="outside lower left", frameon=False).get_texts():
            text.set_parse_math(False)  # a file's name may contain a dollar sign
        with replacing(path) as scratch:
            figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=110)
