"""The output folder: what it holds, and how a chain starts, stops and resumes in it."""

import errno
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import support
from hmc.inputs import (
    FOUR_FLAVOURS,
    Heard,
    content_of,
    photographs,
    run_chain,
    settings_of,
    solves,
    text,
    write,
)

import lqcd
from lqcd import InputError
from lqcd.geometry.world import ALONE
from lqcd.hmc.chain.folder import Folder
from lqcd.hmc.chain.markov import open_chain
from lqcd.hmc.chain.summary_text import describe_run
from lqcd.hmc.input.reader import read_settings
from lqcd.tmlqcd.syntax import read_input

SAVING = {"NSave": 2, "ReversibilityCheck": "yes", "ReversibilityCheckIntervall": 2}


def test_the_folder_has_tmlqcds_columns_every_solve_and_the_configurations(
    tmp_path, tmp_path_factory, backend
):
    content = text(FOUR_FLAVOURS, top=SAVING, light={"Timescale": 0}, integrator={"IntegrationSteps0": 1})
    run_chain(content, tmp_path_factory.mktemp("first"), 2, backend)  # so that no share includes compiling
    summary = run_chain(content, tmp_path, 2, backend)
    table, entries = np.loadtxt(tmp_path / "output.data"), solves(tmp_path)
    assert table.shape == (2, 4 + 2 * 4 + 3)
    np.testing.assert_allclose(table[:, 3], np.exp(-table[:, 2]), rtol=1e-6)

    def iterations(*selection):
        return sum(
            e["iterations"] for e in entries if (e["trajectory"], e["monomial"], e["phase"]) == selection
        )

    for number, row in enumerate(table):
        expected = [
            [
                iterations(number, name, "heatbath") + iterations(number, name, "acc"),
                iterations(number, name, "derivative"),
            ]
            for name in ("light", "heavy", "doublet", "clovercor")
        ]
        assert [row[0], *row[4:12]] == [number, *itertools.chain(*expected)]
    assert iterations(0, "light", "reversibility") > iterations(1, "light", "reversibility") == 0
    assert all(entry["converged"] and entry["true_residual"] <= entry["tol"] for entry in entries)
    assert [path.name for path in tmp_path.glob("conf.*")] == ["conf.0002"]
    assert lqcd.load_gauge(tmp_path / "conf.0002").plaquette == pytest.approx(table[1, 1], abs=1e-12)
    assert summary["acceptance"] == table[:, 12].mean()
    assert 0.5 < sum(monomial["share"] for monomial in summary["monomials"]) < 1
    assert all(name in describe_run(summary) for name in FOUR_FLAVOURS)


def test_saving_takes_the_plaquette_from_the_device(tmp_path, backend, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("lqcd.fields.gauge.link_means")
        summary = run_chain(text(["wilson"], top={"NSave": 1}), tmp_path, 1, backend)
    assert lqcd.load_gauge(tmp_path / "conf.0001").plaquette == pytest.approx(summary["plaquette"])


def test_tolerances_are_squared_and_absolute_unless_asked(tmp_path):
    for relative in ("yes", "no"):
        run_chain(text(["det"], top={"UseRelativePrecision": relative}), tmp_path / relative, 1)
    assert solves(tmp_path / "yes")[0]["tol"] == 1e-12
    assert solves(tmp_path / "no")[0]["tol"] == pytest.approx(
        1e-12 / 96**0.5, rel=0.2
    )  # |phi| is about |noise|


def test_a_resumed_chain_has_the_same_bits(tmp_path, backend):
    content = text(FOUR_FLAVOURS[1:], top=SAVING, heavy={"UseSloppyPrecision": "half"})
    run_chain(content, tmp_path / "whole", 3, backend)
    for length in (0, 1, 3, 2):
        summary = run_chain(content, tmp_path / "pieces", length, backend)
    assert (summary["trajectories"], summary["trajectories_run"]) == (3, 0)
    assert content_of(tmp_path / "pieces") == content_of(tmp_path / "whole")


def test_a_chain_resumes_from_every_state_that_its_folder_passes_through(tmp_path):
    content = text(["wilson", "det"], top=SAVING, integrator={"IntegrationSteps1": 1, "MonitorForces": "yes"})
    with photographs(tmp_path / "whole") as states:
        run_chain(content, tmp_path / "whole", 2)
    assert len(states) > 12
    for state in states:
        if (state / "output.data").exists():
            with (state / "output.data").open("a") as log:
                log.write("00000002 0.12")
        run_chain(content, state, 2)
        assert content_of(state) == content_of(tmp_path / "whole")


@pytest.mark.parametrize(
    ("changed", "word"),
    [
        (text(wilson={"beta": 5.7}), "wilson.beta from 5.6 to 5.7"),
        (text(light={"rho": 0.03}), "light.rho"),
        (text(top={"ThetaT": 1}), "thetat"),
        (text(top={"Seed": 5}), "seed"),
        (text(top={"StartCondition": "cold"}), "startcondition"),
        (text(dims=(2, 2, 2, 4)), "t from 2 to 4"),
        (text(integrator={"IntegrationSteps1": 3}), "integrationsteps1"),
        (text(["wilson", "light", "heavy"]), "monomials"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_resuming_with_other_physics_is_refused_and_touches_nothing(tmp_path, changed, word):
    run_chain(text(), tmp_path, 1)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InputError, match=word):
        run_chain(changed, tmp_path, 2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_chain_with_no_trajectory_yet_starts_afresh(tmp_path):
    run_chain(text(), tmp_path, 0)
    assert run_chain(text(top={"StartCondition": "cold"}), tmp_path, 0)["plaquette"] == 1


def test_solver_settings_may_change_along_a_chain_and_are_recorded(tmp_path):
    run_chain(text(), tmp_path, 1)
    changed = text(top={"StartCondition": "continue"}, light={"MaxSolverIterations": 900})
    (warning,) = run_chain(changed, tmp_path, 2)["warnings"]
    assert "light.maxsolveriterations from 5000 to 900" in warning
    changes = json.loads((tmp_path / "run.json").read_text())["changes"]
    assert changes == [{"trajectory": 1, "inputs": {"light.maxsolveriterations": [5000, 900]}}]


def test_a_full_disk_is_reported_with_the_name_of_the_log(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_chain(text(["wilson"]), tmp_path, 1)
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space.*output\.data"):
        patch.setattr("os.fsync", full)
        Folder(tmp_path, ALONE).append({"output.data": "00000001 0.5"})
    assert run_chain(text(["wilson"]), tmp_path, 2)["trajectories"] == 2


def test_a_folder_in_use_is_refused(tmp_path):
    with (
        open_chain(settings_of(text()), tmp_path, Heard(), backend="cpu"),
        pytest.raises(InputError, match="in use"),
    ):
        run_chain(text(), tmp_path, 1)
    assert run_chain(text(), tmp_path, 1)["trajectories"] == 1


def test_a_damaged_or_foreign_folder_is_refused(tmp_path):
    run_chain(text(), tmp_path, 1)
    checkpoint = tmp_path / "checkpoint.lime"
    (tmp_path / "output.data").write_text("0")
    with pytest.raises(InputError, match=r"output\.data has lost"):
        run_chain(text(), tmp_path, 2)
    checkpoint.write_bytes(checkpoint.read_bytes().replace(b'"format": 2', b'"format": 3'))
    with pytest.raises(InputError, match="checkpoint of format 3"):
        run_chain(text(), tmp_path, 2)
    shutil.copyfile(support.SMALL, checkpoint)
    with pytest.raises(InputError, match="not a checkpoint"):
        run_chain(text(), tmp_path, 2)
    checkpoint.unlink()
    with pytest.raises(InputError, match=r"holds output\.data but no checkpoint"):
        run_chain(text(), tmp_path, 2)


@pytest.mark.parametrize(
    "edit",
    [
        lambda rows: "# trajectory plaquette dH\n" + rows,
        lambda rows: "\ufefftrajectory plaquette\n\n" + rows.replace("\n", "\r\n"),
        lambda rows: rows + "# thermalised",
        str.rstrip,
    ],
    ids=["header", "windows", "remark", "no last line break"],
)
def test_resuming_keeps_what_the_user_did_to_a_log(tmp_path, edit):
    run_chain(text(["wilson"]), tmp_path, 2)
    log = tmp_path / "output.data"
    log.write_bytes(edited := edit(log.read_text()).encode())
    run_chain(text(["wilson"]), tmp_path, 4)
    assert log.read_bytes().startswith(edited)
    assert [int(row[:8]) for row in log.read_text().splitlines() if row.startswith("0")] == [0, 1, 2, 3]


def test_an_older_checkpoint_costs_no_rows(tmp_path):
    run_chain(text(["wilson"]), tmp_path, 1)
    older = (tmp_path / "checkpoint.lime").read_bytes()
    run_chain(text(["wilson"]), tmp_path, 3)
    (tmp_path / "checkpoint.lime").write_bytes(older)
    with pytest.raises(InputError, match=r"output\.data goes on past"):
        run_chain(text(["wilson"]), tmp_path, 4)
    assert len(np.loadtxt(tmp_path / "output.data")) == 3


@pytest.mark.parametrize("resumed", [0, 1])
def test_a_configuration_from_elsewhere_is_never_overwritten(tmp_path, resumed):
    content = text(["wilson"], top={"NSave": 1})
    run_chain(content, tmp_path, resumed)
    foreign = Path(shutil.copyfile(support.SMALL, tmp_path / "conf.0002"))
    with pytest.raises(InputError, match=r"overwrite .*conf\.0002"):
        run_chain(content, tmp_path, 3)
    assert foreign.read_bytes() == support.SMALL.read_bytes()
    run_chain(content, tmp_path, 3, force=True)
    assert lqcd.load_gauge(foreign).lattice.dims == (2, 2, 2, 2)


@pytest.mark.parametrize("name", ["checkpoint.lime", "conf.0001"])
def test_the_field_to_start_from_is_not_replaced_even_by_force(tmp_path, name):
    run_chain(text(["wilson"]), tmp_path, 0)
    shutil.copyfile(tmp_path / "checkpoint.lime", tmp_path / "conf.0001")
    before = (tmp_path / name).read_bytes()
    top = {"StartCondition": "restart", "GaugeConfigInputFile": tmp_path / name, "NSave": 1}
    with pytest.raises(InputError, match=f"{name}, which this command reads"):
        run_chain(text(["wilson"], top=top), tmp_path, 1, force=True)
    assert (tmp_path / name).read_bytes() == before


def test_a_log_is_never_appended_to_a_gauge_field(tmp_path):
    run_chain(text(["wilson"]), tmp_path, 1)
    shutil.copyfile(support.SMALL, tmp_path / "forces.jsonl")
    with pytest.raises(InputError, match=r"forces\.jsonl would overwrite a gauge field"):
        run_chain(text(["wilson"]), tmp_path, 2)


def test_a_second_failure_of_a_trajectory_keeps_the_first(tmp_path):
    starved = text(["det"], det={"MaxSolverIterations": 2})
    first, second = (Path(run_chain(starved, tmp_path, 1)["failure"]["record"]) for _ in range(2))
    assert (first.parent.name, second.parent.name, first.exists()) == ("failed-0000", "failed-0000-2", True)


def test_starts_cold_hot_and_from_a_file(tmp_path, backend):
    def plaquette(name, **top):
        return run_chain(text(["wilson"], (4, 6, 8, 10), top), tmp_path / name, 0, backend)["plaquette"]

    shutil.copyfile(support.SMALL, tmp_path / "beside.lime")
    content = text(top={"StartCondition": "continue", "GaugeConfigInputFile": "beside.lime"})
    assert read_settings(read_input(write(tmp_path, content))).start == tmp_path / "beside.lime"
    assert plaquette("cold", StartCondition="cold") == 1
    assert abs(plaquette("hot")) < 0.01
    restart = plaquette("file", StartCondition="restart", GaugeConfigInputFile=support.SMALL_32)
    assert restart == pytest.approx(lqcd.load_gauge(support.SMALL).plaquette, abs=1e-7)


def test_an_unsuitable_start_or_size_is_refused(tmp_path):
    links = np.array(np.broadcast_to(np.eye(3), (2, 2, 2, 2, 4, 3, 3)))
    links[-1, ..., 3, :, :] = 0
    lqcd.save_gauge(tmp_path / "open.lime", lqcd.GaugeField(links))
    for path, word in (
        (tmp_path / "open.lime", "not in SU"),
        (support.SMALL, "4x6x8x10"),
        ("absent", "not exist"),
    ):
        with pytest.raises(InputError, match=word):
            run_chain(
                text(top={"StartCondition": "restart", "GaugeConfigInputFile": path}), tmp_path / "out", 1
            )
    with pytest.raises(InputError, match="does not fit in memory"):
        run_chain(text(dims=(128, 128, 128, 256)), tmp_path / "huge", 1)
