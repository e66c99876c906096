"""Measuring the force and the work of every monomial that a tuned input could have."""

from collections.abc import Sequence
from dataclasses import replace

from lqcd.fields.gauge import GaugeField
from lqcd.fusion.traffic import metered
from lqcd.gauge import links as streams
from lqcd.gauge.links import Stream
from lqcd.hmc.actions.monomials import Monomial, Pseudofermion
from lqcd.hmc.chain.markov import StoredChain
from lqcd.hmc.dynamics import Dynamics
from lqcd.hmc.input.building import monomial_of
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.tuning.ladders import Term
from lqcd.hmc.tuning.model import Measured, Options
from lqcd.tmlqcd.syntax import Block, InputFile

_TIME_APART = 0.01  # short beside the period of any mode, and long enough to stand out of a solver's error


def measure_terms(chain: StoredChain, file: InputFile, terms: Sequence[Term]) -> list[Options]:
    """On the chain's present field. Raises RunFailed."""
    settings, others = chain.settings, [block for block in file.blocks if block.kind != "monomial"]

    def monomial(block: Block) -> Monomial:
        alone = read_settings(replace(file, blocks=[*others, block]), 0, lambda _: settings.lattice)
        return monomial_of(alone.monomials[0])

    candidates = [[monomial(block) for block in term.blocks] for term in terms]
    everything = [each for term in candidates for each in term]
    dynamics = Dynamics(everything, settings.integrator, chain.fields, settings.seed)
    dynamics.inverter.on_solve = chain.listener.solved
    momenta = chain.fields.momenta(Stream(settings.seed, chain.next_trajectory, streams.MOMENTA))
    moved = dynamics.drifted(chain.gauge, momenta, _TIME_APART)
    del momenta
    noise = Stream(settings.seed, chain.next_trajectory, streams.FIRST_MONOMIAL)
    return [
        Options([_measure(dynamics, each, chain.gauge, moved, noise) for each in monomials], term.ways)
        for term, monomials in zip(terms, candidates, strict=True)
    ]


def _measure(
    dynamics: Dynamics, monomial: Monomial, gauge: GaugeField, moved: GaugeField, noise: Stream
) -> Measured:
    fields = dynamics.fields
    monomial.heatbath(gauge, noise)
    force = dynamics.force(monomial, gauge)
    with metered() as meter:  # as in a trajectory, this force finds a new field and any set-up done
        change = dynamics.force(monomial, moved)
    change -= force
    # Ranks may hold unequal shares of a coarse level, and must all propose the same.
    work, other_solves = max(fields.lattice.world.gather(meter.bytes)) / dynamics.unit_of_work(moved), 0
    if isinstance(monomial, Pseudofermion):
        monomial.phi, other_solves = None, len(monomial.solvers) - 1
    # The solves of the heatbath and the accept step are taken to cost as much as that of a force.
    return Measured(
        fields.dot(force, force), fields.dot(change, change) / _TIME_APART**2, work, other_solves * work
    )
