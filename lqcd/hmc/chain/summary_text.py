"""The summary of a run and the table of an experiment, for a person."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from lqcd.hmc.chain.tally import PHASES
from lqcd.hmc.clock import SOLVER
from lqcd.hmc.settings import CHAIN_PHASES

_TOTALS = (
    ("iterations", "iterations", ".0f"),
    ("refreshes", "refreshes", ".3g"),
    ("solver_seconds", "solver s", ".2f"),
    ("seconds", "seconds", ".2f"),
    ("clock_seconds", "clock s", ".2f"),
    ("rms_dh", "rms dH", ".2g"),
    ("acceptance", "acceptance", ".0%"),
    ("seconds_per_accepted", "s per accepted", ".3g"),
)


def describe_run(summary: Mapping[str, Any]) -> str:
    lines = ["{folder} has {trajectories} trajectories; the plaquette is {plaquette:.6f}".format_map(summary)]
    if count := summary["trajectories_run"]:
        solving = summary["seconds_by_activity"].get(SOLVER, 0.0) / summary["seconds"]
        lines.append(
            f"ran {count} in {summary['seconds']:.1f} s, {solving:.0%} of it in the solvers, "
            f"with an acceptance of {summary['acceptance']:.0%}"
        )
        lines += [
            f"the spectrum of {each['monomial']} ran from {each['least']:.4g} to {each['most']:.4g}: "
            f"{'inside' if each['covered'] else 'OUTSIDE'} {each['stilde_min']:g} to {each['stilde_max']:g}"
            for each in summary["spectra"]
        ]
        lines += ["", *_monomial_table(summary)]
    if summary.get("experiment"):
        lines += ["", *_experiment_table(summary["experiment"]), "", *_totals_table(summary["experiment"])]
    return "\n".join(lines)


def _monomial_table(summary: Mapping[str, Any]) -> list[str]:
    monomials = summary["monomials"]
    phases = [phase for phase in PHASES if any(each["iterations"][phase] for each in monomials)]
    rows = [["iterations of", *phases, "seconds", "share"]]
    for each in monomials:
        counts = (str(each["iterations"][phase]) for phase in phases)
        rows.append([each["name"], *counts, f"{each['seconds']:.2f}", f"{each['share']:.0%}"])
    rest = 1 - sum(each["share"] for each in monomials)
    rows.append(["(shared work)", *[""] * len(phases), f"{rest * summary['seconds']:.2f}", f"{rest:.0%}"])
    return _aligned(rows, 1)


def _experiment_table(variants: Sequence[Mapping[str, Any]]) -> list[str]:
    rows = [["settings", "monomial", "iterations", "ratio", "solver s", "dH", "dH back", "links back"]]
    first = {each["name"]: _forward(each) for each in variants[0]["monomials"]}
    for variant in variants:
        label = variant["settings"]
        if variant["failure"]:
            rows.append([label, variant["failure"]["monomial"], "FAILED"])
            continue
        back = variant["reversibility"]
        once = [f"{variant['dh']:.9f}", f"{back['dh']:.1e}", f"{back['links']:.1e}"]
        for each in variant["monomials"]:
            ratio = f"{_forward(each) / first[each['name']]:.2f}" if first.get(each["name"]) else ""
            seconds = f"{each['solver_seconds']:.2f}"
            rows.append([label, each["name"], str(_forward(each)), ratio, seconds, *once])
            label, once = "", []
    samples = max(variant["totals"]["samples"] if variant["totals"] else 1 for variant in variants)
    more = f" and {samples - 1} more samples" if samples > 1 else ""
    return [f"trajectory {variants[0]['trajectory']}{more} under each setting:", *_aligned(rows, 2)]


def _totals_table(variants: Sequence[Mapping[str, Any]]) -> list[str]:
    refreshed = any(variant["totals"] and variant["totals"]["refreshes"] for variant in variants)
    columns = [column for column in _TOTALS if refreshed or column[0] != "refreshes"]
    rows = [["settings", *(title for _, title, _ in columns), "ratio"]]
    first = (variants[0]["totals"] or {}).get("seconds_per_accepted")
    for variant in variants:
        if totals := variant["totals"]:
            ratio = f"{totals['seconds_per_accepted'] / first:.3g}" if first and math.isfinite(first) else ""
            cells = (f"{totals[key]:{spec}}" for key, _, spec in columns)
            rows.append([variant["settings"], *cells, ratio])
        else:
            rows.append([variant["settings"], "FAILED"])
    return ["totals for one trajectory:", *_aligned(rows, 1)]


def _forward(monomial: Mapping[str, Any]) -> int:
    return sum(count for phase, count in monomial["iterations"].items() if phase in CHAIN_PHASES)


def _aligned(rows: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    alignments = ["left"] * text_columns + ["right"] * (len(rows[0]) - text_columns)
    return tabulate(rows, tablefmt="plain", colalign=alignments, disable_numparse=True).splitlines()
