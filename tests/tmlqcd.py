"""tmLQCD's problems on the small field: their couplings, their source, and where the results are."""

import json
from functools import cache

import numpy as np
from support import SMALL, shared

import lqcd
from lqcd.geometry.world import ALONE
from lqcd.reference import Reference

CLOVER = {"kappa": 0.134, "csw": 1.69}
LIGHT = CLOVER | {"two_kappa_mu": 0.008}
WITH_RHO = LIGHT | {"rho": 0.06}
DOUBLET = CLOVER | {"two_kappa_mubar": 0.039, "two_kappa_epsbar": 0.033, "stilde_max": 4.0}
SHIFTS = [0.0001, 0.0016, 0.04, 1.0]
PRECISIONS = ["double", "double-single", "double-half"]

# Half has a unit of 3e-5 of a site's largest entry, and a squared operator rounds a dozen times.
BOUNDS = {"double": 1e-13, "single": 5e-7, "half": 5e-5}


@cache
def gauge(path=SMALL):
    return lqcd.load_gauge(path, comm=ALONE)


@cache
def tiny_gauge():
    """A 4x2x2x4 corner of the small field, for dense matrices."""
    return lqcd.GaugeField(gauge().links[:4, :2, :2, :4])


def operator(couplings, backend="cpu", field=None, **options):
    kind = lqcd.Doublet if "two_kappa_mubar" in couplings else lqcd.Dirac
    return kind(field or gauge(), backend=backend, **couplings, **options)


def reference(couplings, field=None):
    return Reference((field or gauge()).links, **couplings)


def source(shape):
    """tmLQCD's reference data was computed for this pseudo-random source."""
    n, p = np.arange(np.prod(shape), dtype=np.int64), 1000003
    u = (n * n % p * n + 12345 * n + 6789) % p
    return (((u * u + 17 * n) % p - 500001 + 1j * ((u * u % p * u + 29 * n) % p - 500001)) / 2**20).reshape(
        shape
    )


def stored(name):
    return np.load(shared(f"tmlqcd/{'solutions' if name.startswith('x_') else 'operators'}.npz"))[name]


def cases():
    return json.loads(shared("tmlqcd/cases.json").read_text())


def distance(a, b):
    return np.linalg.norm(a - b) / np.linalg.norm(b)


def odd_part(spinor):
    return spinor * (np.indices(spinor.shape[-6:-2]).sum(axis=0) % 2)[..., None, None]


def residual(couplings, x, b, shift=0.0, field=None):
    """Of the odd-site system, by the NumPy operator."""
    return distance(reference(couplings, field).QQdag(x) + shift * x, odd_part(b))
