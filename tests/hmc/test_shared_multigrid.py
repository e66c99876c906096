"""`Solver = mg`. All of these use one shape of hierarchy, since each costs a long compilation."""

import re
from dataclasses import replace

import pytest
import support
from hmc.inputs import (
    block,
    content_of,
    dynamics_of,
    photographs,
    rough_gauge,
    run_chain,
    settings_of,
    solves,
    text,
    write,
)

from lqcd.hmc.actions import inverter
from lqcd.hmc.actions import shared_multigrid as multigrid
from lqcd.multigrid import outer
from lqcd.multigrid.solver import Multigrid
from lqcd.solving import shifts
from lqcd.track import compare
from lqcd.track.present.report import write_report
from solvers import krylov

PRECISION = {"ForcePrecision": 1e-16, "AcceptancePrecision": 1e-20}


def ladder(steps=1, **keys):
    keys = PRECISION | {"Solver": "mg"} | keys
    integrator = {"Tau": 0.1, "IntegrationSteps0": 1, "IntegrationSteps1": steps}
    content = text(dims=(4, 4, 4, 4), integrator=integrator, heavy=keys, light=keys)
    return content + block("ExternalInverter", "QUDA", MGNumberOfVectors=4)


def trajectory(content, backend, reverse=False):
    dynamics = dynamics_of(content, backend)
    return dynamics.trajectory(rough_gauge(dynamics.fields), 0, reverse)


@pytest.fixture
def set_ups(monkeypatch):
    """The rho of each operator on which a hierarchy is set up."""
    found, set_up = [], multigrid.set_up

    def noting(fermion, gauge, options):
        if not fermion.operator(gauge).space.backend.rehearsal:
            found.append(fermion.couplings.rho)
        return set_up(fermion, gauge, options)

    monkeypatch.setattr(multigrid, "set_up", noting)
    return found


@pytest.fixture
def hasty(monkeypatch):
    """A new set-up after every third solve."""

    def note(self, *_):
        self._wasted += multigrid._SET_UP_COST / 2.9

    monkeypatch.setattr(multigrid.SharedMultigrid, "count_solve", note)


def test_one_hierarchy_serves_all_monomials(backend, set_ups, monkeypatch):
    hierarchies, bind = set(), Multigrid.bind

    def noting(self, A):
        hierarchies.add(self._hierarchy)
        return bind(self, A)

    monkeypatch.setattr(Multigrid, "bind", noting)
    done = trajectory(ladder(), backend)
    assert (set_ups, len(hierarchies)) == ([0.02], 1)
    assert {entry["monomial"] for entry in done.solves} == {"heavy", "light"}
    assert not any("refreshes" in entry for entry in done.solves)
    assert all(entry["applications"][1] >= entry["iterations"] > 0 for entry in done.solves)


def test_multigrid_reverses_as_well_as_cg_solves(backend):
    """The way back has another set-up. So it cannot repeat its own errors, as short CG solves do."""
    by_cg, by_mg = (trajectory(ladder(Solver=name), backend, reverse=True) for name in ("cg", "mg"))
    exact = trajectory(ladder(Solver="cg", ForcePrecision=1e-24, AcceptancePrecision=1e-24), backend)
    links = by_cg.gauge.links - exact.gauge.links
    error_of_cg = float((abs(links) ** 2).mean()) ** 0.5
    assert 0 < by_mg.reversal.links < error_of_cg < 1e-9
    assert abs(by_mg.reversal.dh) < PRECISION["ForcePrecision"] ** 0.5
    assert by_mg.dh == pytest.approx(by_cg.dh, abs=1e-7)
    assert by_mg.iterations("light", "derivative") < by_cg.iterations("light", "derivative") / 2


def test_a_new_set_up_is_due_once_the_growth_has_cost_as_much():
    shared, due = multigrid.SharedMultigrid(), []
    for force in [*[20, 21] * 20, 71, 121, 171]:
        shared.count_solve("force", force, 1e-8)
        # Another kind, and a tighter solve of the same kind, are no growth.
        shared.count_solve("acc", 40, 1e-12)
        shared.count_solve("force", 30, 1e-12)
        due.append(shared.is_worn_out)
    assert due == [False] * 42 + [True]
    shared.forget()
    assert not shared.is_worn_out


def test_a_stall_gets_a_new_set_up_before_cg_finishes_it(set_ups, monkeypatch):
    monkeypatch.setattr(outer.Outer, "slowest_rate", 1e-9)
    monkeypatch.setattr(outer.Outer, "unjudged_iterations", 0)
    monkeypatch.setattr(krylov, "_REVIEWED", 1)
    dynamics = dynamics_of(ladder())
    monomial, gauge = dynamics.monomials[-1], rough_gauge(dynamics.fields)
    source = monomial.fermion.operator(gauge).space.noise(0)
    dynamics.inverter.solve(monomial, "acc", monomial.fermion, gauge, source)
    (entry,) = dynamics.inverter.entries
    assert (len(set_ups), entry["refreshes"], entry["converged"]) == (2, 1, True)
    assert "CG finished" in entry["notes"][0]


@pytest.mark.parametrize(
    ("light", "doublet", "takes_multigrid"),
    [
        ({"Solver": "mg"}, {}, True),
        ({"Solver": "mg"}, {"MultigridShifts": "no"}, False),
        ({"Solver": "mg"}, {"kappa": 0.12}, False),
        ({"Solver": "cg"}, {}, False),
    ],
)
def test_rational_monomials_take_a_set_up_that_is_there_anyway(light, doublet, takes_multigrid):
    doublet = {"kappa": 0.125, "CSW": 1.3, "Solver": "cgmmsnd", "MaxSolverIterations": 77} | doublet
    dynamics = dynamics_of(content := text(["doublet", "light"], (4, 4, 4, 4), light=light, doublet=doublet))
    monomial = dynamics.monomials[0]
    chosen = dynamics.inverter.multigrid.options_for(monomial.fermion, monomial.solvers["acc"], True)
    assert chosen == (Multigrid(maxiter=77) if takes_multigrid else None)
    assert ("doublet.multigridshifts" in settings_of(content).tuning) == ("MultigridShifts" in doublet)


def test_a_failed_solve_is_tried_again_after_a_new_set_up(backend, set_ups, monkeypatch):
    vectors, attempt = [], inverter.Inverter._attempt

    def starving_the_third(self, problem, solver):
        vectors.append(solver._hierarchy.stacks)
        return attempt(self, problem, replace(solver, maxiter=1) if len(vectors) == 3 else solver)

    whole = trajectory(ladder(), backend)
    monkeypatch.setattr(inverter.Inverter, "_attempt", starving_the_third)
    done = trajectory(ladder(), backend)
    assert len(set_ups) == 3
    assert vectors[2] is not vectors[3]
    assert [entry.get("refreshes", 0) for entry in done.solves] == [0, 0, 1, *[0] * (len(whole.solves) - 3)]
    assert all(entry["converged"] for entry in done.solves)
    assert done.dh == pytest.approx(whole.dh, abs=1e-7)


def test_a_second_failure_stops_the_run_and_replays(tmp_path, set_ups):
    failure = run_chain(ladder(MaxSolverIterations=2), tmp_path, 1)["failure"]
    (entry,) = solves(tmp_path)
    assert (len(set_ups), entry["converged"], entry["iterations"], entry["refreshes"]) == (2, False, 4, 1)
    assert "or try Solver = cg" in failure["message"]
    replay = support.command("solve", "--replay", failure["record"], "--backend", "cpu", "--json")
    record = support.document(replay, code=1)
    assert (record["inputs"]["solver"], record["inputs"]["solver.vectors"]) == ("mg", "4")


def test_a_chain_with_refreshes_and_a_history_resumes_to_the_same_bits(tmp_path, backend, hasty):
    content, whole = ladder(CSGHistory=2), tmp_path / "whole"
    with photographs(whole) as states:
        run_chain(content, whole, 2, backend)
    # A run holds nothing else, so a kill at any moment leaves one of these states.
    unfinished = [state for state in states if (state / "solves.jsonl").exists() and solves(state)]
    assert {entry["trajectory"] for entry in solves(whole) if "refreshes" in entry} == {0, 1}
    for state in (unfinished[0], unfinished[-1]):
        run_chain(content, state, 2, backend)
        assert content_of(state) == content_of(whole)

    write_report([whole], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert {"light derivative", "Multigrid refreshes"} <= set(re.findall(r">([\w ]+)<", page))


def test_the_experiment_varies_the_solver(tmp_path):
    words = ("--out", tmp_path / "out", "--backend", "cpu", "--try", "light.Solver=mg", "--json")
    by_cg, by_mg = support.document(support.command("hmc", write(tmp_path, ladder(Solver="cg")), *words))[
        "experiment"
    ]
    assert by_mg["dh"] == pytest.approx(by_cg["dh"], abs=1e-7)
    assert by_mg["totals"]["iterations"] < by_cg["totals"]["iterations"]
    comparison = compare(by_cg["folder"], by_mg["folder"])
    assert comparison.summary()["changed_inputs"]["light.solver"] == ["cg", "mg"]
    assert {solve["name"].split()[0] for solve in comparison.solves() if "applications" in solve} == {"light"}


def test_the_script_times_the_same_trajectory_both_ways(tmp_path):
    script = support.ROOT / "scripts/hmc-multigrid"
    result = support.python(script, write(tmp_path, ladder()), "--backend", "cpu")
    assert result.returncode == 0, result.stderr
    first, by_mg, by_cg = map(float, re.findall(r"dH (\S+),", result.stdout))
    assert first == by_mg == pytest.approx(by_cg, abs=1e-7)
    assert result.stdout.endswith("times as fast as CG\n")


@pytest.mark.slow
def test_two_ranks_give_the_trajectory_of_one(tmp_path, backend):
    content = ladder(CSGHistory=2)
    words = (write(tmp_path, content), "--out", tmp_path / "split", "--backend", backend, "--json")
    split = support.document(support.command("hmc", *words, ranks=2))
    alone = run_chain(content, tmp_path / "alone", 1, backend)
    assert split["acceptance"] == 1
    assert split["plaquette"] == pytest.approx(alone["plaquette"], abs=1e-9)


def test_the_solves_of_a_force_gradient_start_from_those_before_them():
    content = ladder().replace("IntegrationSteps1", "Type1 = 2MNFG\nIntegrationSteps1")
    by_mg, by_cg = (trajectory(each, "cpu") for each in (content, content.replace("= mg", "= cg")))
    forces = [
        it["iterations"] for it in by_mg.solves if (it["monomial"], it["phase"]) == ("light", "derivative")
    ]
    _, undisplaced, displaced, _ = forces
    assert displaced < undisplaced
    assert by_mg.dh == pytest.approx(by_cg.dh, abs=1e-7)


def test_the_accept_step_starts_from_the_last_force(backend):
    by_mg, by_cg = (trajectory(ladder(Solver=name), backend) for name in ("mg", "cg"))
    *_, last_force, accept = (it for it in by_mg.solves if it["monomial"] == "light")
    assert accept["true_residual"] <= accept["tol"] < last_force["tol"]
    assert accept["iterations"] < last_force["iterations"] / 2
    assert by_mg.dh == pytest.approx(by_cg.dh, abs=1e-7)


@pytest.mark.parametrize("multigrid_shifts", ["yes", "no"])
def test_shifts_take_their_guesses_whichever_method_solves_them(backend, multigrid_shifts):
    keys = {"kappa": 0.125, "CSW": 1.3, "Solver": "cgmmsnd", "MultigridShifts": multigrid_shifts} | PRECISION

    def with_light_by(solver):
        content = text(["doublet", "light"], (4, 4, 4, 4), light={"Solver": solver} | PRECISION, doublet=keys)
        return trajectory(content + block("ExternalInverter", "QUDA", MGNumberOfVectors=4), backend)

    guessing, plain = with_light_by("mg"), with_light_by("cg")
    assert guessing.dh == pytest.approx(plain.dh, abs=1e-6)
    steps = [
        [it["applications"][0] for it in run.solves if it["phase"] == "acc"] for run in (guessing, plain)
    ]
    assert steps[0][0] < steps[1][0]


def test_coarse_solvers_outlast_a_set_up_and_change_no_bit(backend, monkeypatch):
    monkeypatch.setattr(shifts, "_COST_OF_A_SHIFT", 5)  # so that multigrid takes the smallest shift
    keys = {"kappa": 0.125, "CSW": 1.3, "Solver": "cgmmsnd"} | PRECISION
    content = text(["doublet", "light"], (4, 4, 4, 4), light={"Solver": "mg"} | PRECISION, doublet=keys)
    used, new = (
        dynamics_of(content + block("ExternalInverter", "QUDA", MGNumberOfVectors=4), backend)
        for _ in range(2)
    )

    def coarse_solvers():
        return {parts.coarse for parts in used.inverter.multigrid._prepared._hierarchy.shared_parts.values()}

    gauge = used.trajectory(rough_gauge(used.fields), 0).gauge
    earlier = coarse_solvers()
    continued, resumed = (each.trajectory(gauge, 1) for each in (used, new))
    assert {each.operators[0].masses.flavours for each in earlier} == {1, 2}
    assert coarse_solvers() == earlier
    assert continued.dh == resumed.dh
    assert [it["work"] for it in continued.solves] == [it["work"] for it in resumed.solves]
