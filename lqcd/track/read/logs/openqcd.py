"""openQCD's lines. Its HMC prints each trajectory's mean count for every action, field and force."""

import re

from lqcd.track.read.logs.dialect import COUNT, NUMBER, SIGNED_COUNT, Dialect, Rules

# The lines that begin with "Modes" belong to the set-up of the deflation subspace, and do not count.
_MEANS = re.compile(rf"(Action|Field|Force) +{COUNT}: <status> = (.*)")
_SINGLE = re.compile(rf"ifail ?= ?{SIGNED_COUNT}[^a-z]*status ?= ?{SIGNED_COUNT}")
_OUTER_COUNT = re.compile(rf"(?:^|;) *{SIGNED_COUNT}")
_TRAJECTORY = re.compile(rf"Trajectory no {COUNT}")
_DH = re.compile(rf"dH = +\+?{NUMBER}, iac")
_PLAQUETTE = re.compile(rf"Average plaquette = {NUMBER}")


class OpenQcd(Dialect):
    def rules(self) -> Rules:
        return {
            ": <status> = ": self.means,
            "ifail": self.single,
            "Trajectory no ": self.trajectory,
            ", iac = ": lambda line: self.measure("dH", _DH, line),
            "Average plaquette = ": lambda line: self.measure("plaquette", _PLAQUETTE, line),
        }

    def means(self, line: str) -> None:
        """A semicolon separates the two solves of one step. Each begins with its count or an error code."""
        found = _MEANS.search(line)
        if found and (counts := [int(count) for count in _OUTER_COUNT.findall(found[3])[:2]]):
            self.log.begin(sum(max(count, 0) for count in counts), min(counts) >= 0)
            self.log.name_last((f"{found[1].lower()} {int(found[2])}", ""))

    def single(self, line: str) -> None:
        if found := _SINGLE.search(line):
            self.log.begin(max(int(found[2]), 0), int(found[1]) == 0 and int(found[2]) >= 0)

    def trajectory(self, line: str) -> None:
        if found := _TRAJECTORY.search(line):
            self.log.trajectory = int(found[1])

    def measure(self, quantity: str, pattern: re.Pattern[str], line: str) -> None:
        if found := pattern.search(line):
            self.log.measure(quantity, float(found[1]))
