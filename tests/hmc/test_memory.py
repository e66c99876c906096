"""What a trajectory holds in memory, and what it does not do twice."""

import gc
import tracemalloc
import weakref

import pytest
import support
from hmc.inputs import FOUR_FLAVOURS, dynamics_of, rough_gauge, settings_of, text

from lqcd.fusion import call, loop
from lqcd.hmc.chain.experiment import run_experiment
from lqcd.hmc.chain.markov import Listener, open_chain
from lqcd.hmc.dynamics import Dynamics
from lqcd.hmc.input.building import monomials_of
from lqcd.hmc.input.variants import Variant
from lqcd.hmc.memory import trajectory_memory

SAME_CLOVER = {name: {"kappa": 0.125, "CSW": 1.3} for name in ("doublet", "clovercor")}
SHORT = {"Tau": 0.05, "IntegrationSteps0": 1, "IntegrationSteps1": 1, "Type1": "2MNFG"}


def four_flavours(dims, copies=1):
    loose = {"ForcePrecision": 1e-2, "AcceptancePrecision": 1e-4}
    changes = {name: loose | SAME_CLOVER.get(name, {}) for name in FOUR_FLAVOURS[1:]}
    names = [*FOUR_FLAVOURS, *FOUR_FLAVOURS[1:] * (copies - 1)]
    return text(names, dims, {"ThermalisationSweeps": 9, "UseRelativePrecision": "yes"}, SHORT, **changes)


def memory_of(content, backend="gpu"):
    settings = settings_of(content)
    return trajectory_memory(monomials_of(settings), settings.lattice, backend)


def test_further_monomials_add_only_their_pseudofermions():
    once, thrice = (memory_of(four_flavours((8,) * 4, n)) for n in (1, 3))
    assert thrice.pseudofermions == 3 * once.pseudofermions == 3 * 6 * 96 * 8**4
    assert thrice.total - thrice.pseudofermions == once.total - once.pseudofermions


def test_the_production_input_leaves_room_for_multigrid_on_a_40_gb_card():
    content = (support.ROOT / "runs/hmc/production.input").read_text()
    content = content.replace("L = 24", "L = 32").replace("T = 48", "T = 64")
    assert 20e9 < memory_of(content.replace("Solver = mg", "Solver = cg")).total < 26e9


def test_the_prediction_is_the_peak_of_a_real_trajectory():
    small = dynamics_of(four_flavours((2, 2, 2, 2)))
    small.trajectory(rough_gauge(small.fields), 0)  # compiles
    dynamics = dynamics_of(four_flavours((8, 8, 8, 8)))
    tracemalloc.start()
    try:
        dynamics.trajectory(rough_gauge(dynamics.fields), 0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak == pytest.approx(memory_of(four_flavours((8, 8, 8, 8)), "cpu").total, rel=0.1)


def test_the_second_trajectory_traces_and_records_nothing(backend, monkeypatch):
    dynamics = dynamics_of(four_flavours((2, 2, 2, 2)), backend)
    gauge = dynamics.trajectory(rough_gauge(dynamics.fields), 0).gauge
    for built in (loop.Loop, call.CompiledCall):
        monkeypatch.setattr(built, "__init__", lambda *_: pytest.fail("something was built again"))
    assert len(dynamics.trajectory(gauge, 1).solves) > 10


def test_the_memory_of_one_setting_is_free_before_the_next_is_tried(tmp_path, monkeypatch):
    held, alive, trajectory = [], [], Dynamics.trajectory

    def watched(dynamics, *arguments):
        alive.append([each() for each in held])
        done = trajectory(dynamics, *arguments)
        operator = dynamics.monomials[1].fermion.operator(done.gauge)
        held.extend(weakref.ref(each) for each in (operator.coefficients, operator.space.shared_workspace))
        return done

    monkeypatch.setattr(Dynamics, "trajectory", watched)
    settings = settings_of(four_flavours((2, 2, 2, 2)))
    gc.disable()
    try:
        with open_chain(settings, tmp_path, Listener(), backend="cpu") as chain:
            run_experiment(chain, [Variant(name, settings) for name in ("one", "next")], reverse=False)
    finally:
        gc.enable()
    assert alive == [[], [None, None]]
