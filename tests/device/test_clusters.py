"""Launchers, MPI libraries and cards that are not at hand, known by what they would say."""

import ctypes
import os
import subprocess
import sys
import tomllib
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from support import ROOT, SMALL, assert_refused, command

from lqcd.device.transport.support import mpi_takes_device_memory
from lqcd.errors import InputError
from lqcd.geometry import world

SLURM_TASK = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "2"}


def pals(rank, on_this_node):
    return {"PALS_RANKID": str(rank), "PALS_LOCAL_SIZE": str(on_this_node)}


def mpi4py(size=1):
    return None if size is None else Mock(MPI=Mock(__file__="MPI.so", COMM_WORLD=Mock(Get_size=lambda: size)))


@pytest.mark.parametrize(
    ("variables", "mpi_size", "expected"),
    [
        ({}, 4, 1),
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, 4, 1),  # the batch script itself
        ({"PMI_SIZE": ""}, 4, 1),
        (SLURM_TASK, 4, 4),
        (SLURM_TASK, 1, "do not belong together.*LQCD_MPI=0"),
        (SLURM_TASK, None, "mpi4py cannot be loaded.*LQCD_MPI=0"),
        (SLURM_TASK | {"LQCD_MPI": "0"}, 4, 1),
        (SLURM_TASK | {"PMI_SIZE": "1"}, 4, 1),  # mpiexec -n 1 within the step
        (pals(0, 4), 8, 8),
        (pals(0, 1), 8, 8),
        (pals(0, 1), 1, 1),
        (pals(0, 1), None, 1),
        (pals(3, 1), 1, "do not belong together"),
        ({"PALS_RANKID": "0"}, 8, 8),
        ({"LQCD_MPI": "1"}, 4, 4),
        ({"LQCD_MPI": "1"}, None, "mpi4py cannot be loaded"),
        ({"LQCD_MPI": "no"}, 4, "0 or 1"),
    ],
    ids=str,
)
def test_the_ranks_that_a_launcher_started(variables, mpi_size, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables | {"PYTEST_CURRENT_TEST": ""})
    monkeypatch.setitem(sys.modules, "mpi4py", mpi4py(mpi_size))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            world._find_world()
    else:
        assert world._find_world().size == expected


def test_a_serial_command_in_any_task_of_a_slurm_step():
    assert_refused(command("gauge", "info", SMALL, env=SLURM_TASK), "LQCD_MPI=0")
    alone = SLURM_TASK | {"LQCD_MPI": "0"}
    assert "0.587691702340" in command("gauge", "info", SMALL, env=alone).stdout
    assert_refused(command("gauge", "info", "absent", env=alone), "absent")


CRAY, MPICH, OPEN_MPI = (
    "MPI VERSION    : CRAY MPICH version 8.1.25.17",
    "MPICH Version: 3.4.3",
    "Open MPI v5.0",
)
CRAYS_SWITCH = {"MPICH_GPU_SUPPORT_ENABLED": "1"}


def mpich(*kinds, error=0):
    """Its functions. The kinds of GPU are 0 for CUDA and 2 for HIP."""

    def query(kind, answer):
        answer.contents.value = kind in kinds
        return error

    return {"MPIX_GPU_query_support": query, "MPIX_Query_cuda_support": lambda: pytest.fail("it would abort")}


def open_mpi(**answers):
    return {f"MPIX_Query_{kind}_support": Mock(return_value=answer) for kind, answer in answers.items()}


@pytest.mark.parametrize(
    ("is_hip", "version", "functions", "variables", "expected"),
    [
        (False, MPICH, mpich(0), {}, True),
        (True, MPICH, mpich(0), {}, False),
        (True, MPICH, mpich(2), {}, True),
        (False, MPICH, mpich(0, error=12), {}, False),
        (False, MPICH, mpich(), CRAYS_SWITCH, False),
        (True, CRAY, mpich(2), {}, False),
        (True, CRAY, mpich(), CRAYS_SWITCH, True),
        (False, CRAY, mpich(0), {"MPICH_GPU_SUPPORT_ENABLED": "0"}, False),
        (True, OPEN_MPI, open_mpi(cuda=0, rocm=1), {}, True),
        (False, OPEN_MPI, open_mpi(cuda=0, rocm=1), {"MV2_USE_CUDA": "1"}, False),
        (False, OPEN_MPI, open_mpi(cuda=1, rocm=0), {}, True),
        (True, OPEN_MPI, open_mpi(cuda=1), {}, None),
        (True, "MVAPICH2 Version: 2.3.7", {}, {"MV2_USE_CUDA": "1"}, False),
        (True, "MVAPICH2 Version: 2.3.7", {}, {"MV2_USE_ROCM": "1"}, True),
    ],
)
def test_mpi_is_asked_about_the_kind_of_gpu_in_use(
    is_hip, version, functions, variables, expected, monkeypatch
):
    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(**functions))
    monkeypatch.setattr(os, "environ", variables | {"PYTEST_CURRENT_TEST": ""})
    monkeypatch.setitem(sys.modules, "mpi4py", library := mpi4py())
    library.MPI.Get_library_version.return_value = version
    monkeypatch.setitem(sys.modules, "cupy", Mock(**{"cuda.runtime.is_hip": is_hip}))
    assert mpi_takes_device_memory() is expected


@pytest.mark.parametrize("cuda", [12, 13])
def test_the_install_for_a_gpu_brings_nccl(cuda):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert any(package.startswith(f"nvidia-nccl-cu{cuda}") for package in extras[f"cuda{cuda}"])


def bash(script, *arguments, **variables):
    words = ["bash", "-ec", script, "bash", *arguments]
    return subprocess.run(
        words, env=os.environ | variables, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize(
    ("driver", "cards", "extra"),
    [
        ("13.0", "9.0", "cuda13"),
        ("13.0", "7.5", "cuda13"),
        ("13.1", "12.0 10.0", "cuda13"),
        ("13.0", "7.0", "cuda12"),
        ("13.0", "9.0 6.1", "cuda12"),
        ("12.4", "9.0", "cuda12"),
    ],
)
def test_the_environment_takes_a_cuda_that_supports_every_card(driver, cards, extra):
    script = """
    nvidia-smi() {
      case ${1-} in
        -L) echo "GPU 0" ;;
        --query-gpu=compute_cap) printf '%s\\n' $CARDS ;;
        *) echo "| Driver Version: 580.12.03    CUDA Version: $DRIVER |" ;;
      esac
    }
    source "$1"
    gpu_extra"""
    assert bash(script, ROOT / "scripts/environment", DRIVER=driver, CARDS=cards).strip() == extra


def test_the_example_job_passes_its_cores_on(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/activate").write_text('srun() { echo "$@"; }')
    job = {"LQCD_VENV": str(tmp_path), "SLURM_CPUS_PER_TASK": "8", "SLURM_JOB_ID": "1"}
    bash('cd "$LQCD_VENV"; bash "$1" conf', ROOT / "scripts/slurm-example.sbatch", **job)
    assert (tmp_path / "solve-1.json").read_text().startswith("--cpus-per-task=8 lqcd-solve --gauge conf ")
