"""From a tmLQCD input file to settings. Every key is used, listed as unused, or refused."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.geometry.lattice import Extents, Lattice
from lqcd.hmc.input.integrator_keys import read_integrator
from lqcd.hmc.input.monomial_keys import (
    incomplete_rationals,
    monomial_names,
    monomial_type,
    read_action,
    read_timescale,
)
from lqcd.hmc.input.phase_keys import describe_solvers, read_solvers
from lqcd.hmc.settings import READ_IN, START_KEYS, GaugeAction, MonomialSettings, Settings
from lqcd.tmlqcd import unused_keys
from lqcd.tmlqcd.measurement_keys import read_measurements
from lqcd.tmlqcd.operator_keys import read_extents, read_thetas
from lqcd.tmlqcd.sections import Section, Sections
from lqcd.tmlqcd.solver_keys import read_defaults
from lqcd.tmlqcd.syntax import InputFile


def read_settings(
    file: InputFile, seed: int | None = None, split: Callable[[Extents], Lattice] = Lattice.split
) -> Settings:
    """`seed` takes the place of the file's, and `split` shares the file's lattice among the ranks."""
    sections = Sections(file)
    unused_keys.require_known_blocks(sections)
    top = sections.top
    lattice, thetas = split(read_extents(top)), read_thetas(top)
    top.require("UseEvenOdd", True, "the monomials are always even-odd preconditioned")
    own_seed, sweeps = top.integer("Seed", 123456, 0, 2**64 - 1), top.integer("ThermalisationSweeps", 0, 0)
    physics: dict[str, Any] = {f"theta{name[-1]}": x for name, x in thetas.items() if x and name != "theta_t"}
    physics |= dict(zip(("lx", "ly", "lz", "t"), lattice.dims, strict=True)) | {"thetat": thetas["theta_t"]}
    physics |= {"seed": own_seed if seed is None else seed, "thermalisationsweeps": sweeps}
    start, defaults = _read_start(top, file.path), read_defaults(sections, lattice, thetas["theta_t"])
    physics |= {key: top.values[key] for key in START_KEYS if key in top.values}
    tuning: dict[str, Any] = {"pipeline": defaults.pipeline, "userelativeprecision": defaults.relative}

    if not sections.blocks("integrator"):
        raise InputError(f"{file.path} has no BeginIntegrator block")
    integrator = read_integrator(section := sections.take(sections.blocks("integrator"), "the integrator"))
    physics |= _prefixed("integrator", section.values)
    monitors_forces = section.flag("MonitorForces", False)  # read last, since it does not affect the chain

    if not (names := monomial_names(file)):
        raise InputError(f"{file.path} has no monomials: an HMC needs at least BeginMonomial GAUGE")
    physics["monomials"] = ", ".join(names.values()).lower()  # their order decides their random numbers
    monomials = []
    for block in sections.blocks("monomial"):
        name, kind = names[block.line], monomial_type(file, block)
        section = sections.take([block], f"the {kind} monomial" + f" {name}" * (name != kind))
        timescale = read_timescale(section, len(integrator.timescales))
        action = read_action(section, top, kind, thetas)
        physics |= _prefixed(name, {"monomial": kind.lower(), **section.values})
        solvers = {} if isinstance(action, GaugeAction) else read_solvers(section, action, defaults)
        tuning |= _prefixed(name, describe_solvers(solvers) if solvers else {})
        section.text("Name", name)
        section.leave_unused_from(*unused_keys.UNUSED_MONOMIAL_PREFIXES)
        monomials.append(MonomialSettings(name, timescale, action, solvers))

    store_counter = _read_store_counter(top)
    checks = top.integer("ReversibilityCheckIntervall", 100, 1) * top.flag("ReversibilityCheck", False)
    return Settings(
        input_path=file.path,
        lattice=lattice,
        seed=physics["seed"],
        start=start,
        store_counter=store_counter,
        saves_every_field=store_counter is None or top.flag("WriteCheckpoints", True),
        trajectories=top.integer("Measurements", 1, 0),
        thermalisation_sweeps=sweeps,
        save_interval=top.integer("NSave", 9, 0),
        save_bits=top.choice("GaugeConfigWritePrecision", {"64": 64, "32": 32}, "64"),
        reversibility_interval=checks,
        monomials=tuple(monomials),
        integrator=integrator,
        measurements=tuple(read_measurements(sections, thetas, defaults).values()),
        monitors_forces=monitors_forces,
        physics=physics,
        tuning=tuning,
        notes=tuple(unused_keys.account_for_all_keys(sections)),
        objections=(
            *(text for section in sections.taken for text in section.objections),
            *(f"{file.path}: {text}" for text in incomplete_rationals(monomials)),
        ),
    )


def _prefixed(owner: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{owner.lower()}.{key}": value for key, value in values.items()}


def _read_start(top: Section, input_path: Path) -> str | Path:
    key = "GaugeConfigInputFile"
    condition = top.word("StartCondition", ("cold", "hot", "restart", "continue"), "cold")
    if condition in ("cold", "hot"):
        top.leave_unused(key)
        if top.has(key) and not top.has("StartCondition"):
            top.object_to(key, "would not be read: add StartCondition = continue, or else cold")
        return condition
    path = Path(top.text(key, "conf"))
    return input_path.parent / path if (input_path.parent / path).exists() and not path.exists() else path


def _read_store_counter(top: Section) -> int | str | None:
    if not top.has(key := "InitialStoreCounter"):
        top.leave_unused(key, "WriteCheckpoints")
        return None
    return READ_IN if top.text(key, "").lower() == READ_IN else top.integer(key, None, 0)
