"""Other solvers than CG in a monomial, and the chronological guess."""

import json

import pytest
import support
from hmc.inputs import dynamics_of, rough_gauge, settings_of, text, write


def trajectory(backend, **light):
    dynamics = dynamics_of(text(dims=(4, 2, 2, 4), light=light), backend)
    return dynamics.trajectory(rough_gauge(dynamics.fields), 0)


@pytest.mark.parametrize(
    ("typed", "method"),
    [
        ("bicgstab", "bicgstab"),
        ("GMRES", "gcr"),
        pytest.param("deflated-cg", "deflated-cg", marks=pytest.mark.slow),
    ],
)
def test_any_solver_gives_the_trajectory_of_cg(backend, typed, method):
    by_cg, other = trajectory(backend), trajectory(backend, Solver=typed)
    assert other.dh == pytest.approx(by_cg.dh, abs=1e-9)
    assert other.iterations("heavy", "derivative") == by_cg.iterations("heavy", "derivative")
    assert other.iterations("light", "derivative") != by_cg.iterations("light", "derivative")
    assert settings_of(text(light={"Solver": typed})).tuning["light.solver"] == method


def test_the_experiment_shows_what_a_history_saves_and_costs(tmp_path):
    content = text(["wilson", "heavy"], (4, 2, 2, 4), integrator={"IntegrationSteps1": 8})
    path = write(tmp_path, content.replace("ForcePrecision = 1e-24", "ForcePrecision = 1e-12"))
    words = (path, "--out", tmp_path / "out", "--backend", "cpu", "--try", "CSGHistory=5", "--json")
    plain, guessing = support.document(support.command("hmc", *words))["experiment"]
    forces = [each["monomials"][0]["iterations"]["derivative"] for each in (plain, guessing)]
    assert forces[1] < 0.85 * forces[0]
    assert plain["reversibility"]["links"] < 1e-13 < 1e-11 < guessing["reversibility"]["links"] < 1e-6
    assert guessing["dh"] == pytest.approx(plain["dh"], abs=1e-5)
    assert json.loads((tmp_path / "out/try-1/run.json").read_text())["inputs"]["heavy.csghistory"] == 5


def test_monitoring_the_forces_leaves_the_history_alone(backend):
    dynamics = dynamics_of(text(light={"CSGHistory": 2}), backend)
    plain, watched = (dynamics.trajectory(rough_gauge(dynamics.fields), 0, forces=x) for x in (False, True))
    assert (plain.dh, plain.work) == (watched.dh, watched.work)
