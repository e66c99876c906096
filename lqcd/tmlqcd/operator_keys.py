"""The keys that define a Dirac operator: the lattice, the boundary phases and the couplings."""

from lqcd.geometry.lattice import MAX_EXTENT
from lqcd.tmlqcd.sections import Section
from lqcd.tmlqcd.settings import Quarks, Thetas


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


def read_quarks(section: Section, kind: str, thetas: Thetas) -> Quarks:
    """The couplings of a monomial or an operator of this type. The caller adds the masses."""
    kappa = section.number("kappa", above=0)
    if "CLOVER" not in kind:
        section.require("CSW", 0.0, f"{kind} has no clover term")
        return Quarks(kappa=kappa, **thetas)
    if not section.has("CSW"):
        section.object_to(
            "CSW",
            "leaves it without a clover term: give it a CSW of its own, since the global one does not apply",
        )
    return Quarks(kappa=kappa, csw=section.number("CSW", 0.0), **thetas)


def read_twisted_mass(section: Section, top: Section) -> float:
    """The block's 2 kappa a mu. `top` holds the global keys."""
    if top.is_nonzero("2KappaMu") and not section.has("2KappaMu"):
        section.object_to(
            "2KappaMu",
            "leaves it without a twisted mass: give it a 2KappaMu of its own, since the global one does "
            "not apply",
        )
    return section.number("2KappaMu", 0.0)
