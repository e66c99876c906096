"""HMC chains that have drifted apart, and their report."""

import json
import re

import numpy as np
import pytest
from hmc.inputs import run_chain, text
from track.log_lines import solve

from lqcd.track import compare
from lqcd.track.present import svg
from lqcd.track.present.report import write_report


@pytest.fixture(scope="module")
def chains(tmp_path_factory):
    """Two that differ only in their seed, and a third whose light monomial is solved more tightly."""
    folder = tmp_path_factory.mktemp("chains")
    for name, seed, precision in (("first", 1, 1e-16), ("second", 2, 1e-16), ("tighter", 3, 1e-22)):
        light = dict.fromkeys(("ForcePrecision", "AcceptancePrecision"), precision)
        run_chain(text(light=light), folder / name, 6, seed=seed)
    return folder


def test_another_seed_is_no_regression(chains):
    for old, new in (("first", "second"), ("second", "first")):
        result = compare(chains / old, chains / new).summary()
        assert (result["regressed"], result["apart_from"], result["missing"]) == (False, 0, [])
        assert result["changed_inputs"].keys() == {"seed"}


def test_a_light_monomial_that_needs_30_percent_more_is_one(chains):
    means = {s["name"]: s for s in compare(chains / "first", chains / "tighter").solves()}
    assert {name: name.startswith("light") for name in means} == {n: s["regressed"] for n, s in means.items()}
    old, new = means["light derivative, mean"]["distribution"]["mean"]
    assert 1.2 < new / old < 1.4


@pytest.fixture
def scattered(write):
    """A log of 30 trajectories whose counts scatter by 10%, with no seed to tell that it is another chain."""

    def log(seed, factor=1.0):
        counts = 500 * factor * np.random.default_rng(seed).lognormal(0, 0.1, 30)
        lines = [f"# Starting trajectory no {n}\n" + solve("light", int(c)) for n, c in enumerate(counts)]
        return write(f"{seed}-{factor}.log", "".join(lines))

    return log


@pytest.mark.parametrize(("factor", "regressed"), [(1.0, False), (1.3, True)])
def test_drifted_logs_are_judged_with_room_for_their_scatter(scattered, factor, regressed):
    assert [compare(scattered(n), scattered(100 + n, factor)).regressed for n in range(20)] == [
        regressed
    ] * 20


def test_the_same_chain_is_still_judged_solve_by_solve(scattered):
    result = compare(scattered(0), scattered(0, 1.07)).summary()
    assert (result["apart_from"], result["counts"]["regressed"]) == (None, 30)
    assert compare(scattered(0), scattered(1), pairing="solves").regressed


@pytest.fixture
def multigrid(write):
    """A folder from its solves, each as trajectory, iterations, and further keys."""

    def folder(name, *solves, **inputs):
        def lines(rows):
            return "".join(json.dumps(row) + "\n" for row in rows)

        numbers = sorted({number for number, *_ in solves})
        usual = {"monomial": "light", "phase": "derivative", "converged": True}
        rows = [usual | {"trajectory": n, "iterations": count} | more for n, count, more in solves]
        write(f"{name}/solves.jsonl", lines(rows))
        forces = [{"trajectory": n, "monomial": "light", "average": 2 + n, "largest": 9 + n} for n in numbers]
        write(f"{name}/forces.jsonl", lines(forces))
        write(
            f"{name}/output.data", "# a header\n" + "".join(f"{n:08} 0.5{n} -0.{n} 1.0 1\n" for n in numbers)
        )
        return write(f"{name}/run.json", {"format": 1, "inputs": {"seed": 1} | inputs}).parent

    return folder


@pytest.mark.parametrize(("applications", "regressed"), [(150, False), (300, True)])
def test_chains_of_different_methods_are_judged_by_their_applications(multigrid, applications, regressed):
    old = multigrid("old", (0, 100, {}))
    new = multigrid("new", (0, 20, {"applications": [applications, 900]}), **{"light.solver": "mg"})
    (result,) = compare(old, new).solves()
    assert (result["applications"], result["regressed"]) == ([200, applications], regressed)


def test_the_report_draws_a_chain(multigrid, tmp_path, monkeypatch):
    chain = multigrid("chain", (0, 20, {"refreshes": 1}), (1, 25, {}), (2, 31, {}), (2, 20, {"refreshes": 2}))
    drawn, draw = {}, svg.along_chain

    def noting(title, y, lines, *dashed):
        drawn[title] = [list(values) for each in (lines, *dashed) for _, values in each.values()]
        return draw(title, y, lines, *dashed)

    monkeypatch.setattr(svg, "along_chain", noting)
    write_report([chain], tmp_path / "page.html")
    assert drawn == {
        "dH": [[0, -0.1, -0.2]],
        "plaquette": [[0.5, 0.51, 0.52]],
        "Force of light": [[2, 3, 4], [9, 10, 11]],
        "Multigrid refreshes": [[1, 1, 3]],
    }
    page = (tmp_path / "page.html").read_text()
    assert re.findall(r'<figure class="(\w+)"', page) == ["counts", *["chain"] * 4]
    assert 'id="refreshed-0"' in page
    assert "mathdefault" not in page


def test_a_pure_gauge_chain_has_a_report(multigrid, tmp_path):
    chain = multigrid("chain", (0, 20, {}), (1, 20, {}))
    (chain / "solves.jsonl").write_text("")
    write_report([chain], tmp_path / "page.html")
    assert re.findall(r'<figure class="(\w+)"', (tmp_path / "page.html").read_text()) == ["chain"] * 3


def test_the_report_of_a_real_chain_leads_with_its_force_solves(chains, tmp_path):
    write_report([chains / "first"], tmp_path / "page.html")
    charts = (tmp_path / "page.html").read_text().partition('<div class="charts">')[2]
    titles = re.findall(r">((?:heavy|light) \w+|dH|plaquette)<", charts)
    assert titles[:2] == ["heavy derivative", "light derivative"]
    assert {"light heatbath", "dH", "plaquette"} <= set(titles)
