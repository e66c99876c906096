"""One trajectory: the heatbath, the molecular dynamics, the accept step and the reversibility check."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from lqcd.device.backend import Array
from lqcd.fields.domain import domain_of
from lqcd.fields.gauge import GaugeField
from lqcd.gauge import links as streams
from lqcd.gauge.links import GaugeAlgebra, LoopSums, Stream
from lqcd.hmc.actions.correction import CorrectionMonomial
from lqcd.hmc.actions.inverter import Inverter, SolveEntry
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.actions.monomials import (
    DeterminantMonomial,
    GaugeMonomial,
    Monomial,
    RatioMonomial,
    SharedParts,
)
from lqcd.hmc.actions.operators import SharedOperators
from lqcd.hmc.actions.rational import RationalMonomial
from lqcd.hmc.clock import Clock
from lqcd.hmc.integrators import schedule
from lqcd.hmc.settings import MONITOR, REVERSIBILITY, Determinant, GaugeAction, MonomialSettings, Settings


@dataclass(frozen=True)
class Reversal:
    """The reversibility check: how far from its start a trajectory ends when it is run in reverse."""

    dh: float
    links: float
    """The root mean square difference of the links' entries."""
    distance: float
    """tmLQCD's measure of the same: the mean over links of the Frobenius distance, divided by 3."""
    starting_energy: float
    seconds: float


@dataclass(frozen=True)
class ForceNorms:
    """The mean and the maximum over the links of sum_a F_a^2, for one monomial's force after the heatbath."""

    monomial: str
    timescale: int
    average: float
    largest: float


@dataclass(frozen=True)
class Trajectory:
    number: int
    gauge: GaugeField
    """The field that the accept step kept. `loops` are measured on it."""
    loops: LoopSums
    dh: float
    accepted: bool
    reversal: Reversal | None
    forces: list[ForceNorms]
    solves: list[SolveEntry]
    seconds: float
    """The time from the heatbath to dH, without any reversibility check."""

    @property
    def weight(self) -> float:
        """exp(-dH)"""
        return math.inf if self.dh < -700 else math.exp(-self.dh)

    def iterations(self, monomial: str, *phases: str) -> int:
        return sum(e["iterations"] for e in self.solves if e["monomial"] == monomial and e["phase"] in phases)


class Dynamics:
    """A trajectory depends on the settings, its number and its gauge field, and on nothing else."""

    def __init__(self, settings: Settings, fields: GaugeAlgebra) -> None:
        self.settings, self.fields = settings, fields
        self.clock = Clock(fields.backend)
        self.inverter = Inverter(self.clock)
        domain = partial(domain_of, fields.lattice, fields.backend, fields.wanted_transport)
        parts = SharedParts(fields, self.inverter, SharedOperators(domain, self.clock))
        self.monomials = [_build(monomial, parts) for monomial in settings.monomials]

    def trajectory(self, gauge: GaugeField, number: int, reverse: bool = False) -> Trajectory:
        """With `reverse` it also checks the reversibility. Raises RunFailed."""
        settings, fields = self.settings, self.fields
        solves, began = self.inverter.begin_trajectory(), time.perf_counter()
        momenta = fields.momenta(Stream(settings.seed, number, streams.MOMENTA))
        start = [fields.dot(momenta, momenta) / 2]
        for stream, monomial in enumerate(self.monomials, streams.FIRST_MONOMIAL):
            with self.clock.timing("heatbath and action", monomial.settings.name):
                start.append(monomial.heatbath(gauge, Stream(settings.seed, number, stream)))
        forces = list(self._force_norms(gauge)) if settings.integrator.monitors_forces else []
        proposal = self._evolve(gauge, momenta, settings.integrator.tau)
        dh = self._energy_change(start, proposal, momenta)
        seconds = time.perf_counter() - began
        reversal = self._reverse(gauge, start, proposal, momenta) if reverse else None
        chance = Stream(settings.seed, number, streams.ACCEPTANCE).uniform()
        is_thermalising = number < settings.thermalisation_sweeps
        accepted = math.isfinite(dh) and (is_thermalising or dh <= 0 or chance < math.exp(-dh))
        kept = proposal if accepted else gauge
        loops = fields.loops(kept.links, settings.has_rectangles)
        return Trajectory(number, kept, loops, dh, accepted, reversal, forces, solves, seconds)

    def _evolve(self, gauge: GaugeField, momenta: Array, length: float) -> GaugeField:
        """Integrate the equations of motion and return the new links. The momenta change in place."""
        for stage in schedule(self.settings.integrator.timescales, length):
            self._kick(gauge, momenta, stage.kicks)
            if stage.gradient_kick:
                timescale, step, displacement = stage.gradient_kick
                self._kick(self._displaced(gauge, timescale, displacement), momenta, {timescale: step})
            if stage.drift:
                gauge = self._drifted(gauge, momenta, stage.drift)
        return gauge

    def _kick(
        self, gauge: GaugeField, momenta: Array, steps: Mapping[int, float], only: Monomial | None = None
    ) -> None:
        """Add each monomial's force to the momenta, with the step that `steps` gives for its timescale."""
        kick = Kick(self.fields, gauge, momenta)
        for monomial in [only] if only else self.monomials:
            if step := steps.get(monomial.settings.timescale):
                activity = "fermion forces" if monomial.settings.solvers else "gauge force"
                with self.clock.timing(activity, monomial.settings.name):
                    monomial.force(kick, step)
        with self.clock.timing("clover force"):
            kick.finish()

    def _drifted(self, gauge: GaugeField, momenta: Array, step: float) -> GaugeField:
        with self.clock.timing("link update"):
            return self.fields.gauge(self.fields.drifted(gauge.links, momenta, step))

    def _displaced(self, gauge: GaugeField, timescale: int, distance: float) -> GaugeField:
        """The links, moved along the force of one timescale."""
        force = self.fields.zero_momenta()
        self._kick(gauge, force, {timescale: 1.0})
        return self._drifted(gauge, force, distance)

    def _force_norms(self, gauge: GaugeField) -> Iterator[ForceNorms]:
        fields, world = self.fields, self.fields.lattice.world
        for monomial in self.monomials:
            if isinstance(monomial, CorrectionMonomial):
                continue
            timescale, force = monomial.settings.timescale, fields.zero_momenta()
            with self.inverter.counting_as(MONITOR):
                self._kick(gauge, force, {timescale: 1.0}, only=monomial)
            average = fields.dot(force, force) / (4 * fields.lattice.volume)
            largest = max(world.gather(float((force * force).sum(axis=-1).max())))
            yield ForceNorms(monomial.settings.name, timescale, average, largest)

    def _reverse(self, gauge: GaugeField, start: list[float], end: GaugeField, momenta: Array) -> Reversal:
        fields, links, began = self.fields, 4 * self.fields.lattice.volume, time.perf_counter()
        self.inverter.forget()  # a trajectory from the end point would have no set-up and no history
        with self.inverter.counting_as(REVERSIBILITY):
            returned = self._evolve(end, momenta, -self.settings.integrator.tau)
            dh = self._energy_change(start, returned, momenta)
        seconds = time.perf_counter() - began
        difference = returned.links - gauge.links
        distances = sum(float(((abs(part) ** 2).sum(axis=(-2, -1)) ** 0.5).sum()) for part in difference)
        return Reversal(
            dh=dh,
            links=fields.norm(difference) / math.sqrt(9 * links),
            distance=fields.lattice.world.sum(distances) / (3 * links),
            starting_energy=sum(start),
            seconds=seconds,
        )

    def _energy_change(self, start: list[float], gauge: GaugeField, momenta: Array) -> float:
        end = [self.fields.dot(momenta, momenta) / 2]
        for monomial in self.monomials:
            with self.clock.timing("heatbath and action", monomial.settings.name):
                end.append(monomial.action(gauge))
        return sum(now - before for now, before in zip(end, start, strict=True))


def _build(settings: MonomialSettings, parts: SharedParts) -> Monomial:
    action = settings.action
    if isinstance(action, GaugeAction):
        return GaugeMonomial(settings, parts, action)
    if isinstance(action, Determinant):
        return (RatioMonomial if action.denominator else DeterminantMonomial)(settings, parts, action)
    return (RationalMonomial if action.factors else CorrectionMonomial)(settings, parts, action)
