"""The even-odd operators as chains of hops, for traced functions."""

from dataclasses import dataclass

from lqcd.fusion.scalars import Symbol
from lqcd.fusion.trace import EVEN, ODD, Hop, Value


def even_part(odd: Value, source: Value | None = None, *, exact: bool = True, dagger: bool = False) -> Value:
    """B_ee^-1 (source + H_eo odd)."""
    return odd.trace.hop(Hop("inverse", EVEN, exact, dagger), odd, source)


def schur(v: Value, *, exact: bool = True, dagger: bool = False) -> Value:
    """Q v = gamma_5 (B_oo - H_oe B_ee^-1 H_eo) v, or Q^dagger v."""
    return v.trace.hop(
        Hop("site", ODD, exact, dagger, schur=True), even_part(v, exact=exact, dagger=dagger), v
    )


def full(own: Value, other: Value, parity: int, *, exact: bool = True) -> Value:
    """The sites of one parity of M v, from those of v and its others."""
    return own.trace.hop(Hop("site", parity, exact), other, own)


@dataclass(frozen=True)
class Normal:
    """Q Q^dagger + shift."""

    exact: bool
    shift: Symbol | None = None

    def __matmul__(self, v: Value) -> Value:
        halfway = schur(v, exact=self.exact, dagger=True)
        energy = halfway.dot(halfway)
        if self.shift is not None:
            energy += self.shift * v.dot(v)
        image = schur(halfway, exact=self.exact)
        if self.shift is not None:
            image += self.shift * v
        image.energy = (v, energy)
        return image
