"""Adding up trajectories: the acceptance, and each monomial's iterations, work and time."""

from collections import Counter, defaultdict
from typing import Any

from lqcd.hmc.clock import Times
from lqcd.hmc.dynamics import Trajectory
from lqcd.hmc.settings import CHAIN_PHASES, MONITOR, REVERSIBILITY, Settings

PHASES = (*CHAIN_PHASES, REVERSIBILITY, MONITOR)


class Tally:
    def __init__(self, settings: Settings) -> None:
        self.trajectories = self.accepted = 0
        self._iterations: dict[str, Counter[str]] = {each.name: Counter() for each in settings.monomials}
        self._solver_seconds: dict[str, float] = defaultdict(float)
        self._work: dict[str | None, float] = defaultdict(float)
        self._by_monomial: dict[str | None, float] = defaultdict(float)
        self._by_activity: dict[str, float] = defaultdict(float)

    def add(self, trajectory: Trajectory, times: Times) -> None:
        self.trajectories += 1
        self.accepted += trajectory.accepted
        for entry in trajectory.solves:
            self._iterations[entry["monomial"]][entry["phase"]] += entry["iterations"]
            if entry["phase"] in CHAIN_PHASES:
                self._solver_seconds[entry["monomial"]] += entry["seconds"]
        for name, work in trajectory.work_by_monomial.items():
            self._work[name] += work
        for (monomial, activity), seconds in times.items():
            self._by_monomial[monomial] += seconds
            self._by_activity[activity] += seconds

    def summary(self) -> dict[str, Any]:
        total = sum(self._by_activity.values())
        monomials = [
            {
                "name": name,
                "iterations": {phase: iterations[phase] for phase in PHASES},
                "work": self._work[name],
                "solver_seconds": self._solver_seconds[name],
                "seconds": self._by_monomial[name],
                "share": self._by_monomial[name] / total if total else 0.0,
            }
            for name, iterations in self._iterations.items()
        ]
        return {
            "trajectories_run": self.trajectories,
            "acceptance": self.accepted / self.trajectories if self.trajectories else None,
            "seconds": total,
            "work": sum(self._work.values()),
            "seconds_by_activity": dict(sorted(self._by_activity.items(), key=lambda item: -item[1])),
            "monomials": monomials,
        }
