import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lqcd.errors import InputError
from lqcd.fields.fingerprint import fingerprint
from lqcd.fields.gauge import GaugeField
from lqcd.geometry.lattice import Lattice

from . import foreign

LATTICE = Lattice.split((2, 3, 4, 5))
FIELD = (np.arange(120 * 12) * (1 - 0.5j)).reshape(5, 4, 3, 2, 4, 3)


@given(st.tuples(*[st.integers(1, 5)] * 4))
def test_plaquette_and_link_trace_on_any_extents(dims):
    links = 1.1 * foreign.random_links(dims)
    gauge = GaugeField(links)
    assert gauge.lattice.dims == dims
    assert gauge.plaquette == pytest.approx(foreign.plaquette(links), abs=1e-14)
    assert gauge.link_trace == pytest.approx(foreign.link_trace(links), abs=1e-14)


def test_plaquette_of_time_slices_larger_than_a_slab():
    links = foreign.random_links((21, 20, 22, 2))
    assert GaugeField(links).plaquette == pytest.approx(foreign.plaquette(links), abs=1e-14)


def test_a_field_cannot_change():
    links = foreign.random_links()
    gauge = GaugeField(links)
    links[...] = 0
    assert np.array_equal(gauge.links, foreign.random_links())
    with pytest.raises(ValueError, match="read-only"):
        gauge.links[0] = 0
    for name in ("links", "lattice", "plaquette"):
        with pytest.raises(AttributeError):
            setattr(gauge, name, None)


def test_a_field_is_a_weak_key_by_identity():
    first, second = GaugeField(foreign.random_links()), GaugeField(foreign.random_links())
    derived = weakref.WeakKeyDictionary({first: 1, second: 2})
    del first
    assert list(derived.values()) == [2]


def test_links_of_any_numeric_type_and_layout():
    gauge = GaugeField(np.broadcast_to(np.eye(3, dtype=int), (2, 2, 2, 2, 4, 3, 3)))
    assert (gauge.links.dtype, gauge.links.flags.c_contiguous) == (np.complex128, True)
    assert (gauge.plaquette, gauge.link_trace) == (1, 1)


@pytest.mark.parametrize(
    ("links", "lattice", "cause"),
    [
        (np.ones((4, 2, 2, 2, 2, 3, 3)), None, "shape"),
        (np.ones(3), None, "shape"),
        (np.ones((0, 2, 2, 2, 4, 3, 3)), None, "extents"),
        (np.ones((2, 2, 2, 2, 4, 3, 3)), LATTICE, "this rank's block"),
        (np.full((2, 2, 2, 2, 4, 3, 3), np.inf), None, "NaN or infinity"),
        (np.full((2, 2, 2, 2, 4, 3, 3), "1"), None, "numbers"),
    ],
)
def test_bad_links_are_refused(links, lattice, cause):
    with pytest.raises(InputError, match=cause):
        GaugeField(links, lattice)


def test_the_fingerprint_never_changes_because_records_hold_it():
    assert fingerprint(FIELD, LATTICE) == "8f2dfe173a7b8917"


def test_the_fingerprint_ignores_memory_layout():
    strided = np.repeat(FIELD, 2, axis=-1)[..., ::2]
    assert len({fingerprint(field, LATTICE) for field in (FIELD, strided, np.asfortranarray(FIELD))}) == 1


def test_the_fingerprint_sees_every_bit_and_pairs_of_signs():
    changed = [FIELD, -FIELD, FIELD.conj()]
    for bit in range(64):
        for words in ([100], [100, 101], [100, 124]):
            changed.append(FIELD.copy())
            changed[-1].reshape(-1).view(np.uint64)[words] ^= np.uint64(1 << bit)
    assert len({fingerprint(field, LATTICE) for field in changed}) == len(changed)


def test_the_fingerprint_sees_order_and_extents():
    prints = {fingerprint(np.roll(FIELD, 1, axis), LATTICE) for axis in range(6)}
    prints.add(fingerprint(FIELD, LATTICE))
    prints.add(fingerprint(FIELD.reshape(5, 4, 2, 3, 4, 3), Lattice.split((3, 2, 4, 5))))
    assert len(prints) == 8
