"""The bytes that a solve's iterations must move, if each kernel reads and writes each of its fields once."""

from solvers.cg.options import CG, PRECISIONS

from lqcd.device.kernels import site_bytes
from lqcd.fields.batch import Batch
from lqcd.fusion.loop import RING_DEPTH, plan_method
from lqcd.wilson.coefficients import CLOVER_NUMBERS, link_bytes
from lqcd.wilson.dirac import WilsonOperator
from solvers.cg.control import Reliable
from solvers.cg.multishift import MultiShift, pass_storage
from solvers.result import Report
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


def _step_bytes(operator: WilsonOperator, method: Method, storage: str, shifted: bool, sources: int) -> float:
    """For one of the sources that share the links and matrices."""
    coefficients, total = operator._stencil.coefficients, 0.0
    staged = coefficients.domain.backend.stages_batches and Batch(sources, operator.flavours).is_staged(
        storage
    )
    inverse = coefficients.whole_inverse(storage, False) if staged else coefficients.inverse(storage)
    matrices = {
        "inverse": inverse.site_bytes(storage),
        "site": site_bytes(storage, CLOVER_NUMBERS) * bool(operator._stencil.couplings.csw),
    }
    for sweep in plan_method(method, shifted).step.sweeps:
        total += operator.flavours * site_bytes(storage) * (len(sweep.fields) + (sweep.hop is not None))
        if sweep.hop is not None:
            total += (
                8 * link_bytes(storage, coefficients.links(storage).reals) + matrices[sweep.hop.kind]
            ) / sources
    return total + operator.flavours * site_bytes(storage) * (1 + 2 / RING_DEPTH[storage])  # the ring
