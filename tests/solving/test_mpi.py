"""Several ranks under a real mpiexec, and one rank that exchanges halos with itself."""

import math
from dataclasses import replace

import numpy as np
import pytest
import split_solves
from split_solves import ALL, EVERYTHING, MULTIGRID, POOLED
from support import SHARED, SMALL, command, document, python
from tmlqcd import DOUBLET, LIGHT, cases, distance, gauge, operator, reference, residual, source, stored

import lqcd
from lqcd.device import choose_backend
from lqcd.device.transport import choose_transport
from lqcd.device.transport.by_mpi import MpiTransport
from lqcd.device.transport.by_signals import SignalTransport
from lqcd.fields.domain import domain_of
from lqcd.geometry.lattice import choose_grid
from lqcd.geometry.placement import in_order, place_by_node

SOLVE = ("--gauge", SMALL, "--kappa", 0.134, "--csw", 1.69, "--two-kappa-mu", 0.008)


def check(name, x):
    """By the NumPy operator, and against tmLQCD's solution where the reference data is at hand."""
    couplings, settings = ALL[name]
    shifts = settings.get("shifts")
    for number, (each, shift) in enumerate(zip(x, shifts, strict=True) if shifts else [(x, 0.0)]):
        b = source(each.shape)
        if settings.get("system") == "full":
            assert distance(reference(couplings).M(each), b) <= 1e-10, name
        else:
            assert residual(couplings, each, b, shift) <= 1e-10, name
        if SHARED.exists():
            assert distance(each, stored(name.split()[0])[number if shifts else ...]) < 1e-7, name


def solve_on(folder, grid, backend, names, transport="auto", nodes=1):
    folder.mkdir(exist_ok=True)
    ranks = math.prod(map(int, grid.split("x")))
    result = python(split_solves.__file__, folder, grid, backend, transport, nodes, *names, ranks=ranks)
    assert result.returncode == 0, result.stderr
    solutions = {name: np.load(folder / f"{name}.npy") for name in names}
    for name, x in solutions.items():
        check(name, x)
    return solutions


OTHER_GRIDS = ("2x1x1x1", "1x2x1x1", "1x1x2x1", "1x3x1x1", "2x1x1x2")
SAMPLE = ("x_QpQm_rho double-half 0", "x_multishift_nd double-half 1", "x_tmclover")


@pytest.mark.parametrize(
    ("grid", "names"),
    [
        pytest.param("1x1x1x2", EVERYTHING, id="1x1x1x2"),
        *(pytest.param(grid, SAMPLE, id=f"{grid}-sample") for grid in OTHER_GRIDS),
        *(pytest.param(grid, EVERYTHING, id=grid, marks=pytest.mark.slow) for grid in OTHER_GRIDS),
    ],
)
def test_every_grid_gives_tmlqcds_solutions(grid, names, tmp_path):
    solve_on(tmp_path, grid, "cpu", names)


def test_ranks_that_are_placed_by_node(backend, tmp_path):
    transport = "ipc" if backend == "gpu" else "host"
    solve_on(tmp_path, "1x1x2x2", backend, ("x_tmclover", "x_tmclover mg", POOLED), transport, nodes=2)


def test_a_node_gets_the_block_with_the_fewest_faces():
    grid, nodes = (2, 2, 2, 4), [rank % 8 for rank in range(32)]
    places = place_by_node((32, 32, 16, 8), grid, nodes)
    assert sorted(places) == sorted(in_order(grid))
    assert all({places[rank][3] for rank in range(node, 32, 8)} == {0, 1, 2, 3} for node in range(8))
    assert place_by_node((8, 8, 8, 8), (1, 1, 1, 3), [0, 1, 0]) == tuple(in_order((1, 1, 1, 3)))


@pytest.mark.parametrize("transport", ["host", "ipc", "cuda-aware"])
def test_two_ranks_on_a_gpu_with_every_method(transport, backend, tmp_path):
    if backend == "cpu":
        pytest.skip("a CPU has one transport")
    ask = "import sys, lqcd.device.transport as t; sys.exit(not t.mpi_takes_device_memory())"
    if transport == "cuda-aware" and python("-c", ask).returncode:
        pytest.skip("this MPI takes no device memory")
    others = [name for name, (_, settings) in EVERYTHING.items() if "solver" in settings]
    first = solve_on(tmp_path / "first", "1x1x1x2", "gpu", (*SAMPLE, *others), transport)
    again = solve_on(tmp_path / "again", "1x1x1x2", "gpu", SAMPLE[:1], transport)
    assert all(np.array_equal(x, first[name]) for name, x in again.items())


def looped(*directions):
    return lqcd.GaugeField(gauge().links, replace(gauge().lattice, looped=directions))


@pytest.mark.parametrize("directions", [(0,), (1,), (2, 3), (0, 1, 2, 3)], ids=str)
@pytest.mark.parametrize("couplings", [LIGHT | {"theta_t": 0.3}, DOUBLET], ids=["one flavour", "doublet"])
def test_halos_from_the_rank_itself(couplings, directions, backend):
    dirac = operator(couplings, backend, looped(*directions))
    b = lqcd.noise(dirac)
    assert distance(dirac.apply("M", b), reference(couplings).M(b)) < 1e-13
    assert distance(lqcd.solve(dirac, b).x, lqcd.solve(operator(couplings, backend), b).x) < 1e-8


@pytest.fixture
def fresh_transports(request):
    for cached in (choose_transport, domain_of):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)


@pytest.mark.parametrize("transport", ["ipc", "nccl"])
def test_transports_within_a_graph(transport, backend, monkeypatch, fresh_transports):
    if backend == "cpu":  # which can still run the hops as they do: whole after the exchange, or in two parts
        monkeypatch.setattr(MpiTransport, "overlaps", transport == "nccl")
        transport = "host"
    elif transport == "nccl":
        pytest.importorskip("cupy_backends.cuda.libs.nccl")
    dirac = operator(LIGHT, backend, looped(0, 1, 2, 3), transport=transport)
    b = source(dirac.shape)
    for settings in ({"system": "full"}, MULTIGRID | {"gathered": 8}):
        first, again = (lqcd.solve(dirac, b, **settings).x for _ in range(2))
        check("x_tmclover", first)
        assert np.array_equal(first, again)


def test_a_transport_that_damages_halos_is_caught_at_start_up(backend, monkeypatch, fresh_transports):
    if backend == "cpu":
        pytest.skip("a CPU has one transport")
    build = SignalTransport._new_exchange

    def crossed(self, sizes):
        exchange = build(self, sizes)
        exchange.incoming.reverse()
        return exchange

    monkeypatch.setattr(SignalTransport, "_new_exchange", crossed)
    lattice, gpu = looped(3).lattice, choose_backend("gpu")
    with pytest.warns(UserWarning, match="ipc does not work here"):
        assert choose_transport(lattice, gpu, "auto").name in ("nccl", "host")
    with pytest.raises(lqcd.InputError, match="other bytes"):
        choose_transport(lattice, gpu, "ipc")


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


DYING = """
import os, pathlib, signal, lqcd.cli.solve, lqcd.geometry.world, solvers.cg.run
def die(state, _):
    if state["iterations"] > 0:
        pathlib.Path("died").touch()
        {}
if lqcd.geometry.world.launched_rank() == 1:
    solvers.cg.run._read_logs = die
lqcd.cli.solve.main()
"""


@pytest.mark.parametrize("death", ["1 / 0", "os.kill(os.getpid(), signal.SIGKILL)"], ids=["fault", "killed"])
def test_other_ranks_stop_waiting_for_one_that_dies_in_a_solve(death, backend, tmp_path):
    """By ipc they wait in a kernel, where no signal handler runs."""
    flags = ("--backend", backend, "--transport", "ipc" if backend == "gpu" else "host", "--json")
    result = python("-c", DYING.format(death), *SOLVE, *flags, ranks=2, cwd=tmp_path, timeout=200)
    assert (tmp_path / "died").exists(), result.stderr
    assert result.returncode not in (0, 1)
    assert "{" not in result.stdout
