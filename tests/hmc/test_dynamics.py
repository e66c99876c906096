import tracemalloc
from collections import Counter

import numpy as np
import pytest
import support
from hmc.inputs import FOUR_FLAVOURS, dynamics_of, rough_gauge, text

import lqcd
from lqcd.device import kernels
from lqcd.hmc.actions.kick import Kick
from lqcd.hmc.input.reader import read_settings
from lqcd.hmc.integrators import Integrator, Leapfrog, TwoMN, TwoMNPosition
from lqcd.tmlqcd.syntax import read_input

SMALL = (4, 2, 2, 4)


def test_neighbouring_kicks_merge():
    settings = read_settings(read_input(support.ROOT / "runs/hmc/doublet.input"))
    stages = list(settings.integrator.stages())
    assert Counter(level for stage in stages for level in stage.kicks) == {0: 81, 1: 21}
    assert [sum(stage.kicks[level] for stage in stages) for level in (0, 1)] == pytest.approx([1, 1])
    assert sum(stage.drift for stage in stages) == pytest.approx(1)


def test_a_2mn_step_drifts_by_leapfrog_steps():
    stages = Integrator([Leapfrog(1), TwoMN(1, 0.125)], 2.0).stages()
    moves = [(stage.kicks, stage.drift) for stage in stages]
    assert moves == [({1: 0.25, 0: 0.5}, 1.0), ({0: 1.0, 1: 1.5}, 1.0), ({0: 0.5, 1: 0.25}, 0.0)]


def test_the_position_form_starts_with_a_drift_and_merges_those_that_meet():
    moves = [(stage.kicks, stage.drift) for stage in Integrator([TwoMNPosition(2, 0.125)], 2.0).stages()]
    assert moves == [({}, 0.125), ({0: 0.5}, 0.75), ({0: 0.5}, 0.25), ({0: 0.5}, 0.75), ({0: 0.5}, 0.125)]


@pytest.mark.parametrize(
    ("types", "steps"), [(("2MNFG", "2MNFG"), 3), (("OMF4", "OMF4"), 4), (("OMF4", "2MNFG"), 4)]
)
def test_dh_falls_as_the_fourth_power_of_the_step(backend, types, steps):
    def run(steps, reverse):
        integrator = {"Tau": 0.1, "Type0": types[0], "Type1": types[1]}
        integrator |= {"IntegrationSteps0": 1, "IntegrationSteps1": steps}
        dynamics = dynamics_of(text(["iwasaki", "heavy", "strange"], integrator=integrator), backend)
        return dynamics.trajectory(rough_gauge(dynamics.fields), 0, reverse)

    coarse, fine = run(steps, True), run(2 * steps, False)
    assert coarse.dh / fine.dh == pytest.approx(16, rel=0.05)
    assert coarse.reversal.links < 1e-13


def test_monitoring_gives_each_force_and_changes_no_bit(backend):
    names = ["wilson", "heavy", "strange", "strangecor"]
    watched = dynamics_of(text(names), backend)
    fields = watched.fields
    gauge = rough_gauge(fields)
    one, other = (watched.trajectory(gauge, 0, forces=forces) for forces in (False, True))
    assert (one.dh, one.gauge.fingerprint, one.forces) == (other.dh, other.gauge.fingerprint, [])
    assert other.iterations("heavy", "derivative") == one.iterations("heavy", "derivative")
    assert [norms.monomial for norms in other.forces] == names[:3]
    for monomial, norms in zip(watched.monomials, other.forces, strict=False):
        kick = Kick(fields, gauge, force := fields.zero_momenta())
        monomial.force(kick)
        kick.finish()
        squares = (fields.backend.to_host(force) ** 2).sum(axis=-1)
        assert (norms.average, norms.largest) == pytest.approx((squares.mean(), squares.max()))


@pytest.mark.parametrize(
    "types", [("2MN", "2MN"), ("LEAPFROG", "LEAPFROG"), ("LEAPFROG", "2MN"), (None, "2MNPOSITION")]
)
def test_dh_falls_as_the_square_of_the_step(backend, types):
    def dh(steps):
        integrator = {"Tau": 0.1, "Type0": types[0], "Type1": types[1], "IntegrationSteps1": steps}
        with_forces = [name for name in FOUR_FLAVOURS if name != "clovercor"]
        dynamics = dynamics_of(text(with_forces, integrator=integrator), backend)
        return dynamics.trajectory(rough_gauge(dynamics.fields), 0).dh

    assert dh(4) / dh(8) == pytest.approx(4, rel=0.02)


def test_a_trajectory_is_reversible_and_the_way_back_is_counted_apart(backend):
    dynamics = dynamics_of(text(FOUR_FLAVOURS, SMALL), backend)
    gauge = rough_gauge(dynamics.fields)
    plain, checked = (dynamics.trajectory(gauge, 3, reverse) for reverse in (False, True))
    assert abs(checked.dh) > 1e-3
    assert abs(checked.reversal.dh) < 1e-10
    assert checked.reversal.links < 1e-13
    assert (checked.dh, checked.gauge.fingerprint) == (plain.dh, plain.gauge.fingerprint)
    for name in FOUR_FLAVOURS[1:]:
        forward = (name, "heatbath", "derivative", "acc")
        assert checked.iterations(*forward) == plain.iterations(*forward)
        assert checked.iterations(name, "reversibility") > plain.iterations(name, "reversibility") == 0


@pytest.mark.slow
def test_exp_of_minus_dh_averages_to_one(backend):
    integrator = {"Tau": 0.4, "Type1": "LEAPFROG", "IntegrationSteps0": 1, "IntegrationSteps1": 3}
    loose = {name: {"ForcePrecision": 1e-6, "AcceptancePrecision": 1e-10} for name in FOUR_FLAVOURS[1:]}
    dynamics = dynamics_of(text(FOUR_FLAVOURS, integrator=integrator, **loose), backend)
    gauge, done = rough_gauge(dynamics.fields), []
    for number in range(170):
        done.append(dynamics.trajectory(gauge, number))
        assert done[-1].accepted == (done[-1].gauge is not gauge)
        gauge = done[-1].gauge
    weights = np.array([trajectory.weight for trajectory in done[20:]])
    assert abs(weights.mean() - 1) < 3 * weights.std() / np.sqrt(len(weights)) < 0.2
    chances = np.minimum(1, weights)
    accepted = sum(trajectory.accepted for trajectory in done[20:])
    assert abs(accepted - chances.sum()) < 3 * np.sqrt(np.sum(chances * (1 - chances)))
    assert accepted < len(weights)


def test_thermalisation_sweeps_skip_the_accept_step():
    content = text(["wilson"], SMALL, {"ThermalisationSweeps": 1}, {"Tau": 8.0})
    dynamics = dynamics_of(content)
    first, second = (dynamics.trajectory(rough_gauge(dynamics.fields), number) for number in (0, 1))
    assert min(first.dh, second.dh) > 50
    assert (first.accepted, second.accepted) == (True, False)


def test_a_trajectory_does_not_depend_on_those_before_it(backend):
    """Operators are renewed in place, with their rounded copies, which are of another form on unit links."""
    half = {"UseSloppyPrecision": "half", "2KappaMu": 0.05}
    content = text(dims=SMALL, heavy=half, light=half | {"HB_UseSloppyPrecision": "double"})
    used, fresh = dynamics_of(content, backend), dynamics_of(content, backend)
    used.trajectory(used.fields.gauge(used.fields.unit_links()), 0)
    one, other = (dynamics.trajectory(rough_gauge(dynamics.fields), 1) for dynamics in (used, fresh))
    assert (one.dh, one.gauge.fingerprint) == (other.dh, other.gauge.fingerprint)
    assert [entry["iterations"] for entry in one.solves] == [entry["iterations"] for entry in other.solves]


def test_a_renewed_operator_is_that_of_the_new_field_in_every_precision(backend):
    dynamics = dynamics_of(text(["heavy"], SMALL, heavy={"2KappaMu": 0.02}), backend)
    fields, fermion = dynamics.fields, dynamics.monomials[0].fermion
    rough = rough_gauge(fields)
    for gauge in (fields.gauge(fields.unit_links()), rough, fields.gauge(0.9 * rough.links), rough):
        fresh = lqcd.Dirac(
            gauge, kappa=0.125, csw=1.3, two_kappa_mu=0.02, rho=0.4, theta_t=0.7, backend=backend
        )
        v = lqcd.noise(fresh)
        for precision in ("double", "half"):
            assert np.array_equal(
                fermion.operator(gauge).apply("Qp", v, precision), fresh.apply("Qp", v, precision)
            )


def test_later_trajectories_compile_nothing_and_keep_no_memory(backend):
    content = text(FOUR_FLAVOURS, top={"ThermalisationSweeps": 4}, integrator={"IntegrationSteps1": 1})
    dynamics = dynamics_of(content, backend)
    xp = dynamics.fields.backend.xp

    def array_bytes():
        if backend == "gpu":
            return xp.get_default_memory_pool().used_bytes()
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([arrays]).traces)

    gauge = dynamics.trajectory(rough_gauge(dynamics.fields), 0).gauge
    texts, sizes = kernels.assemble.cache_info().misses, []
    tracemalloc.start()
    try:
        for number in (1, 2, 3):
            gauge = dynamics.trajectory(gauge, number).gauge
            sizes.append(array_bytes())
    finally:
        tracemalloc.stop()
    assert kernels.assemble.cache_info().misses == texts
    assert sizes[2] <= sizes[1] <= sizes[0]
