"""How right-hand sides and flavours become the columns of a field, and the groups of a kernel."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Batch:
    sources: int
    flavours: int
    can_stage: bool
    """Whether the backend lets sources share decoded coefficients, as in staging.h."""

    @property
    def per_thread(self) -> int:
        """Two columns share each load of a link. More would not fit in the registers."""
        return min(2, self.sources * self.flavours)

    @property
    def columns(self) -> int:
        return math.ceil(self.sources * self.flavours / self.per_thread) * self.per_thread

    @property
    def systems(self) -> int:
        """The number of sources, with a zero source that fills the last group if need be."""
        return self.columns // self.flavours

    def is_staged(self, storage: str) -> bool:
        """Whether its hops share decoded coefficients."""
        return self.can_stage and storage == "half" and self.flavours == 1 and self.sources > 1

    @property
    def staging_warps(self) -> int:
        """The warps that share decoded coefficients. At most four take the sources in the fewest turns."""
        turns = math.ceil(self.sources / 4)
        return math.ceil(self.sources / turns)
