"""What lqcd-solve prints for a person."""

from typing import Any

from tabulate import tabulate

from lqcd.cli.common import labelled, printable
from lqcd.geometry.lattice import show
from lqcd.problems.settings import OPTION_PREFIX, SMEARING, SOLVER_FLAGS
from lqcd.wilson.couplings import FIELD_COUPLINGS


def _settings(inputs: dict[str, Any], *names: str) -> str:
    return ", ".join(
        f"{name.removeprefix(OPTION_PREFIX)} {inputs[name]}" for name in names if inputs[name] is not None
    )


def _input_rows(inputs: dict[str, Any], dims: list[int], device: str = "") -> list[tuple[str, str]]:
    # A boundary phase in space is shown only where it is not zero.
    couplings = [name for name in FIELD_COUPLINGS if inputs[name] or not name.endswith(("_x", "_y", "_z"))]
    masses = ("two_kappa_mu", "rho", "two_kappa_mubar", "two_kappa_epsbar", "stilde_max")
    rounded = {name: f"{value:.10g}" if isinstance(value, float) else value for name, value in inputs.items()}
    problem = ("system", "source", "seed", "source_site", "source_time", *SMEARING, "guess", "shifts")
    options = [name for name in inputs if name.startswith(OPTION_PREFIX)]
    return [
        ("lattice", f"{show(dims)}, from {inputs['gauge'] or 'the built-in field'}"),
        ("operator", _settings(rounded, *couplings, *masses)),
        ("problem", _settings(inputs, *problem)),
        ("solver", f"{inputs['solver']}, {_settings(inputs, *SOLVER_FLAGS, *options)}"),
        ("machine", _settings(inputs, "backend", "grid", "transport") + device),
    ]


def describe_size(size: dict[str, Any]) -> str:
    rows, device = _input_rows(size["inputs"], size["lattice"]), size["inputs"]["backend"].upper()
    rows += [
        ("ranks", f"{size['ranks']}, each with {show(size['local_lattice'])} sites"),
        ("memory", f"{size['device_bytes_per_rank'] / 1e9:.3f} GB per rank for the solver on its {device}"),
        ("", f"{size['host_bytes_per_rank'] / 1e9:.3f} GB per rank for the arrays on the host"),
    ]
    return labelled(rows)


def describe_sizes(document: dict[str, Any]) -> str:
    return "\n\n".join(f"{printable(case['label'])}\n{describe_size(case)}" for case in document["cases"])


def describe_scan(document: dict[str, Any]) -> str:
    keys = ("label", "iterations", "work", "seconds", "solver_setup_seconds", "true_residual", "stop_reason")
    rows = [[case[key] for key in keys] for case in document["cases"]]
    headings = ("case", "iterations", "work", "seconds", "set-up", "residual", "")
    formats = ("", "", ".1f", ".3f", ".1f", ".1e")
    return printable(tabulate(rows, headings, "plain", floatfmt=formats, missingval="-"))


def describe_record(record: dict[str, Any]) -> str:
    lines = [
        labelled(_input_rows(record["inputs"], record["lattice"], f" ({record['environment']['device']})"))
    ]
    for shift in record["shifts"] or ():
        lines.append(
            f"shift {shift['shift']:<10g} {shift['stop_reason']}: "
            f"{shift['iterations']} + {shift['refinement_iterations']} iterations "
            f"({', then '.join(shift['precisions'])}), true residual {shift['true_residual']:.2e}"
        )
    for part in record["masses"] or [record]:
        if part is not record:
            lines.append(
                f"two_kappa_mu {part['two_kappa_mu']:<12.8g} {part['stop_reason']}: "
                f"{part['iterations']} iterations, true residual {part['true_residual']:.2e}"
            )
        name = "C" if part["pion_correlator"] else "PP"
        values = part["pion_correlator"] or (part["correlators"] or {}).get("PP", ())
        lines += labelled((f"{name}({t})", f"{value:.10e}") for t, value in enumerate(values)).splitlines()
    verdict = "converged" if record["converged"] else f"NOT converged ({record['stop_reason']})"
    lines += [
        f"{verdict} after {record['iterations']} iterations, true residual {record['true_residual']:.2e}",
        f"{record['seconds']:.3f} s to solve, with a work of {record['work']:.1f}, "
        f"and {record['setup_seconds']:.1f} s to set up",
    ]
    return printable("\n".join(lines))
