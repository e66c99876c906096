import html
import os
import re
import shutil
import subprocess

import pytest
from support import ROOT, assert_refused, command, document

from lqcd.track.present import svg
from lqcd.track.present.report import write_report

FIXTURES = ROOT / "tests/fixtures"
PIPELINE = FIXTURES / "logs/pipeline"
HOSTILE = "<img/src=x><b>$x^$&amp"


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page)).split())


@pytest.fixture
def history(tmp_path, write, record):
    write("history/a.json", record(100))
    write("history/b.json", record(101, code={"commit": "b" * 40}))
    write("history/c.json", record(250, code={"commit": "b" * 40}, pipeline=1, recurrence=HOSTILE))
    write("history/d.json", record(77, kappa=0.1))
    return tmp_path / "history"


def test_a_history_shows_each_problem_through_its_versions(history, tmp_path):
    output = tmp_path / "page.html"
    assert document(command("track", "report", history, "-o", output, "--json")) == {
        "report": str(output),
        "regressed": True,
        "problems": 2,
    }
    regressed, single = output.read_text().split("<section>")[1:]
    assert "1 pipeline=0 at aaaaaaa 100 2 pipeline=0 at bbbbbbb 101" in words(regressed)
    assert re.search(r"3 pipeline=1, recurrence=\S+ at bbbbbbb 250 inputs pipeline : 0 → 1", words(regressed))
    assert "solve 100 250 2.50 REGRESSED" in words(regressed)
    assert re.findall(r'id="updates-(\d)"', regressed) == ["0", "1", "2"]
    assert "only one version" in single
    assert not re.findall(r'(?:src|href)="(?!#)|url\((?!#)|<script', regressed + single)


def test_hmc_folders_get_a_chart_for_each_kind_of_solve(tmp_path):
    write_report([FIXTURES / "hmc-format-1"] * 2, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert (page.count('class="counts"'), page.count('class="history"')) == (6, 1)
    assert "No iteration regression in 14 solves" in page


def test_a_verbose_log_has_residual_histories(tmp_path, write):
    steps = "".join(f"CG: {n:5d} iterations, <r,r> = 1.0e+00, |r|/|b| = {0.99**n:e}\n" for n in range(2000))
    log = write(
        "a.log", steps + "CG: Convergence at 2000 iterations, L2 relative residual: iterated = 1.0e-09"
    )
    write_report([log, log], tmp_path / "page.html")
    chart = (tmp_path / "page.html").read_text().partition('class="history"')[2]
    assert "Residual: solve" in chart
    assert ">1e-8<" in chart


def test_each_right_hand_side_has_a_history(tmp_path, monkeypatch):
    drawn = []
    monkeypatch.setattr(svg, "residual_histories", lambda title, versions: drawn.append(versions.values()))
    write_report([FIXTURES / f"logs/multi-rhs/{name}.log" for name in ("old", "new")], tmp_path / "page.html")
    assert [[len(history.residuals) for history in chart] for chart in drawn] == [[13, 21]] * 3
    residuals = [history.residuals for chart in drawn for history in chart]
    assert all(each == sorted(each, reverse=True) for each in residuals)
    assert len(set(map(tuple, residuals))) == 6


@pytest.mark.parametrize("converged", [[False], [False, False], [True, False], [False, True]], ids=str)
def test_the_banner_is_green_only_if_the_latest_version_converged(tmp_path, write, record, converged):
    for number, outcome in enumerate(converged):
        write(f"history/{number}.json", record(converged=outcome))
    write_report([tmp_path / "history"], tmp_path / "page.html")
    (banner,) = re.findall(r'<p class="(verdict[^"]*)"', (tmp_path / "page.html").read_text())
    assert (banner == "verdict") if converged[-1] else ("regressed" in banner)


def test_bad_input_writes_no_page(tmp_path, write):
    log, page = write("a.log", (PIPELINE / "old.log").read_text()), tmp_path / "page.html"
    assert_refused(
        command("track", "report", log, FIXTURES / "logs/refinement/old.log", "-o", page), "in common"
    )
    assert_refused(command("track", "report", log, "-o", log), "overwrite")
    assert_refused(command("track", "report", log, "-o", tmp_path / "absent/page.html"), "does not exist")
    assert list(tmp_path.iterdir()) == [log]


@pytest.fixture
def rendered(tmp_path):
    """A page as Chromium has parsed it."""
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("no chromium on PATH")
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += [f"--user-data-dir={tmp_path / 'profile'}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]

    def render(page):
        arguments = [browser, *flags, "--dump-dom", page.as_uri()]
        return subprocess.run(arguments, capture_output=True, text=True, check=True, timeout=120).stdout

    return render


def test_names_stay_text_in_a_browser(tmp_path, write, history, rendered):
    logs = [
        write(name, (PIPELINE / name).read_text().replace("cloverdetratio2", HOSTILE))
        for name in ("old.log", "new.log")
    ]
    write_report(logs, tmp_path / "logs.html", [PIPELINE / "old.input", PIPELINE / "new.input"])
    page = rendered(tmp_path / "logs.html")
    assert "<img" not in page
    assert f"{HOSTILE} derivative 7673 18814 2.45 REGRESSED" in words(page)
    assert HOSTILE in words(re.search(r"<svg.*</svg>", page, re.DOTALL)[0])
    assert "pipeline : 0 → 24" in words(page)

    write_report([history], tmp_path / "history.html")
    page = rendered(tmp_path / "history.html")
    assert "<img" not in page
    assert page.count("<svg") == 4
    assert f"recurrence : unset → {HOSTILE}" in words(page)


def test_records_are_labelled_by_their_settings_and_drawn_against_their_work(tmp_path, write, record):
    gcr = {"solver": "gcr", "precision": "double-single", "maxiter": 500}
    records = [
        record(100),
        record(90, **gcr, **{"solver.restart": 4}),
        record(60, **gcr, **{"solver.restart": 8}),
    ]
    costs = {"work": 5000.0, "applications": [200]}
    write_report([write(f"{k}.json", each | costs) for k, each in enumerate(records)], tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    by_iteration, by_work = map(words, page.split('class="history"')[1:])
    assert "1: solver=cg 2: solver=gcr, restart=4 3: solver=gcr, restart=8" in by_work
    assert "5000 work" in by_work
    assert "5000" not in by_iteration
    assert "Work by version" in page
    assert ".json" not in words(page.partition("<h3>Versions")[2])
