"""Small inputs for lqcd-invert, and a reader of its files that shares nothing with the writer."""

import re
import shutil
from pathlib import Path

import numpy as np
import support
import tmlqcd
from hmc.inputs import block, lines

import lqcd
from lqcd.geometry.lattice import Lattice
from lqcd.invert.reader import read_job
from lqcd.invert.run import Options, run_job
from lqcd.tmlqcd.syntax import read_input

SHAPE = (4, 2, 2, 4, 4, 3)
TOP = {"LX": 4, "LY": 2, "LZ": 2, "T": 4, "ThetaT": 1, "NSave": 1}
CLOVER = {"kappa": 0.134, "CSW": 1.69, "SolverPrecision": 1e-20}
CASES = ("clover-down", "source-file", "offline", "two-fields", "doublet", "extra-masses")


def light(**keys):
    return block("Operator", "CLOVER", **CLOVER | {"2KappaMu": 0.008} | keys)


def doublet(**keys):
    return block("Operator", "DBCLOVER", **CLOVER | {"2KappaMubar": 0.039, "2KappaEpsbar": 0.033} | keys)


def write_input(*blocks, **top):
    """Into the working folder, with the tiny field as conf.0000 and a smeared one as conf.0001."""
    if not Path("conf.0000").exists():
        lqcd.save_gauge("conf.0000", tmlqcd.tiny_gauge())
        lqcd.save_gauge("conf.0001", lqcd.stout_smear(tmlqcd.tiny_gauge(), rho=0.02, steps=1, backend="cpu"))
    Path("invert.input").write_text(lines(TOP | top) + "".join(blocks))
    return Path("invert.input")


def run(*blocks, options=(), measure_only=False, **top):
    job = read_job(read_input(write_input(*blocks, **top)), measure_only)
    return run_job(job, Options(**{"backend": "cpu"} | dict(options)))


def outputs(folder="."):
    """Hidden files too."""
    return sorted(
        path.name for path in Path(folder).iterdir() if not re.match(r"conf\.|invert\.input", path.name)
    )


def records(path):
    return support.lime_records(Path(path).read_bytes())


def spinors(path, shape=SHAPE):
    stored = (content for name, _, content in records(path) if name == "scidac-binary-data")
    return np.array(
        [np.frombuffer(each, f">c{len(each) // np.prod(shape)}").reshape(shape) for each in stored], complex
    )


def sources_of(path, couplings=tmlqcd.LIGHT):
    """M S / (2 kappa) for each spinor in a file of one flavour."""
    return np.array([tmlqcd.reference(couplings, tmlqcd.tiny_gauge()).M(S) / 0.268 for S in spinors(path)])


def run_case(name, folder, world, backend="cpu"):
    """Run one of tmLQCD's cases, and compare the files."""
    theirs, out = support.shared(f"tmlqcd/invert/{name}"), folder / "out"
    if world.is_root:
        folder.mkdir(exist_ok=True)
        for path in (*theirs.parent.glob("conf.*"), *theirs.glob("wall*"), theirs / "invert.input"):
            shutil.copy(path, folder)
    world.barrier()
    job = read_job(read_input(folder / "invert.input"), split=lambda dims: Lattice.split(dims, world))
    run_job(job, Options(out, backend=backend))
    world.barrier()
    assert not job.notes
    names = [each for each in outputs(theirs) if not each.startswith("wall")]
    assert [each for each in outputs(out) if each != ".lqcd-invert"] == names
    for each in names:
        (compare_tables if name == "offline" else compare_spinor_files)(out / each, theirs / each)


def compare_tables(ours, theirs):
    one, other = (re.sub(r"\d", "0", path.read_text().replace(" \n", "\n")) for path in (ours, theirs))
    assert one == other
    np.testing.assert_allclose(*(np.loadtxt(path, comments="traj") for path in (ours, theirs)), atol=3e-12)


def compare_spinor_files(ours, theirs):
    for (*header, content), (*their_header, wanted) in zip(records(ours), records(theirs), strict=True):
        assert header == their_header
        if header[0] == "inverter-info":
            assert re.search(rb"kappa = .*", wanted)[0] in content
            assert content.partition(b"epssq")[0] == wanted.partition(b"epssq")[0]
        elif not header[0].startswith("scidac"):
            assert content == wanted
    lattice = (8, 4, 4, 4, 4, 3)
    is_single = b"<precision>32" in theirs.read_bytes()
    for one, other in zip(spinors(ours, lattice), spinors(theirs, lattice), strict=True):
        assert tmlqcd.distance(one, other) < (1e-6 if is_single else 1e-8)
    assert len(support.read_propagator(ours)) == len(spinors(theirs, lattice))  # this verifies the checksums
