"""What a `Problem` reads and builds before it solves: the field, the sources, a guess and the operator."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd.device.backend import Backend
from lqcd.errors import InputError
from lqcd.fields.fingerprint import fingerprint
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.smearing import ape_smear
from lqcd.geometry.lattice import Lattice
from lqcd.geometry.world import ALONE, World
from lqcd.io import load_gauge
from lqcd.io.spinors import read_spinors
from lqcd.measure.smearing import gaussian_smear
from lqcd.measure.sources import SLICE_NOISES, gaussian, slice_source, unit_sources
from lqcd.problems.problem import Problem
from lqcd.wilson.couplings import FIELD_COUPLINGS
from lqcd.wilson.dirac import Dirac, Doublet, WilsonOperator


def read_gauge(problem: Problem, world: World) -> GaugeField:
    gauge = load_gauge(
        problem.gauge_path,
        lattice=problem.file_extents,
        tile=problem.tile,
        grid=problem.grid_extents,
        comm=world,
    )
    _require_same("gauge field", problem.gauge_path, problem.gauge_fingerprint, gauge.fingerprint)
    return gauge


def read_inputs(
    problem: Problem, world: World = ALONE, gauge: GaugeField | None = None
) -> tuple[GaugeField, NDArray[Any], Problem]:
    """The field, unless it is given, the source or a stack, and the problem with their fingerprints."""
    gauge = gauge or read_gauge(problem, world)
    lattice, flavours = gauge.lattice, (2,) * problem.doublet
    if problem.source_site is not None:
        source, source_hash = unit_sources(lattice, flavours, problem.source_site), "origin"
    else:
        source = _source(problem, lattice, flavours)
        leading = source.ndim - 6
        source_hash = fingerprint(np.moveaxis(source, range(leading), range(4, 4 + leading)), lattice)
    _require_same("source", problem.source, problem.source_fingerprint, source_hash)
    return (
        gauge,
        source,
        replace(problem, gauge_fingerprint=gauge.fingerprint, source_fingerprint=source_hash),
    )


def smear_source(problem: Problem, gauge: GaugeField, source: NDArray[Any], backend: Backend) -> NDArray[Any]:
    """The source as it is solved for. Its fingerprint is taken before, since devices round differently."""
    if not problem.smear_steps or problem.smear_alpha is None:
        return source
    machine: dict[str, Any] = {"backend": backend, "transport": problem.transport or "auto"}
    # Even with no APE step this is a field of its own, whose links leave the device before the solve.
    links = ape_smear(gauge, alpha=problem.ape_alpha or 0.0, steps=problem.ape_steps or 0, **machine)
    return gaussian_smear(links, source, alpha=problem.smear_alpha, steps=problem.smear_steps, **machine)


def read_guesses(problem: Problem, lattice: Lattice, source: NDArray[Any]) -> list[Any]:
    """The initial guess for each mass, or None for each if the problem has no guess."""
    masses, flavours = len(problem.masses) or 1, (2,) * problem.doublet
    if problem.guess is None:
        return [None] * masses
    spinors = read_spinors(problem.guess, lattice, flavours, kappa=problem.kappa)
    if spinors.size not in (source.size, masses * source.size):
        needed = source.size // spinors[0].size
        or_more = f", or {masses * needed} for each source and mass" * (masses > 1)
        raise InputError(
            f"the guess needs a spinor for each source, which makes {needed}{or_more}, "
            f"and {problem.guess} holds {len(spinors)}"
        )
    return list(np.broadcast_to(spinors.reshape(-1, *source.shape), (masses, *source.shape)))


def build_operator(problem: Problem, gauge: GaugeField, backend: Backend) -> WilsonOperator:
    """The problem's operator. Of several masses, it has the lightest."""
    own = ("two_kappa_mubar", "two_kappa_epsbar", "stilde_max") if problem.doublet else ("rho",)
    settings = {
        name: value
        for name in (*FIELD_COUPLINGS, "transport", *own)
        if (value := getattr(problem, name)) is not None
    }
    if problem.doublet:
        return Doublet(gauge, backend=backend, **settings)
    return Dirac(gauge, backend=backend, two_kappa_mu=problem.couplings.twist, **settings)


def _source(problem: Problem, lattice: Lattice, flavours: tuple[int, ...]) -> NDArray[Any]:
    if problem.source in SLICE_NOISES:
        return slice_source(lattice, flavours, problem.source_time or 0, problem.source, problem.seed or 0)
    if problem.seed is not None:
        return gaussian(lattice, flavours, problem.seed)
    stack = read_spinors(problem.source, lattice, flavours)
    return stack if len(stack) > 1 else stack[0]


def _require_same(what: str, name: object, recorded: str | None, found: str) -> None:
    if recorded not in (None, found):
        raise InputError(
            f"the {what} {name} is not the recorded one: its fingerprint is {found}, not {recorded}"
        )
