"""Several ranks under a real mpiexec, and one rank that exchanges halos with itself."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import split_solves
from split_solves import EVERYTHING
from support import SHARED, SMALL, command, document, python
from tmlqcd import DOUBLET, LIGHT, cases, distance, gauge, operator, reference, source, stored

import lqcd
import lqcd.device.transport
from lqcd.device import choose_backend
from lqcd.geometry.lattice import choose_grid

SOLVE = ("--gauge", SMALL, "--kappa", 0.134, "--csw", 1.69, "--two-kappa-mu", 0.008)


@cache
def expected(name):
    """tmLQCD's solution where the reference data is at hand, and otherwise that of one rank."""
    if SHARED.exists():
        return stored(name.split()[0])
    couplings, settings = EVERYTHING[name]
    dirac = operator(couplings)
    return lqcd.solve(dirac, source(dirac.shape), **settings).x


def solve_on(folder, grid, backend, transport="auto", names=()):
    folder.mkdir(exist_ok=True)
    result = python(
        split_solves.__file__,
        folder,
        grid,
        backend,
        transport,
        *names,
        ranks=math.prod(map(int, grid.split("x"))),
    )
    assert result.returncode == 0, result.stderr
    return {name: np.load(folder / f"{name}.npy") for name in names or EVERYTHING}


OTHER_GRIDS = ("2x1x1x1", "1x2x1x1", "1x1x2x1", "1x3x1x1", "2x1x1x2")
SAMPLE = ("x_QpQm_rho double-half 0", "x_multishift_nd double-half 1", "x_tmclover")


@pytest.mark.parametrize(
    ("grid", "names"),
    [
        pytest.param("1x1x1x2", (), id="1x1x1x2"),
        *(pytest.param(grid, SAMPLE, id=f"{grid}-sample") for grid in OTHER_GRIDS),
        *(pytest.param(grid, (), id=grid, marks=pytest.mark.slow) for grid in OTHER_GRIDS),
    ],
)
def test_every_grid_gives_tmlqcds_solutions(grid, names, tmp_path):
    for name, x in solve_on(tmp_path, grid, "cpu", names=names).items():
        assert (
            max(map(distance, x, expected(name)) if "shift" in name else [distance(x, expected(name))]) < 1e-7
        ), name


@pytest.mark.parametrize("grid", ["2x1x1x1", "1x2x1x1", "1x1x2x1", "1x1x1x2"])
def test_two_ranks_on_a_gpu_give_the_same_bits_on_every_transport(grid, backend, tmp_path):
    if backend == "cpu":
        pytest.skip("a CPU has one transport")
    through_host = solve_on(tmp_path / "host", grid, "gpu", "host")
    for name, x in through_host.items():
        assert distance(x, expected(name)) < 1e-7, name
    ask = "import sys, lqcd.device.transport as t; sys.exit(not t.mpi_takes_device_memory())"
    for transport in ["ipc"] + ["cuda-aware"] * (python("-c", ask).returncode == 0):
        for name, x in solve_on(tmp_path / transport, grid, "gpu", transport).items():
            assert np.array_equal(x, through_host[name]), (transport, name)


@pytest.mark.parametrize("directions", [(0,), (1,), (2, 3), (0, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("couplings", [LIGHT | {"theta_t": 0.3}, DOUBLET], ids=["one flavour", "doublet"])
def test_halos_from_the_rank_itself(couplings, directions, backend):
    looped = lqcd.GaugeField(gauge().links, replace(gauge().lattice, looped=directions))
    dirac = operator(couplings, backend, looped)
    b = lqcd.noise(dirac)
    assert distance(dirac.apply("M", b), reference(couplings).M(b)) < 1e-13
    assert distance(lqcd.solve(dirac, b).x, lqcd.solve(operator(couplings, backend), b).x) < 1e-8


def test_a_transport_that_damages_halos_is_caught_at_start_up(backend, monkeypatch):
    if backend == "cpu":
        pytest.skip("a CPU has one transport")
    build = lqcd.device.transport.Exchange.__init__

    def crossed(self, lattice, backend, transport, sizes):
        build(self, lattice, backend, transport, sizes)
        if transport == "ipc":
            self.incoming.reverse()

    monkeypatch.setattr(lqcd.device.transport.Exchange, "__init__", crossed)
    lattice, gpu = replace(gauge().lattice, looped=(3,)), choose_backend("gpu")
    with pytest.warns(UserWarning, match="host memory"):
        assert lqcd.device.transport.choose_transport(lattice, gpu, "auto") == "host"
    with pytest.raises(lqcd.InputError, match="other bytes"):
        lqcd.device.transport.choose_transport(lattice, gpu, "ipc")


def test_the_command_on_two_ranks(tmp_path):
    def record(*arguments, ranks):
        return document(
            command("solve", *SOLVE, "--backend", "cpu", "--json", *arguments, ranks=ranks, cwd=tmp_path)
        )

    alone, split = (
        record("--output", "1.npy", ranks=1),
        record("--output", "2.npy", "--record", "history", ranks=2),
    )
    assert distance(np.load(tmp_path / "2.npy"), np.load(tmp_path / "1.npy")) < 1e-8
    assert {name for name in alone["inputs"] if alone["inputs"][name] != split["inputs"][name]} == {
        "grid",
        "transport",
    }
    assert (split["inputs"]["grid"], split["inputs"]["transport"], split["environment"]["ranks"]) == (
        "1x1x1x2",
        "host",
        2,
    )
    assert len(list((tmp_path / "history").iterdir())) == 1
    again = command("solve", *SOLVE, "--backend", "cpu", "--json", ranks=2)
    assert (document(again)["history"], again.stderr) == (split["history"], "")


def test_a_point_source_on_two_ranks(backend):
    record = document(command("solve", *SOLVE, "--source", "point", "--backend", backend, "--json", ranks=2))
    assert record["pion_correlator"] == pytest.approx(cases()["small"]["pion_correlator"]["C"], rel=1e-7)


def test_the_chosen_grid_has_the_least_surface():
    assert choose_grid((128, 128, 128, 256), 512) == (4, 4, 4, 8)
    assert choose_grid((4, 6, 8, 10), 3) == (1, 3, 1, 1)
    assert choose_grid((24, 24, 24, 48), 2) == (1, 1, 1, 2)


def messages(result):
    assert result.returncode not in (0, 1)
    assert result.stdout.count("{") == 0
    return [line for line in result.stderr.splitlines() if line.startswith("error")]


def test_a_grid_that_does_not_divide_the_lattice():
    result = command("solve", *SOLVE, "--grid", "1x1x3x1", ranks=3, timeout=60)
    assert messages(result) == [
        "error: the grid 1x1x3x1 does not fit the lattice 4x6x8x10: 3 ranks do not divide the extent 8 in z"
    ]
    assert result.returncode == 2


SABOTAGE = """
import sys, lqcd.cli.solve, lqcd.fusion.loop, lqcd.geometry.world
def fail(*_):
    raise {}
if lqcd.geometry.world.launched_rank() == 1:
    {}
lqcd.cli.solve.main()
"""


@pytest.mark.parametrize(
    ("error", "damage", "words"),
    [
        ("None", "sys.argv[2] = 'unmounted.lime'", "unmounted.lime"),
        ("MemoryError('12 GB')", "lqcd.fusion.loop.Loop._issue_cycle = fail", "out of memory"),
        ("ZeroDivisionError", "lqcd.fusion.loop.Loop._issue_cycle = fail", "a fault in lqcd"),
    ],
    ids=["unreadable file", "memory", "exception"],
)
def test_when_one_rank_fails_all_end_with_one_message(error, damage, words):
    (message,) = messages(
        python("-c", SABOTAGE.format(error, damage), *SOLVE, "--backend", "cpu", ranks=2, timeout=120)
    )
    assert "on rank 1" in message
    assert words in message


def test_under_a_launcher_without_mpi4py_it_says_so():
    hidden = "import sys; sys.modules['mpi4py'] = None; import lqcd.cli.solve as s; s.main()"
    (message,) = messages(python("-c", hidden, *SOLVE, ranks=2, timeout=60))
    assert "mpi4py" in message
    assert python("-c", hidden, *SOLVE).returncode == 0
