"""Watching that the spectrum of each rational monomial stays within the range of its approximation."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from lqcd.fields.gauge import GaugeField
from lqcd.hmc.actions.correction import CorrectionMonomial
from lqcd.hmc.actions.inverter import RunFailed
from lqcd.hmc.actions.rational import ZolotarevMonomial
from lqcd.hmc.dynamics import Dynamics

# An eigenvalue is far outside the range if it misses it by this factor, or else if the approximation's
# relative error there is both above _LARGE_ERROR and _ERROR_GROWTH times its largest error within the range.
_FAR_FACTOR = 2.0
_LARGE_ERROR = 1e-3
_ERROR_GROWTH = 10.0


class SpectrumWatch:
    """It follows the monomials that share one rational approximation. Every method is collective."""

    def __init__(
        self, monomials: list[ZolotarevMonomial], dynamics: Dynamics, warn: Callable[[str], None]
    ) -> None:
        self._monomials, self._dynamics, self._warn = monomials, dynamics, warn
        self._first = monomials[0]
        self._is_corrected = any(isinstance(each, CorrectionMonomial) for each in monomials)
        self.extremes: tuple[float, float] | None = None
        """The lowest and the highest eigenvalue that it has seen."""

    def before_trajectory(self, gauge: GaugeField, number: int) -> None:
        """Look at the field if that is due. Raises RunFailed if the trajectory would have a wrong action."""
        thermalisation = self._dynamics.thermalisation
        is_due = any(number % each.spectrum_interval == 0 for each in self._monomials)
        if is_due or self.extremes is None or (number == thermalisation and not self._is_corrected):
            ends = self.look(gauge, number)
            if number >= thermalisation:
                self._require_right_action(*ends)

    def after_run(self, gauge: GaugeField, next_number: int) -> None:
        """A run must not end in success if its spectrum has strayed since the last look."""
        if self.extremes and not self._is_corrected and next_number > self._dynamics.thermalisation:
            self._require_right_action(*self.look(gauge, next_number))

    def look(self, gauge: GaugeField, number: int) -> tuple[float, float]:
        """Return the ends of the spectrum, and warn if they lie further outside the range than before."""
        with self._dynamics.clock.timing("spectrum"):
            least, most = self._first.fermion.spectral_range(gauge, seed=number)
        earlier = self.extremes
        self.extremes = (min(least, earlier[0]), max(most, earlier[1])) if earlier else (least, most)
        if self.extremes != earlier and not self._covers(least, most):
            name = self._first.name
            self._warn(f"trajectory {number}: the spectrum of {name} {self._leaving(least, most)}")
        return least, most

    def summary(self) -> dict[str, Any]:
        assert self.extremes is not None
        (least, most), (stilde_min, stilde_max) = self.extremes, self._first.spectrum
        return {
            "monomial": self._first.name,
            "least": least,
            "most": most,
            "stilde_min": stilde_min,
            "stilde_max": stilde_max,
            "covered": self._covers(least, most),
        }

    def _covers(self, least: float, most: float, slack: float = 1.0) -> bool:
        stilde_min, stilde_max = self._first.spectrum
        return stilde_min / slack <= least and most <= stilde_max * slack

    def _leaving(self, least: float, most: float) -> str:
        stilde_min, stilde_max = self._first.spectrum
        return (
            f"runs from {least:.4g} to {most:.4g}, which leaves the range from "
            f"StildeMin = {stilde_min:g} to StildeMax = {stilde_max:g}"
        )

    def _require_right_action(self, least: float, most: float) -> None:
        monomial = self._first
        error = max(map(monomial.relative_error, (least, most)))
        is_accurate = error <= max(_LARGE_ERROR, _ERROR_GROWTH * monomial.approximation.error)
        if not (self._is_corrected or (is_accurate and self._covers(least, most, _FAR_FACTOR))):
            raise RunFailed(
                monomial.name,
                f"its spectrum {self._leaving(least, most)} by far, and no correction monomial makes up "
                "for that. Widen the range or add the correction, or raise ThermalisationSweeps if the "
                "field is not thermalised yet. A chain that has trajectories must then go on from its "
                "checkpoint.lime in a new folder",
            )


def watch_spectra(dynamics: Dynamics, warn: Callable[[str], None]) -> list[SpectrumWatch]:
    groups: dict[object, list[ZolotarevMonomial]] = defaultdict(list)
    for monomial in dynamics.monomials:
        if isinstance(monomial, ZolotarevMonomial):
            groups[monomial.quarks, monomial.spectrum, monomial.degree].append(monomial)
    return [SpectrumWatch(monomials, dynamics, warn) for monomials in groups.values()]
