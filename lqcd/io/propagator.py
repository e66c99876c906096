"""Propagators in tmLQCD's LIME layout and normalisation, S = 2 kappa x where M x = b."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from lqcd._version import __version__
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField, time_slices
from lqcd.files import replacing
from lqcd.geometry.lattice import Lattice, show
from lqcd.io import ildg, lime
from lqcd.io.checksums import SCIDAC
from lqcd.io.gauge_file import parse_integer
from lqcd.io.sites import as_records, read_sites, reading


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
    extents = lime.extent_elements(lattice)
    layout = lime.xml_document(
        "etmcFormat", field="diracFermion", precision=64, flavours=1 + doublet, **extents
    )
    counts, residuals = (np.broadcast_to(value, len(spinors)) for value in (iterations, residual2))
    with replacing(Path(path), lattice.world) as scratch, scratch.open("r+b") as file:
        writer = lime.Writer(file, lattice)
        writer.text("propagator-type", "DiracFermion_Sink", lime.BEGIN | lime.END)
        if gauge is not None:
            writer.text("xlf-info", ildg.xlf_info(gauge), lime.BEGIN)
            writer.text("gauge-scidac-checksum-copy", lime.checksum_xml(_ildg_checksum(gauge)), lime.END)
        for solution, count, residual in zip(spinors, counts, residuals, strict=True):
            writer.text("inverter-info", _inverter_info(count, residual, couplings), lime.BEGIN)
            writer.text("etmc-propagator-format", layout, lime.END)
            for flavour in solution if doublet else [solution]:
                writer.field("scidac-binary-data", (2 * kappa * part for part in flavour), 24, 64, lime.BEGIN)


def read_propagator(path: str | os.PathLike[str]) -> NDArray[np.complex128]:
    """Every spinor of a file as stored, [n, t, z, y, x, 4, 3], whole and on one rank."""
    spinors, layout = [], ""
    with reading(Path(path)) as file:
        records = lime.list_records(file)
        for record, following in zip(records, [*records[1:], None], strict=True):
            if record.type == "etmc-propagator-format":
                layout = record.text(file)
            elif record.type == "scidac-binary-data" and layout:
                checksum = following if following and following.type == "scidac-checksum" else None
                spinors.append(_read_spinor(file, layout, record, checksum))
        if not spinors:
            raise InputError("it holds no propagator")
    return np.array(spinors, np.complex128)


def _read_spinor(
    file: BinaryIO, layout: str, data: lime.Record, checksum: lime.Record | None
) -> NDArray[Any]:
    names = ("precision", "lx", "ly", "lz", "lt")
    bits, *dims = (parse_integer(lime.tag(layout, name), f"<{name}>") for name in names)
    lattice = Lattice.split(dims)
    if bits not in (32, 64) or data.size != lattice.volume * 3 * bits:
        raise InputError(f"{data.size} bytes are not a {bits}-bit spinor on the lattice {show(dims)}")
    sites = lattice.site_numbers().ravel()
    stored = read_sites(file, data.offset, sites, np.dtype(f">f{bits // 8}"), 24)
    if checksum and lime.parse_checksum(checksum.text(file)) != tuple(SCIDAC.part(sites, stored)):
        raise InputError("its checksum is wrong: the file is damaged")
    return stored.astype(np.float64).view(np.complex128).reshape(*lattice.shape, 4, 3)


def _inverter_info(iterations: int, residual2: float, couplings: dict[str, float]) -> str:
    return (
        f"solver = CG\nepssq = {residual2:e}\nnoiter = {iterations}\n"
        + ", ".join(f"{name} = {value:.12f}" for name, value in couplings.items())
        + f"\ninverter version = lqcd {__version__}\ndate = {time.asctime()}\n"
    )


def _ildg_checksum(gauge: GaugeField) -> tuple[int, ...]:
    """That of the ILDG file the field came from, which had 32 bits if they hold the links exactly."""
    lattice = gauge.lattice
    single = all(np.array_equal(links, links.astype(np.complex64)) for links in time_slices(gauge))
    real = np.dtype(">f4" if all(lattice.world.gather(single)) else ">f8")
    slices = zip(time_slices(gauge), lattice.site_numbers(), strict=True)
    parts = [SCIDAC.part(sites.ravel(), as_records(links, real)) for links, sites in slices]
    return SCIDAC.total(parts, lattice.world)
