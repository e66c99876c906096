"""Wilson twisted-clover solvers for GPUs and CPUs.

    gauge = lqcd.load_gauge("conf.lime")
    dirac = lqcd.Dirac(gauge, kappa=0.1385, csw=1.74, mu=0.004)
    x = lqcd.solve(dirac, lqcd.noise(dirac), tol=1e-10).x

The names below and those of `lqcd.hmc` are the whole public interface. The modules behind them may change.
"""

from lqcd._version import __version__
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.gauge.smearing import ape_smear, stout_smear
from lqcd.io import load_gauge, save_gauge
from lqcd.io.spinors import gather, load_spinor, save_spinor
from lqcd.measure.basis import physical_basis
from lqcd.measure.flow import gradient_flow
from lqcd.measure.gamma import gamma
from lqcd.measure.mesons import correlators, pcac_mass
from lqcd.measure.shift import covariant_shift
from lqcd.measure.smearing import gaussian_smear
from lqcd.measure.sources import array_module, diluted_noise, noise, point_sources, slice_noise
from lqcd.measure.time_slices import time_slice_sums
from lqcd.multigrid.solver import Multigrid
from lqcd.solving.preparing import prepare
from lqcd.solving.solve import Solution, solve
from lqcd.wilson.dirac import Dirac, Doublet
from solvers import NotConverged

__all__ = [
    "Dirac",
    "Doublet",
    "GaugeField",
    "InputError",
    "Multigrid",
    "NotConverged",
    "Solution",
    "__version__",
    "ape_smear",
    "array_module",
    "correlators",
    "covariant_shift",
    "diluted_noise",
    "gamma",
    "gather",
    "gaussian_smear",
    "gradient_flow",
    "load_gauge",
    "load_spinor",
    "noise",
    "pcac_mass",
    "physical_basis",
    "point_sources",
    "prepare",
    "save_gauge",
    "save_spinor",
    "slice_noise",
    "solve",
    "stout_smear",
    "time_slice_sums",
]
