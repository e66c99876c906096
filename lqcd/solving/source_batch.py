"""Sources that are solved together: loading and scaling them, and reducing M x = b to the odd sites."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.fusion.trace import EVEN, ODD, Hop, TracedState
from lqcd.fusion.workspace import Workspace
from lqcd.wilson.operators import even_part, full, schur
from solvers.cg.request import Request
from solvers.cg.run import Progress, run_cg
from solvers.result import Indefinite, Report

_PROBE = 2.0**600  # one of |b| times this, |b| and |b| over this has a square that a double can hold
_WORKING_NORM_EXPONENT = 16  # residuals down to 1e-17 |b| then have squares that a float can hold
_FULL_ATTEMPTS = 3

_QPQM_FIELDS = {"source": {ODD: "b"}, "solution": {ODD: "x"}}
_FULL_FIELDS = {"source": {EVEN: "b_even", ODD: "b_odd"}, "solution": {EVEN: "x_even", ODD: "x_odd"}}
_FULL_NAMES = {name: name for name in ("b", "x", "b_even", "b_odd", "x_even", "x_odd")}


def _measure(s: TracedState) -> None:
    shrunk, grown = (1 / _PROBE) * s.v, _PROBE * s.v
    s.shrunk_norm2, s.norm2, s.grown_norm2 = shrunk.dot(shrunk), s.v.dot(s.v), grown.dot(grown)


def _rescale(s: TracedState) -> None:
    s.v = s.factor * s.v


def _reduce_to_odd(s: TracedState) -> None:
    """b = gamma_5 (b_odd + H B^-1 b_even), scaled like Q. x is zero."""
    s.b = s.x.trace.hop(Hop("bare", ODD, exact=True, schur=True), even_part(s.x, s.b_even), s.b_odd)
    s.norm2 = s.b.dot(s.b)


def _reconstruct(s: TracedState) -> None:
    """The solution of M x = b from that of the odd system, and the norm of its residual."""
    s.x_odd = schur(s.x, dagger=True)
    s.x_even = even_part(s.x_odd, s.b_even)
    even = s.b_even - full(s.x_even, s.x_odd, EVEN)
    s.norm2 = even.dot(even)
    odd = s.b_odd - full(s.x_odd, s.x_even, ODD)
    s.norm2 += odd.dot(odd)


class SourceBatch:
    """Building one loads the sources. Each is scaled by a power of two, which changes no digit."""

    def __init__(self, workspace: Workspace, sources: Array, is_full: bool) -> None:
        self.workspace, self._sources, self._is_full = workspace, sources, is_full
        self._names = _FULL_FIELDS if is_full else _QPQM_FIELDS
        self._factors, self._norms = zip(*self._load(), strict=True)

    def solve(self, request: Request, progress: Progress | None) -> Report:
        workspace = self.workspace
        workspace.backend.zero(workspace.solutions.buffer)
        try:
            if self._is_full:
                return self._solve_full(request, progress)
            return request.run(workspace, progress, len(self._sources))
        except Indefinite as error:
            raise InputError(str(error)) from None

    def save(self, request: Request, result: Array) -> None:
        workspace, flavours = self.workspace, self.workspace.batch.flavours
        places = request.places if request.shifts else range(len(self._sources))
        for row, place in enumerate(places):
            factor = 1 / self._factors[0 if request.shifts else place]
            for parity, name in self._names["solution"].items():
                held = workspace.solutions if request.shifts else workspace.field(name)
                for flavour in range(flavours):
                    workspace.transfer.save(
                        held, place * flavours + flavour, factor, result[row, flavour], parity
                    )

    def _load(self) -> list[tuple[float, float]]:
        """Returns each source's factor, and its norm once scaled."""
        workspace, names = self.workspace, self._names["source"]
        columns = [spinor for source in self._sources for spinor in source]
        for parity, name in names.items():
            if len(columns) < workspace.batch.columns:
                workspace.backend.zero(workspace.field(name).buffer)
            for column, spinor in enumerate(columns):
                workspace.transfer.load(spinor, parity, workspace.field(name), column)
        parts = [workspace.run(_measure, {"v": name})[: len(self._sources)] for name in names.values()]
        scalings = [_scaling(source) for source in zip(*parts, strict=True)]
        for source, (_, norm) in zip(self._sources, scalings, strict=True):
            if norm == 0 and any(workspace.stencil.domain.lattice.world.gather(bool(source.any()))):
                raise InputError(
                    "a source lies on the even sites alone, which the system qpqm leaves out: "
                    "solve the system full"
                )
        for name in names.values():
            workspace.run(_rescale, {"v": name}, [{"factor": factor} for factor, _ in scalings])
        return scalings

    def _solve_full(self, request: Request, progress: Progress | None) -> Report:
        """The two systems have the same residual but for rounding, so a second attempt is rare."""
        workspace, options, norms = self.workspace, request.options, self._norms
        scale = workspace.stencil.couplings.scale
        odd_norms = [
            math.sqrt(state["norm2"]) / scale for state in workspace.run(_reduce_to_odd, _FULL_NAMES)
        ]
        aims = [options.tol * norm / (odd or 1.0) for norm, odd in zip(norms, odd_norms, strict=False)]
        total: Report | None = None
        for retry in range(_FULL_ATTEMPTS):
            spent = max(outcome.iterations for outcome in total.outcomes) if total else 0
            limited = replace(options, maxiter=max(1, options.maxiter - spent))
            report = run_cg(workspace, limited, [aim / 2**retry for aim in aims], progress)
            total = total.followed_by(report) if total else report
            ends = zip(workspace.run(_reconstruct, _FULL_NAMES), norms, strict=False)
            residuals = [math.sqrt(state["norm2"]) / (norm or 1.0) for state, norm in ends]
            if not report.converged or max(residuals) <= options.tol:
                break
        assert total is not None
        outcomes = (
            outcome.judged(residual, options.tol)
            for outcome, residual in zip(total.outcomes, residuals, strict=True)
        )
        return replace(total, outcomes=tuple(outcomes))


def _scaling(parts: Sequence[Any]) -> tuple[float, float]:
    """The factor for a source, and its norm afterwards, from the measurements of its parities."""
    shrunk, plain, grown = (
        sum(part[name] for part in parts) for name in ("shrunk_norm2", "norm2", "grown_norm2")
    )
    if not math.isfinite(shrunk):
        raise InputError("the source contains NaN or infinity")
    norm2, probe = (
        (shrunk, 1 / _PROBE) if plain > 1e280 else (grown, _PROBE) if plain < 1e-280 else (plain, 1.0)
    )
    exponent = math.frexp(math.sqrt(norm2))[1] - round(math.log2(probe))
    factor = 2.0 ** max(-1000, min(1000, _WORKING_NORM_EXPONENT - exponent))
    return factor, math.sqrt(norm2) * (factor / probe) if norm2 else 0.0
