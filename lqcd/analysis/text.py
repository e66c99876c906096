"""An analysis in words, which are the same in the terminal and in the tracker's report."""

import math

from lqcd.analysis.ensemble import Analysis

HEADINGS = ("observable", "mean", "tau_int", "measurements", "")

_TITLES = {"exp_minus_dh": "exp(-dH)", "pcac_mass": "PCAC mass", "pion_mass": "pion mass"}


def with_error(value: float, error: float | None) -> str:
    """The usual notation, in which 0.62424(26) has the error 0.00026."""
    if not error or not 1e-13 < error < 1e6:
        return f"{value:.6g}" + (f" +- {error:.2g}" if error else "")
    decimals = max(0, 1 - math.floor(math.log10(float(f"{error:.2g}"))))
    digits = f"{error:.1f}" if decimals == 1 else f"{error * 10**decimals:.0f}"
    return f"{value:.{decimals}f}({digits})"


def table_rows(analysis: Analysis) -> list[tuple[str, ...]]:
    return [
        (
            _TITLES.get(name, name),
            with_error(each.value, each.error),
            "-" if each.tau_int is None else with_error(each.tau_int, each.tau_int_error),
            str(each.measurements),
            "" if each.trusted else "error not trusted",
        )
        for name, each in analysis.estimates.items()
    ]


def remarks(analysis: Analysis) -> list[str]:
    skipped = " + ".join(map(str, analysis.skipped))
    lines = [f"Trajectories: {analysis.trajectories}, after {skipped} that are skipped."]
    if analysis.fit_range:
        lines.append("The masses are from the time slices {} to {}.".format(*analysis.fit_range))
    return lines + [f"Note: {note}." for note in analysis.notes]
