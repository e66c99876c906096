"""One trajectory: the heatbath, the molecular dynamics, the accept step and the way back."""

import math
from dataclasses import dataclass

from lqcd.device.backend import Array
from lqcd.fields.gauge import GaugeField
from lqcd.gauge import links as streams
from lqcd.gauge.links import GaugeAlgebra, Loops, Stream
from lqcd.hmc.clock import Clock
from lqcd.hmc.fermion import Fermions
from lqcd.hmc.integrator import schedule
from lqcd.hmc.inverter import Entry, Inverter
from lqcd.hmc.kick import Kick
from lqcd.hmc.monomials import DeterminantMonomial, GaugeMonomial, Monomial, RatioMonomial, Tools
from lqcd.hmc.rational import CorrectionMonomial, DoubletMonomial, RationalMonomial
from lqcd.hmc.settings import Determinant, GaugeAction, MonomialSettings, Quarks, Settings
from lqcd.hmc.spectrum import spectral_range


@dataclass(frozen=True)
class Reversal:
    """How far from its start a trajectory ends when it is run back."""

    dh: float
    links: float
    """The root mean square difference of the links' entries."""


@dataclass(frozen=True)
class Trajectory:
    number: int
    gauge: GaugeField
    """After the accept step, like `loops`."""
    loops: Loops
    dh: float
    accepted: bool
    reversal: Reversal | None
    solves: list[Entry]

    @property
    def weight(self) -> float:
        """exp(-dH)"""
        return math.inf if self.dh < -700 else math.exp(-self.dh)

    def iterations(self, monomial: str, *phases: str) -> int:
        return sum(e["iterations"] for e in self.solves if e["monomial"] == monomial and e["phase"] in phases)


@dataclass(frozen=True)
class Spectrum:
    monomial: str
    least: float
    most: float
    stilde_min: float
    stilde_max: float

    @property
    def is_covered(self) -> bool:
        return self.stilde_min <= self.least and self.most <= self.stilde_max


class Dynamics:
    """A trajectory depends on the settings, its number and its gauge field, and on nothing else."""

    def __init__(self, settings: Settings, fields: GaugeAlgebra) -> None:
        self.settings, self.fields = settings, fields
        self.clock = Clock(fields.backend)
        self.inverter = Inverter(fields, self.clock)
        tools = Tools(fields, Fermions(fields.backend, self.clock), self.inverter)
        self.monomials = [_build(monomial, tools) for monomial in settings.monomials]

    def trajectory(self, gauge: GaugeField, number: int, reverse: bool = False) -> Trajectory:
        """Raises RunFailed."""
        settings, fields = self.settings, self.fields
        solves = self.inverter.entries = []
        momenta = fields.momenta(Stream(settings.seed, number, streams.MOMENTA))
        start = [fields.dot(momenta, momenta) / 2]
        for stream, monomial in enumerate(self.monomials, streams.FIRST_MONOMIAL):
            with self.clock.timing("heatbath and action", monomial.settings.name):
                start.append(monomial.heatbath(gauge, Stream(settings.seed, number, stream)))
        proposal = self._evolve(gauge, momenta, settings.tau)
        dh = self._energy_above(start, proposal, momenta)
        reversal = None
        if reverse:
            with self.inverter.going_back():
                returned = self._evolve(proposal, momenta, -settings.tau)
                distance = fields.norm(returned.links - gauge.links) / math.sqrt(36 * fields.lattice.volume)
                reversal = Reversal(self._energy_above(start, returned, momenta), distance)
        chance = Stream(settings.seed, number, streams.ACCEPTANCE).uniform()
        accepted = math.isfinite(dh) and (
            number < settings.unconditional or dh <= 0 or chance < math.exp(-dh)
        )
        kept = proposal if accepted else gauge
        loops = fields.loops(kept.links, settings.has_rectangles)
        return Trajectory(number, kept, loops, dh, accepted, reversal, solves)

    def spectra(self, gauge: GaugeField, number: int, always: bool = False) -> list[Spectrum]:
        """Of the doublets whose check is due before this trajectory."""
        found: dict[tuple[Quarks, float], Spectrum] = {}
        for monomial in self.monomials:
            if not isinstance(monomial, DoubletMonomial):
                continue
            quarks, stilde_min = key = monomial.rational.quarks, monomial.rational.stilde_min
            if key not in found and (always or number % monomial.rational.spectrum_interval == 0):
                stream = Stream(self.settings.seed, number, streams.SPECTRUM)
                with self.clock.timing("spectrum"):
                    ends = spectral_range(self.fields, monomial.fermion, gauge, stream)
                found[key] = Spectrum(monomial.settings.name, *ends, stilde_min, quarks.stilde_max or 1.0)
        return list(found.values())

    def _evolve(self, gauge: GaugeField, momenta: Array, length: float) -> GaugeField:
        """The momenta change in place."""
        for steps, drift in schedule(self.settings.timescales, length):
            kick = Kick(self.fields, gauge, momenta)
            for monomial in self.monomials:
                if step := steps.get(monomial.settings.timescale):
                    activity = "fermion forces" if monomial.settings.solvers else "gauge force"
                    with self.clock.timing(activity, monomial.settings.name):
                        monomial.force(kick, step)
            with self.clock.timing("clover force"):
                kick.finish()
            if drift:
                with self.clock.timing("link update"):
                    gauge = self.fields.gauge(self.fields.drifted(gauge.links, momenta, drift))
        return gauge

    def _energy_above(self, start: list[float], gauge: GaugeField, momenta: Array) -> float:
        end = [self.fields.dot(momenta, momenta) / 2]
        for monomial in self.monomials:
            with self.clock.timing("heatbath and action", monomial.settings.name):
                end.append(monomial.action(gauge))
        return sum(now - before for now, before in zip(end, start, strict=True))


def _build(settings: MonomialSettings, tools: Tools) -> Monomial:
    action = settings.action
    if isinstance(action, GaugeAction):
        return GaugeMonomial(settings, tools, action)
    if isinstance(action, Determinant):
        return (RatioMonomial if action.denominator else DeterminantMonomial)(settings, tools, action)
    return (RationalMonomial if action.factors else CorrectionMonomial)(settings, tools, action)
