"""The benchmark problems, and what QUDA takes for them. docs/performance.md has the method."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

COMMON: dict[str, Any] = {"kappa": 0.1385, "csw": 1.74}
LIGHT: dict[str, Any] = COMMON | {"mu": 0.004}
SHIFTED = LIGHT | {"rho": 0.005}
DOUBLET = COMMON | {"mubar": 0.087911, "epsbar": 0.086224}
SHIFTS = (1e-5, 1e-4, 1e-3, 1e-2)
EASY_SHIFTS = (1.0, 3.0, 10.0, 100.0)
PHYSICAL = {"kappa": 0.135196, "csw": 1.769, "mu": 0.001}
HEAVIER_MU = 0.004

QUDA = "QUDA develop 9521952ca on an H100 80GB HBM3, at its best setting, in a separate run"


@dataclass(frozen=True)
class Case:
    problem: str
    tile: int
    couplings: Mapping[str, float]
    settings: Mapping[str, Any] = field(default_factory=dict)
    variant: str = ""
    quda: tuple[int, float] | None = None
    """Its iterations and seconds."""
    sources: int = 1
    links_32: bool = False
    """Round the links as a 32-bit file does."""
    looped: tuple[int, ...] = ()
    """Directions in which the rank exchanges halos with itself."""
    transport: str = "auto"
    repeats: int = 3

    @property
    def name(self) -> str:
        return f"{self.problem} {8 * self.tile}^3x{16 * self.tile}" + (
            f", {self.variant}" if self.variant else ""
        )


@dataclass(frozen=True)
class PhysicalCase:
    """A quenched field of L^3 x 2L sites that is not tiled, and a quark near its critical kappa."""

    name: str
    extent: int
    beta: float
    sweeps: int
    couplings: Mapping[str, Any]
    quda: Mapping[str, Any] | None = None
    is_thorough: bool = False
    """Whether 12 sources and halos are timed too."""


PHYSICAL_CASES = (
    PhysicalCase("smooth", 32, 6.0, 500, PHYSICAL, {"name": "QUDA", "iterations": 40, "seconds": 0.82}, True),
    PhysicalCase("rough", 32, 5.7, 150, {"kappa": 0.14037, "csw": 1.74, "mu": 0.0007}),
    PhysicalCase("large", 48, 6.0, 150, PHYSICAL | {"mu": 0.0007}),
)
BUILT_IN_CASE = PhysicalCase("built-in", 8, 5.8, 0, COMMON | {"mu": 0.001}, is_thorough=True)


def _light(tile: int, variant: str = "", settings: Mapping[str, Any] | None = None, **others: Any) -> Case:
    return Case("light", tile, LIGHT, settings or {}, variant, **others)


_DOUBLE = {"precision": "double"}
_MEURANT = {"pipeline": 1, "recurrence": "meurant", "updates": "delta"}
_OVERLAP = {"pipeline": 1, "recurrence": "overlap", "maxiter": 16000}

HEADLINE = {
    "gpu": (
        _light(1, "double", _DOUBLE, quda=(748, 0.059), repeats=21),
        _light(2, quda=(6841, 1.10)),
        _light(3, quda=(7914, 3.67)),
        Case("shifted", 3, SHIFTED, quda=(2470, 1.09)),
        Case("doublet", 3, DOUBLET, {"shifts": SHIFTS}, quda=(1892, 2.10)),
        _light(4, quda=(7941, 10.13), repeats=1),
    ),
    "cpu": (
        _light(1, "double", _DOUBLE),
        _light(1),
        Case("doublet", 1, DOUBLET, {"shifts": SHIFTS}, repeats=1),
    ),
}

SWEEP = {
    "gpu": tuple(_light(tile, repeats=3 if tile < 4 else 1) for tile in range(1, 7)),
    "cpu": (_light(1), _light(2, repeats=1)),
}


def variants(tile: int) -> tuple[Case, ...]:
    """Each differs from the default light solve in one way."""
    once: dict[str, Any] = {"repeats": 1}
    return (
        _light(tile),
        _light(tile, "double", _DOUBLE, **once),
        _light(tile, "double-single", {"precision": "double-single"}, **once),
        _light(tile, "delta updates", {"updates": "delta"}, **once),
        _light(tile, "pipeline 1", {"pipeline": 1}, **once),
        _light(tile, "meurant, delta updates", _MEURANT, **once),
        _light(tile, "overlap", _OVERLAP, **once),
        _light(
            tile,
            "overlap, double-single",
            _OVERLAP | {"precision": "double-single"},
            **once,
        ),
        _light(tile, "overlap, double", _OVERLAP | _DOUBLE, **once),
        _light(tile, "32-bit links", links_32=True, **once),
        _light(tile, "halos in z and t", looped=(2, 3), **once),
        _light(tile, "12 sources", sources=12, **once),
        *(
            Case("easy doublet", size, DOUBLET, {"shifts": EASY_SHIFTS, "tol": 1e-11}, repeats=9)
            for size in sorted({1, tile})
        ),
    )
