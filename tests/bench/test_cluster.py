"""lqcd-cluster, and the scaling model that reads its result."""

import json
from pathlib import Path

import pytest
from support import ROOT, assert_refused, command, document, python

from lqcd.bench.cluster import read_cluster, weak_grid

FORMAT_1 = Path(__file__).with_name("cluster-format-1.json")


def test_two_ranks_check_their_transports_and_measure(backend, tmp_path):
    flags = ("--backend", backend, "--block", "8x8x8x16", "--save", tmp_path / "c.json", "--json")
    result = document(command("cluster", *flags, ranks=2))
    verdicts = {each["name"]: each["verdict"] for each in result["transports"]}
    assert (verdicts["host"], verdicts["ipc"]) == ("right", "right" if backend == "gpu" else "unavailable")
    assert [row["lattice"] for row in result["weak"]] == [[8, 8, 8, 16], [8, 8, 16, 16]]
    assert [row["grid"] for row in result["strong"]] == [[1, 1, 1, 1], [1, 1, 1, 2]]
    assert result["within_node"]["gigabytes_per_second"] > 0
    assert result["between_nodes"] is None
    assert read_cluster(tmp_path / "c.json") == result


def test_the_ranks_share_out_their_devices_and_cores():
    asking = """
import lqcd, lqcd.cli.cluster as cluster, lqcd.geometry.world as w
def refuse(name, world=w.ALONE):
    raise lqcd.InputError(f"a backend for {world.size} ranks")
cluster.choose_backend = refuse
cluster.main()
"""
    assert "a backend for 2 ranks" in python("-c", asking, ranks=2, timeout=60).stderr


def test_one_rank_is_no_cluster():
    assert_refused(command("cluster"), "several ranks")


@pytest.mark.parametrize(("ranks", "grid"), [(6, (1, 3, 2, 1)), (16, (2, 2, 2, 2))])
def test_weak_scaling_keeps_the_lattice_near_a_cube(ranks, grid):
    assert weak_grid((8, 8, 8, 16) if ranks == 6 else (8, 8, 8, 8), ranks) == grid


def efficiencies(*flags):
    result = python(ROOT / "scripts/scaling-model", *flags)
    assert result.returncode == 0, result.stderr
    return [int(line.split("|")[-2].strip(" %")) for line in result.stdout.splitlines() if "% |" in line]


def test_the_model_takes_a_measured_network(tmp_path):
    saved = read_cluster(FORMAT_1)
    assert saved == json.loads(FORMAT_1.read_text())
    (tmp_path / "slow.json").write_text(json.dumps(saved | {"between_nodes": saved["within_node"]}))
    assumed, slow = efficiencies(), efficiencies("--cluster", tmp_path / "slow.json")
    assert len(assumed) == 11
    assert all(worse < better <= 100 for worse, better in zip(slow, assumed, strict=True))
