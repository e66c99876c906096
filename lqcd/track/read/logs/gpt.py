"""gpt's lines. Solves go by their solver's name, which keeps smoothers apart from the outer solver."""

import re

from lqcd.track.read.logs.dialect import COUNT, Dialect, Rules

_SOLVE = re.compile(rf"(?:\b([A-Za-z_]\w*): |^\W*|[:>] +)(NOT )?converged in {COUNT} iterations")


class Gpt(Dialect):
    def rules(self) -> Rules:
        return {"MG level": None, "converged in ": self.solve}

    def solve(self, line: str) -> None:
        if found := _SOLVE.search(line):
            self.log.begin(int(found[3]), not found[2])
            self.log.name_last((found[1] or "", ""))
