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
    ("seconds", "seconds", ".2f"),
    ("work", "work", ".0f"),
    ("rms_dh", "rms dH", ".2g"),
    ("acceptance", "acceptance", ".0%"),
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
    if summary.get("tuning"):
        lines += ["", *_tuning_lines(summary["tuning"])]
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
    titles = ["settings", "monomial", "iterations", "ratio", "work", "mean F^2", "max F^2", "dH"]
    rows = [titles + ["dH back", "links back"] * any(variant["reversibility"] for variant in variants)]
    first = {each["name"]: _forward(each) for each in variants[0]["monomials"]}
    for variant in variants:
        label = variant["settings"]
        if variant["failure"]:
            rows.append([label, variant["failure"]["monomial"], "FAILED"])
            continue
        once = [
            f"{variant['dh']:.9f}",
            *(f"{each:.1e}" for each in (variant["reversibility"] or {}).values()),
        ]
        solving = {each["name"]: each for each in variant["monomials"]}
        for name in variant["forces"] | solving:
            cost, size = ["", "", ""], ["", ""]
            if each := solving.get(name):
                ratio = f"{_forward(each) / first[name]:.2f}" if first.get(name) else ""
                cost = [str(_forward(each)), ratio, f"{each['work']:.0f}"]
            if force := variant["forces"].get(name):
                size = [f"{force['average']:.3g}", f"{force['largest']:.3g}"]
            rows.append([label, name, *cost, *size, *once])
            label, once = "", []
    samples = max(variant["totals"]["samples"] if variant["totals"] else 1 for variant in variants)
    more = f" and {samples - 1} more samples" if samples > 1 else ""
    return [f"trajectory {variants[0]['trajectory']}{more} under each setting:", *_aligned(rows, 2)]


def _totals_table(variants: Sequence[Mapping[str, Any]]) -> list[str]:
    refreshed = any(variant["totals"] and variant["totals"]["refreshes"] for variant in variants)
    columns = [column for column in _TOTALS if refreshed or column[0] != "refreshes"]
    rows = [["settings", *(title for _, title, _ in columns), "work per accepted", "ratio"]]
    for variant in sorted(
        variants, key=lambda each: (each["totals"] or {}).get("work_per_accepted", math.inf)
    ):
        if totals := variant["totals"]:
            cells = (f"{totals[key]:{spec}}" for key, _, spec in columns)
            prices = _with_error(totals, "work_per_accepted", ".0f"), _with_error(totals, "ratio", ".3f")
            rows.append([variant["settings"], *cells, *prices])
        else:
            rows.append([variant["settings"], "FAILED"])
    return ["totals for one trajectory, the cheapest setting first:", *_aligned(rows, 1)]


def _with_error(totals: Mapping[str, Any], key: str, spec: str) -> str:
    figures = (totals[key], totals[f"{key}_error"])
    return " +- ".join(f"{x:{spec if x < 1e12 else '.1e'}}" for x in figures if x is not None)


def _tuning_lines(tuning: Mapping[str, Any]) -> list[str]:
    rows = [["tuned monomial", "2KappaMu", "rho", "timescale", "its steps"]]
    for each in tuning["monomials"]:
        masses = ("" if each[key] is None else f"{each[key]:g}" for key in ("two_kappa_mu", "rho"))
        rows.append([each["name"], *masses, str(each["timescale"]), str(tuning["steps"][each["timescale"]])])
    outcome = (
        "these settings" if tuning["improved"] else "the input's own settings, since these are no cheaper"
    )
    return [*_aligned(rows, 1), "", f"{tuning['input']} has {outcome}"]


def _forward(monomial: Mapping[str, Any]) -> int:
    return sum(count for phase, count in monomial["iterations"].items() if phase in CHAIN_PHASES)


def _aligned(rows: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    alignments = ["left"] * text_columns + ["right"] * (len(rows[0]) - text_columns)
    return tabulate(rows, tablefmt="plain", colalign=alignments, disable_numparse=True).splitlines()
