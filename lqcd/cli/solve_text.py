"""What lqcd-solve prints for a person."""

from typing import Any

from lqcd.cli.common import printable
from lqcd.geometry.lattice import show
from lqcd.problems.settings import OPTION, SOLVER_FLAGS


def _settings(inputs: dict[str, Any], *names: str) -> str:
    return ", ".join(
        f"{name.removeprefix(OPTION)} {inputs[name]}" for name in names if inputs[name] is not None
    )


def _describe_inputs(inputs: dict[str, Any], dims: list[int]) -> list[str]:
    masses = ("two_kappa_mu", "rho", "two_kappa_mubar", "two_kappa_epsbar", "stilde_max")
    rounded = {name: f"{value:.10g}" if isinstance(value, float) else value for name, value in inputs.items()}
    thetas = [f"theta_{axis}" for axis in "xyz" if inputs[f"theta_{axis}"]]
    problem = ("system", "source", "seed", "source_site", "source_time", "guess", "shifts")
    options = [name for name in inputs if name.startswith(OPTION)]
    return [
        f"lattice    {show(dims)}, from {inputs['gauge'] or 'the built-in field'}",
        f"operator   {_settings(rounded, 'kappa', 'csw', *masses, *thetas, 'theta_t')}",
        f"problem    {_settings(inputs, *problem)}",
        f"solver     {inputs['solver']}, {_settings(inputs, *SOLVER_FLAGS, *options)}",
        f"machine    {_settings(inputs, 'backend', 'grid', 'transport')}",
    ]


def describe_size(size: dict[str, Any]) -> str:
    lines = _describe_inputs(size["inputs"], size["lattice"])
    lines += [
        f"ranks      {size['ranks']}, each with {show(size['local_lattice'])} sites",
        f"memory     {size['device_bytes_per_rank'] / 1e9:.3f} GB per rank for the solver on its "
        f"{size['inputs']['backend'].upper()}",
        f"           {size['host_bytes_per_rank'] / 1e9:.3f} GB per rank for the arrays on the host",
    ]
    return printable("\n".join(lines))


def describe_record(record: dict[str, Any]) -> str:
    lines = _describe_inputs(record["inputs"], record["lattice"])
    lines[-1] += f" ({record['environment']['device']})"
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
        lines += [f"{name}({t})".ljust(11) + f"{value:.10e}" for t, value in enumerate(values)]
    verdict = "converged" if record["converged"] else f"NOT converged ({record['stop_reason']})"
    lines += [
        f"{verdict} after {record['iterations']} iterations, true residual {record['true_residual']:.2e}",
        f"{record['seconds']:.3f} s to solve, and {record['setup_seconds']:.1f} s to set up",
    ]
    return printable("\n".join(lines))
