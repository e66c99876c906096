"""Operators as dense matrices, from the NumPy reference."""

from dataclasses import asdict

import numpy as np

from lqcd.reference import Reference


def reference_of(quarks, links):
    return Reference(links, **{name: value for name, value in asdict(quarks).items() if value is not None})


def odd_entries(reference, shape):
    return np.broadcast_to(reference.odd[..., None, None], shape)


def dense_q(reference, shape):
    odd, columns = odd_entries(reference, shape), []
    for unit in np.eye(odd.sum()):
        spinor = np.zeros(shape, complex)
        spinor[odd] = unit
        columns.append(reference.Q(spinor)[odd])
    return np.array(columns).T
