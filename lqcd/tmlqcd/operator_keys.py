"""The keys that define a Dirac operator: the lattice, the boundary phases, the couplings and the solver."""

from dataclasses import replace

from lqcd.geometry.lattice import MAX_EXTENT
from lqcd.tmlqcd.sections import Section
from lqcd.tmlqcd.settings import Quarks, Solver, Thetas
from lqcd.tmlqcd.solver_keys import SOLVER_KEYS, Defaults, SolveKeys


def read_extents(top: Section) -> tuple[int, ...]:
    """The extents of the lattice along x, y, z and t."""
    extents = {"L": top.integer("L", 4, 2, MAX_EXTENT), "T": top.integer("T", 4, 2, MAX_EXTENT)}
    extents |= {key: top.integer(key, extents["L"], 2, MAX_EXTENT) for key in ("LX", "LY", "LZ")}
    for key, extent in extents.items():
        if extent % 2:
            raise top.error(key, "is odd, and even-odd preconditioning needs even extents")
    return tuple(extents[key] for key in ("LX", "LY", "LZ", "T"))


def read_thetas(top: Section) -> Thetas:
    theta_t = top.number("ThetaT", top.number("BCAngleT", 0.0))
    top.require("BCAngleT", theta_t, "it is the old name of ThetaT, which has another value")
    return {f"theta_{axis.lower()}": top.number(f"Theta{axis}", 0.0) for axis in "XYZ"} | {"theta_t": theta_t}


def read_quarks(section: Section, kind: str, thetas: Thetas, default_kappa: float | None = None) -> Quarks:
    """The couplings of a monomial or an operator of this type. The caller adds the masses."""
    kappa = section.number("kappa", default_kappa, above=0)
    if "CLOVER" not in kind:
        section.require("CSW", 0.0, f"{kind} has no clover term")
        return Quarks(kappa=kappa, **thetas)
    if not section.has("CSW"):
        section.object_to(
            "CSW",
            "leaves it without a clover term: give it a CSW of its own, since the global one does not apply",
        )
    return Quarks(kappa=kappa, csw=section.number("CSW", 0.0), **thetas)


def read_twisted_mass(section: Section, top: Section, key: str = "2KappaMu") -> float:
    """The block's 2 kappa a mu, or another mass of that kind. `top` holds the global keys."""
    if top.is_nonzero(key) and not section.has(key):
        section.object_to(
            key,
            f"leaves it without a twisted mass: give it a {key} of its own, since the global one does "
            "not apply",
        )
    return section.number(key, 0.0)


def read_operator_solver(section: Section, defaults: Defaults) -> Solver:
    """The solver of an operator block. Call it last, since it leaves all the other keys unused."""
    relative, keys = section.flag("SolverRelativePrecision", defaults.relative), SolveKeys(section)
    solver = keys.read(replace(defaults, relative=relative), "SolverPrecision", 1e-15)
    section.leave_unused(*(key for key in SOLVER_KEYS if key not in keys.effective))
    section.leave_unused_from("")
    return solver
