"""Wilson twisted-clover solvers for GPUs and CPUs.

    gauge = lqcd.load_gauge("conf.lime")
    dirac = lqcd.Dirac(gauge, kappa=0.1385, csw=1.74, mu=0.004)
    x = lqcd.solve(dirac, lqcd.noise(dirac), tol=1e-10).x

The names below are the whole public interface. The modules behind them may change.
"""

from lqcd._version import __version__
from lqcd.errors import InputError
from lqcd.fields.gauge import GaugeField
from lqcd.io import load_gauge, save_gauge
from lqcd.io.spinors import gather, load_spinor, save_spinor
from lqcd.measure.flow import gradient_flow
from lqcd.measure.mesons import correlators, pcac_mass
from lqcd.measure.sources import noise, point_sources, slice_noise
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
    "correlators",
    "gather",
    "gradient_flow",
    "load_gauge",
    "load_spinor",
    "noise",
    "pcac_mass",
    "point_sources",
    "prepare",
    "save_gauge",
    "save_spinor",
    "slice_noise",
    "solve",
]
