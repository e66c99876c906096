"""One trajectory: the heatbath, the molecular dynamics, the accept step and the reversibility check."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

from lqcd.device.backend import Array
from lqcd.errors import InputError
from lqcd.fields.domain import domain_of
from lqcd.fields.gauge import GaugeField
from lqcd.fusion.traffic import count_bytes, metered
from lqcd.gauge import links as streams
from lqcd.gauge.links import GaugeAlgebra, LoopSums, Stream
from lqcd.hmc.actions import cost
from lqcd.hmc.actions.inverter import Inverter, SolveEntry
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.actions.monomials import GaugeMonomial, Monomial, Pseudofermion, SharedParts
from lqcd.hmc.actions.operators import SharedOperators
from lqcd.hmc.clock import Clock
from lqcd.hmc.integrators import Integrator
from lqcd.hmc.settings import MONITOR, REVERSIBILITY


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
    """The mean and the maximum over the links of sum_a F_a^2, for a monomial's force on the first field."""

    monomial: str
    timescale: int
    average: float
    largest: float


@dataclass(frozen=True)
class TrajectoryReport:
    number: int
    loops: LoopSums
    """These are measured on the field that the accept step kept."""
    dh: float
    accepted: bool
    reversal: Reversal | None
    forces: list[ForceNorms]
    solves: list[SolveEntry]
    seconds: float
    """The time from the heatbath to dH, without any check of the forces or the reversibility."""
    work_by_monomial: dict[str | None, float]
    """The work of that span, in applications of one flavour's even-odd operator. None has the shared work."""

    @property
    def work(self) -> float:
        return sum(self.work_by_monomial.values())

    @property
    def plaquette(self) -> float:
        return self.loops.plaquette

    @property
    def weight(self) -> float:
        """exp(-dH)"""
        return math.inf if self.dh < -700 else math.exp(-self.dh)

    def iterations(self, monomial: str, *phases: str) -> int:
        return sum(e["iterations"] for e in self.solves if e["monomial"] == monomial and e["phase"] in phases)


@dataclass(frozen=True)
class Trajectory(TrajectoryReport):
    gauge: GaugeField
    """The field that the accept step kept."""

    def without_gauge(self) -> TrajectoryReport:
        return TrajectoryReport(**{name: x for name, x in vars(self).items() if name != "gauge"})


class Dynamics:
    """A trajectory depends on these arguments, its number and its gauge field, and on nothing else.

    The first `thermalisation` trajectories skip the accept step.
    """

    def __init__(
        self,
        monomials: Sequence[Monomial],
        integrator: Integrator,
        fields: GaugeAlgebra,
        seed: int,
        thermalisation: int = 0,
    ) -> None:
        self.monomials, self.integrator, self.fields = _named(monomials), integrator, fields
        self.seed, self.thermalisation = seed, thermalisation
        self.clock = Clock(fields.backend)
        self.inverter = Inverter(self.clock)
        domain = partial(domain_of, fields.lattice, fields.backend, fields.wanted_transport)
        self._parts = SharedParts(fields, self.inverter, SharedOperators(domain, self.clock))
        self._bytes: Counter[str | None] = Counter()
        self.adopt_monomials()
        self._fermions = [each.fermion for each in self.monomials if isinstance(each, Pseudofermion)]
        for monomial in self.monomials:
            if isinstance(monomial, Pseudofermion):
                self.inverter.multigrid.add_user(monomial.fermion, list(monomial.solvers.values()))

    def trajectory(
        self, gauge: GaugeField, number: int, reverse: bool = False, forces: bool = False
    ) -> Trajectory:
        """Checking the reversibility or measuring the forces changes no bit of it. Raises RunFailed."""
        fields = self.fields
        self.adopt_monomials()
        self._bytes.clear()
        solves, began = self.inverter.begin_trajectory(), time.perf_counter()
        momenta = fields.momenta(Stream(self.seed, number, streams.MOMENTA))
        start = [fields.dot(momenta, momenta) / 2]
        for stream, monomial in enumerate(self.monomials, streams.FIRST_MONOMIAL):
            with self._doing("heatbath and action", monomial):
                start.append(float(monomial.heatbath(gauge, Stream(self.seed, number, stream))))
        unit = self.unit_of_work(gauge)
        proposal, dh = self._evolve(gauge, momenta, start)
        seconds = time.perf_counter() - began
        work = {name: moved / unit for name, moved in self._bytes.items()}
        reversal = self._reverse(gauge, start, proposal, momenta) if reverse else None
        del momenta
        norms = [self._force_norms(each, gauge) for each in self.monomials if forces and each.has_force]
        chance = Stream(self.seed, number, streams.ACCEPTANCE).uniform()
        accepted = math.isfinite(dh) and (number < self.thermalisation or dh <= 0 or chance < math.exp(-dh))
        kept = proposal if accepted else gauge
        has_rectangles = any(isinstance(each, GaugeMonomial) and each.c1 for each in self.monomials)
        loops = fields.loops(kept.links, has_rectangles)
        return Trajectory(number, loops, dh, accepted, reversal, norms, solves, seconds, work, kept)

    def force(self, monomial: Monomial, gauge: GaugeField) -> Array:
        """Minus the gradient of a monomial's action, as an array [t, z, y, x, mu, 8]."""
        force = self.fields.zero_momenta()
        with self.inverter.counting_as(MONITOR):
            self._kick(gauge, force, {monomial.timescale: 1.0}, only=monomial)
        return force

    def drifted(self, gauge: GaugeField, momenta: Array, step: float) -> GaugeField:
        with self._doing("link update"):
            count_bytes(self.fields.sites * cost.DRIFT)
            return self.fields.gauge(self.fields.drifted(gauge.links, momenta, step))

    def unit_of_work(self, gauge: GaugeField) -> int:
        """The bytes of one application of the first operator that has the fewest flavours."""
        if not self._fermions:
            return gauge.lattice.local_volume * cost.WILSON_APPLICATION
        return min(self._fermions, key=lambda each: each.couplings.flavours).operator(gauge).application_bytes

    def adopt_monomials(self) -> None:
        """A monomial keeps nothing between trajectories, so it can serve several chains in turn."""
        for monomial in self.monomials:
            monomial.parts = self._parts

    @contextmanager
    def _doing(self, activity: str, monomial: Monomial | None = None) -> Iterator[None]:
        name = monomial.name if monomial else None
        with self.clock.timing(activity, name), metered() as meter:
            yield
        self._bytes[name] += meter.bytes

    def _evolve(
        self, gauge: GaugeField, momenta: Array, start: list[float], backwards: bool = False
    ) -> tuple[GaugeField, float]:
        """Integrate the equations of motion, and return the new links and dH. The momenta change in place.

        `start` has the kinetic energy and each monomial's action, against which dH is taken.
        """
        actions: dict[str, float] = {}
        for stage in self.integrator.stages(backwards):
            self._kick(gauge, momenta, stage.kicks, actions=None if stage.drift else actions)
            for timescale, step, distance in stage.displaced_kicks:
                self._kick(self._displaced(gauge, timescale, distance), momenta, {timescale: step})
            if stage.drift:
                gauge = self.drifted(gauge, momenta, stage.drift)
        end = [self.fields.dot(momenta, momenta) / 2]
        end += [actions[it.name] if it.name in actions else self._action(it, gauge) for it in self.monomials]
        return gauge, sum(now - before for now, before in zip(end, start, strict=True))

    def _kick(
        self,
        gauge: GaugeField,
        momenta: Array,
        steps: Mapping[int, float],
        only: Monomial | None = None,
        actions: dict[str, float] | None = None,
    ) -> None:
        """Add each monomial's force to the momenta, with the step that `steps` gives for its timescale.

        If `actions` is given, it gets each one's action too, whose solves then start from those of the force.
        """
        kick = Kick(self.fields, gauge, momenta)
        for monomial in [only] if only else self.monomials:
            if monomial.has_force and (step := steps.get(monomial.timescale)):
                kick.step = step
                activity = "fermion forces" if isinstance(monomial, Pseudofermion) else "gauge force"
                keeping = nullcontext() if actions is None else self.inverter.keeping_solutions("double")
                with self._doing(activity, monomial), keeping:
                    monomial.force(kick)
                if actions is not None:
                    actions[monomial.name] = self._action(monomial, gauge)
        with self._doing("clover force"):
            kick.finish()

    def _action(self, monomial: Monomial, gauge: GaugeField) -> float:
        with self._doing("heatbath and action", monomial):
            return float(monomial.action(gauge))

    def _displaced(self, gauge: GaugeField, timescale: int, distance: float) -> GaugeField:
        """The links, moved along the force of one timescale."""
        force = self.fields.zero_momenta()
        with self.inverter.keeping_solutions("single"):
            self._kick(gauge, force, {timescale: 1.0})
        return self.drifted(gauge, force, distance)

    def _force_norms(self, monomial: Monomial, gauge: GaugeField) -> ForceNorms:
        fields, force = self.fields, self.force(monomial, gauge)
        average = fields.dot(force, force) / (4 * fields.lattice.volume)
        largest = max(fields.lattice.world.gather(float((force * force).sum(axis=-1).max())))
        return ForceNorms(monomial.name, monomial.timescale, average, largest)

    def _reverse(self, gauge: GaugeField, start: list[float], end: GaugeField, momenta: Array) -> Reversal:
        fields, links, began = self.fields, 4 * self.fields.lattice.volume, time.perf_counter()
        self.inverter.forget()  # a trajectory from the end point would have no set-up and no history
        with self.inverter.counting_as(REVERSIBILITY):
            returned, dh = self._evolve(end, momenta, start, backwards=True)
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


def _named(monomials: Sequence[Monomial]) -> list[Monomial]:
    """Give each a name of its own, since the log and the guesses go by name."""
    if not isinstance(monomials, Sequence) or not all(isinstance(each, Monomial) for each in monomials):
        raise InputError(f"an action is a list of monomials, not {monomials!r}")
    if len(set(map(id, monomials))) < len(monomials):
        raise InputError("a monomial is listed twice, but has just one pseudofermion: make two alike")
    taken: set[str] = set()
    for monomial in monomials:
        name = monomial.name or type(monomial).__name__.removesuffix("Monomial").lower() or "monomial"
        candidates = itertools.chain([name], (f"{name}#{k}" for k in itertools.count(2)))
        monomial.name = next(each for each in candidates if each not in taken)
        taken.add(monomial.name)
    return list(monomials)
