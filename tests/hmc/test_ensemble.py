"""Chains with tmLQCD's store counter: their numbering, and going on in someone's folder."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import support
from hmc.inputs import block, photographs, run_chain, text

import lqcd
from lqcd import InputError
from lqcd.io import open_gauge

READ_IN = {"InitialStoreCounter": "readin", "StartCondition": "continue", "NSave": 2}
FLOW = block("Measurement", "GRADIENTFLOW", Frequency=1, MaxFlowTime=0.01)
THEIR_ROWS = "00000018 0.5 0.1 0.9 1 1.0\n00000019 0.5 0.1 0.9 1 1.0"


def quenched(**top):
    return text(["wilson"], top=top)


def numbers(folder):
    return [int(row.split()[0]) for row in (folder / "output.data").read_text().splitlines()]


def files_of(folder):
    """All but the times."""
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}
    return files | {"output.data": [row.split()[:-1] for row in files["output.data"].splitlines()]}


@pytest.fixture
def ensemble(tmp_path, monkeypatch):
    """As tmLQCD leaves it. It is the working folder."""
    folder = tmp_path / "ensemble"
    folder.mkdir()
    unit = lqcd.GaugeField(np.broadcast_to(np.eye(3), (2, 2, 2, 2, 4, 3, 3)))
    for name in ("conf.0002", "conf.save"):
        lqcd.save_gauge(folder / name, unit, info=f"their {name}")
    (folder / "nstore_counter").write_text("3 20 conf.save\n")
    (folder / "output.data").write_text(THEIR_ROWS)
    (folder / "gradflow.000019").write_text("theirs")
    (folder / ".download.part").write_text("theirs")
    monkeypatch.chdir(folder)
    return folder


def test_five_trajectories_leave_tmlqcds_files_and_the_next_run_adds_five(tmp_path):
    top = {"InitialStoreCounter": 0, "NSave": 2, "Measurements": 5}
    run_chain(quenched(**top), tmp_path, None)
    assert (tmp_path / "nstore_counter").read_text() == "2 5 conf.0001\n"
    plaquettes = np.loadtxt(tmp_path / "output.data")[:, 1]
    for name, number in (("conf.0000", 2), ("conf.save", 3), ("conf.0001", 4)):
        assert open_gauge(tmp_path / name).info.startswith(f"trajectory nr = {number}\n")
        assert lqcd.load_gauge(tmp_path / name).plaquette == pytest.approx(plaquettes[number], abs=1e-12)
    run_chain(quenched(**top | READ_IN), tmp_path, None)
    assert (tmp_path / "nstore_counter").read_text() == "4 10 conf.save\n"
    assert numbers(tmp_path) == list(range(10))
    assert not list(tmp_path.glob("*.before-lqcd"))


def test_a_chain_that_began_without_the_counter_keeps_its_names(tmp_path):
    run_chain(quenched(NSave=2), tmp_path, 1)
    (warning,) = run_chain(quenched(**READ_IN, Measurements=2), tmp_path, None)["warnings"]
    assert "InitialStoreCounter is unused" in warning
    assert [path.name for path in tmp_path.glob("[cn]*.[0s]*")] == ["conf.0002"]


def test_without_checkpoints_the_latest_field_is_saved_only_at_the_end(tmp_path):
    with photographs(tmp_path / "chain") as states:
        run_chain(quenched(InitialStoreCounter=4, WriteCheckpoints="no"), tmp_path / "chain", 3)
    assert all(len(numbers(state)) == 3 for state in states if (state / "conf.save").exists())
    assert (tmp_path / "chain/nstore_counter").read_text() == "4 3 conf.save\n"


@pytest.mark.parametrize(
    ("name", "line"),
    [("nstore_counter", "3 20 conf.0002\n"), (".nstore_counter", "\ufeff 3\t20  conf.0002 \r\n\r\n")],
)
def test_readin_starts_from_the_counter_file_and_leaves_its_folder_alone(ensemble, tmp_path, name, line):
    (ensemble / "nstore_counter").unlink()
    (ensemble / name).write_bytes(line.encode())
    before, out = files_of(ensemble), tmp_path / "out"
    content = quenched(
        **READ_IN, GaugeConfigInputFile="absent", ReversibilityCheck="yes", ReversibilityCheckIntervall=7
    )
    assert run_chain(content, out, 0)["plaquette"] == 1
    summary = run_chain(content, out, 2)
    assert (summary["trajectories"], summary["next_trajectory"], numbers(out)) == (2, 22, [20, 21])
    assert "starts from conf.0002 at trajectory 20" in summary["warnings"][0]
    assert sorted(path.name for path in out.glob("conf.*")) == ["conf.0003", "conf.save"]
    assert (out / "return_check.data").read_text().split()[:2] == ["00000021", "ddh"]
    assert files_of(ensemble) == before


@pytest.mark.parametrize("condition", [None, "cold", "hot"])
def test_a_fresh_field_never_joins_an_ensemble(ensemble, condition):
    before = {path: path.read_bytes() for path in ensemble.iterdir()}
    with pytest.raises(InputError, match=r"at trajectory 20, but from a .* StartCondition = continue"):
        run_chain(quenched(**READ_IN | {"StartCondition": condition}), ensemble, 1)
    assert {path: path.read_bytes() for path in ensemble.iterdir()} == before


def test_readin_without_a_counter_file_starts_at_zero(ensemble, tmp_path):
    (ensemble / "nstore_counter").unlink()
    summary = run_chain(quenched(**READ_IN, GaugeConfigInputFile="conf.0002"), tmp_path / "out", 1)
    assert "finds no nstore_counter" in summary["warnings"][0]
    assert (tmp_path / "out/nstore_counter").read_text() == "0 1 conf.save\n"


def test_going_on_in_place_loses_nothing_wherever_the_run_is_killed(ensemble):
    content, before = quenched(**READ_IN) + FLOW, files_of(ensemble)
    with photographs(ensemble) as states:
        run_chain(content, ensemble, 2)
    after = files_of(ensemble)
    assert numbers(ensemble) == [18, 19, 20, 21]
    assert after["nstore_counter"] == b"4 22 conf.save\n"
    for name in before.keys() - {"output.data"}:
        assert before[name] in (after[name], after.get(f"{name}.before-lqcd"))
    assert len(states) > 20
    for state in states:
        run_chain(content, state, 2)
        assert files_of(state) == after


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("conf.0003", "theirs", r"overwrite .*conf\.0003"),
        ("gradflow.000021", "theirs", r"overwrite .*gradflow\.000021"),
        ("conf.save.before-lqcd", "theirs", r"overwrite .*conf\.save,"),
        ("output.data", THEIR_ROWS + "\n00000020 0.5 0.1 0.9 1 1.0\n", "row for trajectory 20"),
        ("run.json", "{}", r"run\.json would overwrite"),
        ("nstore_counter", "3 conf.save", "must be one line like"),
        ("nstore_counter", "3 20 conf.0009", r"conf\.0009, does not exist"),
    ],
)
def test_what_stands_in_the_way_is_named_and_kept(ensemble, name, content, words):
    (ensemble / name).write_text(content)
    before = files_of(ensemble)
    with pytest.raises(InputError, match=words):
        run_chain(quenched(**READ_IN) + FLOW, ensemble, 2)
    assert before.items() <= files_of(ensemble).items()


def test_a_folder_in_which_tmlqcd_has_gone_on_is_refused_unless_the_chain_is_empty(ensemble):
    def go_on(number):
        with (ensemble / "output.data").open("a") as log:
            log.write(f"{number:08} 0.5 0.1 0.9 1 1.0\n")
        (ensemble / "nstore_counter").write_text(f"3 {number + 1} conf.save\n")

    run_chain(quenched(**READ_IN), ensemble, 0)
    go_on(20)
    run_chain(quenched(**READ_IN), ensemble, 1)
    go_on(22)
    with pytest.raises(InputError, match="stands at trajectory 23, and the chain at 22"):
        run_chain(quenched(**READ_IN), ensemble, 2)
    assert numbers(ensemble) == [18, 19, 20, 21, 22]


def test_the_header_has_the_couplings_of_the_sea(tmp_path):
    content = text(["iwasaki", "doublet", "heavy"], top={"NSave": 1}, integrator={"IntegrationSteps1": 1})
    run_chain(content, tmp_path, 1)
    lines = [line.strip() for line in open_gauge(tmp_path / "conf.0001").info.splitlines()]
    assert lines[:2] == [
        "trajectory nr = 1",
        "beta = 2.100000000000, kappa = 0.125000000000, mu = -0.280000000000, c2_rec = -0.331000",
    ]
    assert lines[3:] == ["mubar = 0.541666666667", "epsilonbar = 0.375000000000"]


def test_a_folder_of_format_2_resumes_and_its_chain_is_still_the_same(tmp_path):
    old = shutil.copytree(Path(__file__).parent / "format-2", tmp_path / "old")
    content = (old / "hmc.input").read_text()
    run_chain(content, old, None)
    run_chain(content, tmp_path / "new", 4)
    resumed, fresh = (np.loadtxt(tmp_path / name / "output.data")[:, :3] for name in ("old", "new"))
    np.testing.assert_allclose(resumed, fresh, atol=1e-9)
    assert (old / "nstore_counter").read_text() == "8 4 conf.save\n"
    assert len((old / "forces.jsonl").read_text().splitlines()) == 4


def test_the_reference_ensemble_goes_on_from_its_counter(tmp_path, monkeypatch):
    folder = support.shared("cases/hmc-store-counter")
    monkeypatch.chdir(folder / "dotted")
    summary = run_chain((folder / "hmc.input").read_text(), tmp_path, None)
    assert summary["plaquette"] == pytest.approx(0.596974, abs=1e-6)
