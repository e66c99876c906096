"""DDalphaAMG, as tmLQCD reports it. A solve counts its iterations on the fine grid."""

import math
import re

from lqcd.track.read.logs.dialect import COUNT, FLOAT, Dialect, Rules

_SECONDS = re.compile(rf"Solving time ({FLOAT}) sec")
_FINE = re.compile(rf"on fine grid {COUNT}")
_REMARKS = re.compile("the solver did not converge!|converge after two trials|setup iterations")


class DDalphaAMG(Dialect):
    known_lines = (_REMARKS,)

    seconds = math.nan
    in_set_up = False

    def rules(self) -> Rules:
        return {
            "Solving time ": self.time,
            "Total iterations on fine grid": self.solve,
            " setup iterations in ": self.set_up_totals,
            "DDalphaAMG running setup": self.set_up,
            "DDalphaAMG updating setup": self.set_up,
            "ERROR: the solver did not converge": self.failure,
            "MG converged giving the wrong solution": self.failure,
        }

    def time(self, line: str) -> None:
        if found := _SECONDS.search(line):
            self.seconds, self.in_set_up = float(found[1]), False

    def solve(self, line: str) -> None:
        if (found := _FINE.search(line)) and not self.in_set_up:
            self.log.begin(int(found[1]), True).seconds = self.seconds
        self.seconds, self.in_set_up = math.nan, False

    def failure(self, line: str) -> None:
        """tmLQCD then makes a new set-up, and tries once more."""
        self.log.fail_and_retry()

    def set_up(self, line: str) -> None:
        self.log.refreshed = True

    def set_up_totals(self, line: str) -> None:
        self.log.refreshed = self.in_set_up = True
