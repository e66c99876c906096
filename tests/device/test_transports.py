"""Every transport's protocol, and the choice among them, on four CPU ranks that stand in for GPUs."""

import json
from pathlib import Path

import pytest
from support import document, python

TWO_NODES, PLANE = {"nodes": 2}, {"grid": [1, 1, 2, 2]}
NO_NCCL, NO_IPC = {"nccl": "missing"}, {"ipc": "cannot map"}
AWARE = {"mpi_takes_device_memory": True}

DELIVERIES = {
    "host": ("host", {}, "MpiTransport"),
    "cuda-aware": ("cuda-aware", PLANE | AWARE, "MpiTransport"),
    "ipc on two nodes": ("ipc", TWO_NODES, "MpiTransport"),
    "ipc on two nodes, in a plane": ("ipc", TWO_NODES | PLANE, "MpiTransport"),
    "ipc on one node of AMD": ("ipc", {"amd": True}, "MpiTransport"),
    "ipc on one node": ("ipc", {}, "SignalTransport"),
    "ipc on one node, in a plane": ("ipc", PLANE, "SignalTransport"),
    "nccl": ("nccl", TWO_NODES, "NcclTransport"),
    "nccl, in a plane": ("nccl", TWO_NODES | PLANE, "NcclTransport"),
}
# The machine, then what auto takes, words of its warning, and whether MPI is asked about device memory.
CHOICES = {
    "one node": ({}, "ipc", "", False),
    "one node, a GPU for each task": (NO_IPC, "nccl", "invalid argument", False),
    "flags that never arrive": ({"ipc": "writes stay invisible"}, "nccl", "do not see each other's", False),
    "neither IPC nor NCCL": (NO_IPC | NO_NCCL | AWARE, "host", "finds no NCCL", False),
    "NCCL fails at its first message": (NO_IPC | {"nccl": "cannot connect"}, "host", "unhandled cuda", False),
    "one node of AMD": ({"amd": True}, "nccl", "", False),
    "two nodes": (TWO_NODES | AWARE, "nccl", "", False),
    "two nodes without NCCL": (TWO_NODES | NO_NCCL | AWARE, "cuda-aware", "finds no NCCL", True),
    "and an MPI that does not say": (TWO_NODES | NO_NCCL, "ipc", "finds no NCCL", True),
}
SCENARIOS = {
    **{key: ("deliver", name, machine) for key, (name, machine, _) in DELIVERIES.items()},
    **{key: ("choose", "auto", machine) for key, (machine, *_) in CHOICES.items()},
    "refused": ("choose", "cuda-aware", {"mpi_takes_device_memory": False}),
    "surveyed": ("survey", "cuda-aware", {}),
}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    script, scenarios = Path(__file__).with_name("simulated_gpus.py"), json.dumps(list(SCENARIOS.values()))
    result = python("-m", "mpi4py", script, tmp_path_factory.mktemp("memory"), scenarios, ranks=4)
    return dict(zip(SCENARIOS, document(result), strict=True))


@pytest.mark.parametrize("key", DELIVERIES)
def test_faces_and_shares_arrive_whole_whichever_rank_is_late(key, found):
    assert found[key] == {"class": DELIVERIES[key][2], "wrong": [0, 0, 0]}


@pytest.mark.parametrize("key", CHOICES)
def test_auto_takes_the_best_that_works(key, found):
    _, name, words, mpi_is_asked = CHOICES[key]
    assert (found[key]["name"], found[key]["mpi_was_asked"]) == (name, mpi_is_asked)
    assert words in found[key]["warning"] if words else not found[key]["warning"]


def test_nccl_is_aborted_on_the_ranks_that_did_not_fail(found):
    assert found["NCCL fails at its first message"]["nccl"] == "aborted"


def test_mpi_gets_no_device_memory_that_it_has_not_asked_for(found):
    assert "this one does not" in found["refused"]["error"]
    assert found["surveyed"]["verdict"] == "unavailable"
    assert "does not say" in found["surveyed"]["problem"]
