"""Paths and helpers that the tests share."""

import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from lqcd.geometry.lattice import Lattice
from lqcd.io import lime, lime_spinors
from lqcd.io.sites import reading

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("LQCD_REFERENCE_DATA", ROOT.parent / "shared"))
SMALL = ROOT / "runs/fields/wilson_b5.90_4x6x8x10.f64.lime"
SMALL_32 = ROOT / "runs/fields/wilson_b5.90_4x6x8x10.f32.lime"
BENCHMARK = ROOT / "lqcd/data/wilson_b5.80_8x8x8x16.f64.lime"
COARSE = ROOT / "runs/fields/wilson_b5.50_8x8x8x16.f32.lime"


def shared(relative):
    """A file of the reference data, which is not part of the project. Skips the test without it."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"the reference data {relative} is absent; set LQCD_REFERENCE_DATA to its folder")
    return path


def python(*arguments, ranks=1, env=None, cwd=None, timeout=600):
    """Run Python on this checkout, under mpiexec for several ranks."""
    launcher = []
    if ranks > 1:
        pytest.importorskip("mpi4py")
        mpiexec = shutil.which(
            "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        )
        if mpiexec is None:
            pytest.skip("no mpiexec")
        launcher = [mpiexec, "-n", str(ranks)]
    search_path = os.pathsep.join(
        filter(None, [str(ROOT), str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
    )
    return subprocess.run(
        [*launcher, sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONPATH": search_path, **(env or {})},
        cwd=cwd,
        timeout=timeout,
        check=False,
    )


def command(name, *arguments, **options):
    """Run lqcd-NAME."""
    return python("-m", f"lqcd.cli.{name}", *arguments, **options)


def document(result, code=0):
    assert result.returncode == code, result.stderr
    return json.loads(result.stdout)


def assert_refused(result, *words):
    """Exit code 2 with one line that names the cause."""
    assert result.returncode == 2, result.stdout + result.stderr
    assert result.stdout == ""
    assert len(result.stderr.strip().splitlines()) == 1, result.stderr
    for word in words:
        assert word in result.stderr


def read_propagator(path):
    """Every flavour of every spinor of a LIME file as it is stored, [n, t, z, y, x, 4, 3]."""
    with reading(path) as file:
        layout = next(each for each in lime.list_records(file) if each.type.startswith("etmc-")).text(file)
        lattice, flavours = Lattice.split(lime.parse_dims(layout)), int(lime.tag(layout, "flavours", "1"))
        return lime_spinors.read_block(file, lattice, [flavours], None).reshape(-1, *lattice.shape, 4, 3)


def lime_records(content):
    """The type, flags and data of each record."""
    records = []
    while content:
        magic, version, flags, size, name = struct.unpack_from(">IHHQ128s", content)
        assert (magic, version) == (0x456789AB, 1)
        records.append((name.rstrip(b"\0").decode(), flags, content[144 : 144 + size]))
        content = content[144 + (size + 7) // 8 * 8 :]
    return records


def flags(settings):
    return [item for name, value in settings.items() for item in ("--" + name.replace("_", "-"), value)]


def example_file(page, name):
    """The text that a page of the manual writes into a file."""
    text = (ROOT / "docs" / page).read_text()
    return text.partition(f"cat > {name} <<'END'\n")[2].partition("\nEND\n")[0] + "\n"
