"""Propagators in tmLQCD's LIME layout and normalisation, S = 2 kappa x where M x = b."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lqcd._version import __version__
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField, on_host
from lqcd.files import writing
from lqcd.geometry.lattice import Lattice, show
from lqcd.io import ildg, lime, lime_spinors
from lqcd.io.blocks import checksum_of
from lqcd.io.checksums import SCIDAC


def write_propagator(
    path: str | os.PathLike[str],
    spinors: NDArray[Any],
    lattice: Lattice,
    *,
    kappa: float,
    two_kappa_mu: float | None = None,
    two_kappa_mubar: float | None = None,
    two_kappa_epsbar: float | None = None,
    iterations: int | Sequence[int],
    residual2: float | Sequence[float],
    gauge: GaugeField | None = None,
    solver: str = "CG",
) -> None:
    """Write 2 kappa times this rank's solutions [n, t, z, y, x, 4, 3], or [n, 2, ...]. Collective.

    `iterations` and the squared residual are one number for all the solutions, or one for each.
    `gauge` adds its plaquette and checksum.
    """
    if spinors.shape[1:] not in ((*lattice.shape, 4, 3), (2, *lattice.shape, 4, 3)):
        raise InputError(f"{list(spinors.shape)} is not the shape of solutions on {show(lattice.local_dims)}")
    if kappa == 0:
        raise InputError("a propagator file holds 2 kappa x, which is zero at kappa = 0; write a .npy file")
    doublet = spinors.ndim == 8
    masses = {"mubar": two_kappa_mubar, "epsbar": two_kappa_epsbar} if doublet else {"mu": two_kappa_mu}
    couplings = {"kappa": kappa, **{name: (mass or 0) / (2 * kappa) for name, mass in masses.items()}}
    layout = lime_spinors.layout_xml(lattice, 1 + doublet)
    counts, residuals = (np.broadcast_to(value, len(spinors)) for value in (iterations, residual2))
    with writing(Path(path), lattice.world) as file:
        writer = lime.Writer(file, lattice)
        writer.text("propagator-type", "DiracFermion_Sink", lime.BEGIN | lime.END)
        if gauge is not None:
            writer.text("xlf-info", ildg.xlf_info(gauge), lime.BEGIN)
            writer.text("gauge-scidac-checksum-copy", lime.checksum_xml(_ildg_checksum(gauge)), lime.END)
        for solution, count, residual in zip(spinors, counts, residuals, strict=True):
            writer.text("inverter-info", inverter_info(solver, count, residual, couplings), lime.BEGIN)
            writer.text(lime_spinors.PROPAGATOR, layout, lime.END)
            for flavour in solution if doublet else [solution]:
                writer.field("scidac-binary-data", flavour, 64, lime.BEGIN, factor=2 * kappa)


def inverter_info(solver: str, iterations: int, residual2: float, couplings: dict[str, float]) -> str:
    return (
        f"solver = {solver}\nepssq = {residual2:e}\nnoiter = {iterations}\n"
        + ", ".join(f"{name} = {value:.12f}" for name, value in couplings.items())
        + f"\ninverter version = lqcd {__version__}\ndate = {time.asctime()}\n"
    )


def _ildg_checksum(gauge: GaugeField) -> tuple[int, ...]:
    """The checksum of the field's ILDG file, which is taken to have 32 bits if those hold it exactly."""
    lattice, links = gauge.lattice, on_host(gauge.links)
    single = all(np.array_equal(part, part.astype(np.complex64)) for part in links)
    return checksum_of(
        links, lattice, np.dtype(">f4" if all(lattice.world.gather(single)) else ">f8"), SCIDAC
    )
