"""A Markov chain for Python programs. It writes no file."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from lqcd.device import choose_backend
from lqcd.errors import InputError
from lqcd.fields.domain import require_even_extents
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra
from lqcd.geometry.lattice import Lattice
from lqcd.geometry.world import launched_world
from lqcd.hmc.actions.monomials import Monomial
from lqcd.hmc.chain.spectra import watch_spectra
from lqcd.hmc.chain.start import find_origin, first_gauge
from lqcd.hmc.dynamics import Dynamics, Trajectory, TrajectoryReport
from lqcd.hmc.input.building import monomials_of
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.integrators import Integrator
from lqcd.hmc.memory import require_room
from lqcd.tmlqcd.syntax import read_input
from solvers import checks


class Chain:
    """Hybrid Monte Carlo for a list of monomials, from a gauge field whose links are in SU(3).

    The random numbers follow from `seed` and the number of each trajectory, which starts at
    `next_trajectory`. Those with a number below `thermalisation` skip the accept step.
    Under MPI every method is collective.
    """

    def __init__(
        self,
        gauge: GaugeField,
        monomials: Sequence[Monomial],
        integrator: Integrator,
        *,
        seed: int = 123456,
        next_trajectory: int = 0,
        thermalisation: int = 0,
        backend: str = "auto",
        transport: str = "auto",
    ) -> None:
        fields = fields_for(gauge, backend, transport)
        if not isinstance(integrator, Integrator):
            raise InputError(f"the integrator must be an hmc.Integrator, not {integrator!r}")
        seed = checks.integer("seed", seed, 0, 2**64 - 1)
        thermalisation = checks.integer("thermalisation", thermalisation, 0)
        self._dynamics = Dynamics(monomials, integrator, fields, seed, thermalisation)
        self._check_timescales()
        require_room(self.monomials, fields, reverses=False)
        links = gauge.links_on(fields.backend)
        fields.require_su3(links, "the gauge field")  # it is kept as given, so a chain can go on to the bit
        self._gauge = fields.gauge(links)
        self.next_trajectory = checks.integer("next_trajectory", next_trajectory, 0, 2**31 - 1)
        self._spectra = watch_spectra(self._dynamics, warnings.warn)

    @classmethod
    def from_input(
        cls,
        path: str | os.PathLike[str],
        *,
        seed: int | None = None,
        backend: str = "auto",
        transport: str = "auto",
    ) -> Self:
        """The chain that `lqcd-hmc` would start from a tmLQCD input file. Launched ranks share it."""
        world = launched_world()
        settings = read_settings(read_input(Path(path)), seed, lambda dims: Lattice.split(dims, world))
        if settings.objections:
            raise InputError(settings.objections[0])
        for note in settings.notes:
            warnings.warn(note, stacklevel=2)
        origin = world.on_root(lambda: find_origin(settings, Path()))
        fields = GaugeAlgebra(settings.lattice, choose_backend(backend, world), transport)
        return cls(
            first_gauge(origin.start, settings.seed, fields),
            monomials_of(settings),
            settings.integrator,
            seed=settings.seed,
            next_trajectory=origin.trajectory,
            thermalisation=settings.thermalisation_sweeps,
            backend=backend,
            transport=transport,
        )

    @property
    def gauge(self) -> GaugeField:
        """The present field. Its links are on the chain's device."""
        return self._gauge

    @property
    def monomials(self) -> tuple[Monomial, ...]:
        return tuple(self._dynamics.monomials)

    @property
    def integrator(self) -> Integrator:
        return self._dynamics.integrator

    def run(
        self, trajectories: int, *, reverse: bool = False, forces: bool = False
    ) -> list[TrajectoryReport]:
        """Take so many trajectories. Their reports hold no gauge field, which would fill the memory."""
        count = checks.integer("trajectories", trajectories, 0)
        reports = [self.advance(reverse=reverse, forces=forces).without_gauge() for _ in range(count)]
        for spectrum in self._spectra:
            spectrum.after_run(self._gauge, self.next_trajectory)
        return reports

    def advance(self, *, reverse: bool = False, forces: bool = False) -> Trajectory:
        """Take one trajectory, with its accept step."""
        self._dynamics.adopt_monomials()
        for spectrum in self._spectra:
            spectrum.before_trajectory(self._gauge, self.next_trajectory)
        trajectory = self.trial(reverse=reverse, forces=forces)
        self._gauge, self.next_trajectory = trajectory.gauge, self.next_trajectory + 1
        return trajectory

    def trial(self, *, reverse: bool = False, forces: bool = False) -> Trajectory:
        """The next trajectory, without moving the chain on.

        `reverse` also runs it back, and `forces` measures each monomial's force. Neither changes it.
        """
        self._check_timescales()
        return self._dynamics.trajectory(self._gauge, self.next_trajectory, reverse, forces)

    def _check_timescales(self) -> None:
        if not self.monomials:
            raise InputError("an action needs at least one monomial")
        for monomial in self.monomials:
            outermost = len(self.integrator.timescales) - 1
            checks.integer(f"the timescale of {monomial.name}", monomial.timescale, 0, outermost)


def fields_for(gauge: GaugeField, backend: str, transport: str) -> GaugeAlgebra:
    if not isinstance(gauge, GaugeField):
        raise InputError(f"the gauge field must be an lqcd.GaugeField, not {type(gauge).__name__}")
    require_even_extents(gauge.lattice.dims)
    return GaugeAlgebra(gauge.lattice, choose_backend(backend, gauge.lattice.world), transport)
