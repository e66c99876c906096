"""The bytes that a solve's iterations must move, if each kernel reads and writes each of its fields once."""

from lqcd.device.kernels import site_bytes
from lqcd.fusion.loop import RING_DEPTH, plan_method
from lqcd.wilson.coefficients import CLOVER_NUMBERS, link_bytes
from lqcd.wilson.dirac import WilsonOperator
from lqcd.wilson.operators import Normal
from lqcd.wilson.stencil import Hop
from solvers.cg.control import Reliable
from solvers.cg.multishift import MultiShift, pass_storage
from solvers.cg.solver import CG
from solvers.result import Report
from solvers.spaces import PRECISIONS
from solvers.system import Method


def solve_bytes(operator: WilsonOperator, options: CG, report: Report) -> float:
    """On this rank, reliable updates and transfers aside."""
    outcomes, storage, first = report.outcomes, PRECISIONS[options.precision], pass_storage(options)
    shifted, solution = outcomes[0].shift is not None, 2 * operator.flavours * site_bytes("double")
    plain = sum(outcome.refinement_iterations for outcome in outcomes) if shifted else report.iterations
    sources = 1 if shifted else len(outcomes)
    per_site = plain * (
        _step_bytes(operator, Reliable(options.variant), storage, shifted, sources)
        + solution / RING_DEPTH[storage]
    )
    if shifted:
        per_shift = (solution + 2 * operator.flavours * site_bytes(first)) / RING_DEPTH[first]
        per_site += (report.iterations - plain) * _step_bytes(
            operator, MultiShift(len(outcomes)), first, True, 1
        )
        per_site += per_shift * sum(outcome.iterations for outcome in outcomes)
    return per_site * operator.lattice.local_volume / 2


def schur_bytes(operator: WilsonOperator, storage: str) -> float:
    """Of one application of the even-odd operator: two hops, which read three vectors and write two."""
    hops = sum(_coefficient_bytes(operator, kind, storage, 1) for kind in ("inverse", "site"))
    return (hops + 5 * operator.flavours * site_bytes(storage)) * operator.lattice.local_volume / 2


def _step_bytes(operator: WilsonOperator, method: Method, storage: str, shifted: bool, sources: int) -> float:
    total = 0.0
    for sweep in plan_method(method, Normal(operator.schur), storage, 1, shifted).step.sweeps:
        total += operator.flavours * site_bytes(storage) * (len(sweep.fields) + len(sweep.inputs))
        if isinstance(sweep.stencil, Hop):
            total += _coefficient_bytes(operator, sweep.stencil.kind, storage, sources)
    return total + operator.flavours * site_bytes(storage) * (1 + 2 / RING_DEPTH[storage])  # the ring


def _coefficient_bytes(operator: WilsonOperator, kind: str, storage: str, sources: int) -> float:
    """Of a hop at a site, for one of the sources that share the links and matrices."""
    stencil, coefficients = operator.schur.stencil, operator.coefficients
    if kind == "site":
        matrix = site_bytes(storage, CLOVER_NUMBERS) * bool(stencil.couplings.csw)
    elif stencil.space.batch(sources).is_staged(storage):
        matrix = coefficients.whole_inverse(storage, False).site_bytes(storage)
    else:
        matrix = coefficients.inverse(storage).site_bytes(storage)
    return (8 * link_bytes(storage, coefficients.links(storage).reals) + matrix) / sources
