"""The text that a trajectory leaves in the logs, and in the headers of gauge files."""

import math
import re
from typing import Any

from lqcd.files import strict_json
from lqcd.hmc.dynamics import Trajectory
from lqcd.hmc.settings import ACCEPTANCE, DERIVATIVE, HEATBATH, Determinant, GaugeAction, Settings
from lqcd.tmlqcd.file_names import OUTPUT, REVERSALS
from lqcd.tmlqcd.settings import Quarks

SOLVES, FORCES = "solves.jsonl", "forces.jsonl"
LOGS = (OUTPUT, SOLVES, REVERSALS, FORCES)

_WRITER = "hmcversion = lqcd"


def json_lines(number: int, entries: list[dict[str, Any]]) -> str:
    return "".join(strict_json({"trajectory": number, **entry}, indent=None) + "\n" for entry in entries)


def log_lines(trajectory: Trajectory, seconds: float, settings: Settings, as_tmlqcd: bool) -> dict[str, str]:
    """What a trajectory adds to each log. `as_tmlqcd` gives return_check.data that program's layout."""
    number, loops = trajectory.number, trajectory.loops
    columns = [f"{number:08} {loops.plaquette:.12f} {trajectory.dh:.12f} {trajectory.weight:e}"]
    for name in settings.fermion_names:
        columns.append(str(trajectory.iterations(name, HEATBATH, ACCEPTANCE)))
        columns.append(str(trajectory.iterations(name, DERIVATIVE)))
    columns.append(f"{trajectory.accepted:d} {seconds:e}")
    if loops.rectangle is not None:
        columns.append(f"{loops.rectangle:e}")
    forces = [{"monomial": f.monomial, "average": f.average, "largest": f.largest} for f in trajectory.forces]
    return {
        OUTPUT: " ".join(columns) + "\n",
        SOLVES: json_lines(number, trajectory.solves),
        REVERSALS: _reversal_row(trajectory, as_tmlqcd),
        FORCES: json_lines(number, forces),
    }


def _reversal_row(trajectory: Trajectory, as_tmlqcd: bool) -> str:
    if (back := trajectory.reversal) is None:
        return ""
    if not as_tmlqcd:
        return f"{trajectory.number:08} {back.dh:e} {back.links:e}\n"
    by_dh, by_h = (back.dh / whole if whole else math.nan for whole in (trajectory.dh, back.starting_energy))
    return (
        f"{trajectory.number:08} ddh = {back.dh:.4e} ddh/dh = {by_dh:.4e} ddh/H = {by_h:.4e} "
        f"ddU= {back.distance:.4e}\n"
    )


def gauge_header(settings: Settings, number: int) -> str:
    """tmLQCD's xlf-info, with the lightest sea quarks. It has no date, so a rerun gives the same bytes."""
    actions = [monomial.action for monomial in settings.monomials]
    gauge = next((each for each in actions if isinstance(each, GaugeAction)), GaugeAction(0.0, 0.0))
    sea = [each.quarks for each in actions if not isinstance(each, GaugeAction)]
    pairs = [each.quarks for each in actions if isinstance(each, Determinant)]
    none = Quarks(kappa=0.0)
    light = min(pairs or sea, key=lambda each: (-each.kappa, abs(each.two_kappa_mu or 0.0)), default=none)
    heavy = next((each for each in sea if each.doublet), none)
    masses = ((light, light.two_kappa_mu), (heavy, heavy.two_kappa_mubar), (heavy, heavy.two_kappa_epsbar))
    mu, mubar, epsbar = (mass / (2 * quarks.kappa) if mass else 0.0 for quarks, mass in masses)
    return (
        f"trajectory nr = {number}\n"
        f" beta = {gauge.beta:.12f}, kappa = {light.kappa:.12f}, mu = {mu:.12f}, c2_rec = {gauge.c1:f}\n"
        f" {_WRITER}\n mubar = {mubar:.12f}\n epsilonbar = {epsbar:.12f}"
    )


def header_trajectory(info: str) -> int | None:
    """The trajectory number in a header that lqcd-hmc wrote. Format 1 wrote nothing else there."""
    found = re.match(rf"trajectory nr = (\d{{1,15}})($|\n.*\n {_WRITER}\n)", info)
    return int(found[1]) if found else None
