"""The ends of the doublet's spectrum, by the Lanczos method."""

from scipy.linalg import eigh_tridiagonal

from lqcd.fields.gauge import GaugeField
from lqcd.gauge.links import GaugeAlgebra, Stream
from lqcd.hmc.fermion import Fermion

_ACCURACY = 0.02
_STEPS_BETWEEN_LOOKS = 10
_MOST_STEPS = 3000


def spectral_range(
    fields: GaugeAlgebra, fermion: Fermion, gauge: GaugeField, stream: Stream
) -> tuple[float, float]:
    """Of Q Q^dagger before its division by StildeMax. Both ends lie inside the true range."""
    v = fields.odd_noise(fermion.on(gauge).shape, stream)
    v *= 1 / fields.norm(v)
    earlier = v
    diagonal: list[float] = []
    beside = [0.0]
    while True:
        w = fermion.normal(gauge, v)
        w -= beside[-1] * earlier
        diagonal.append(fields.dot(v, w))
        w -= diagonal[-1] * v
        beside.append(fields.norm(w))
        steps = len(diagonal)
        if steps % _STEPS_BETWEEN_LOOKS == 0 or beside[-1] == 0:
            (least, low_error), (most, high_error) = (_ritz(diagonal, beside, k) for k in (0, steps - 1))
            if steps >= _MOST_STEPS or (
                low_error <= _ACCURACY * abs(least) and high_error <= _ACCURACY * most
            ):
                scale = fermion.quarks.stilde_max or 1.0
                return least * scale, most * scale
        w *= 1 / beside[-1]
        earlier, v = v, w


def _ritz(diagonal: list[float], beside: list[float], k: int) -> tuple[float, float]:
    """Value k, and how far at most it is from an eigenvalue."""
    values, vectors = eigh_tridiagonal(diagonal, beside[1:-1], select="i", select_range=(k, k))
    return float(values[0]), abs(beside[-1] * float(vectors[-1, 0]))
