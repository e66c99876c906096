"""Each type of source, judged by applying the NumPy operator to the files."""

from pathlib import Path

import numpy as np
import pytest
import tmlqcd
from hmc.inputs import block
from invert.jobs import SHAPE, doublet, light, outputs, records, run, sources_of, spinors

import lqcd
from lqcd import InputError
from lqcd.reference import GAMMA_5

V = np.array([[1, 1], [1, -1]]) / np.sqrt(2)


def point(index, t=0, z=0, y=0, x=0):
    b = np.zeros(SHAPE)
    b[t, z, y, x].flat[index] = 1
    return b


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-9)


def doublet_sources(path):
    operator = tmlqcd.reference(tmlqcd.DOUBLET, tmlqcd.tiny_gauge())
    pairs = spinors(path).reshape(-1, 2, *SHAPE)
    return np.array([np.tensordot(V, operator.M(np.tensordot(V, S, 1)), 1) / 0.268 for S in pairs])


def test_z_runs_fastest_in_the_location_of_a_point(backend):
    run(
        light(AddDownPropagator="yes"),
        options={"backend": backend},
        SourceLocation=((2 * 4 + 3) * 2 + 0) * 2 + 1,
        Indices="7 - 8",
    )
    assert outputs() == ["source.0000.00.07.inverted", "source.0000.00.08.inverted"]
    down = tmlqcd.LIGHT | {"two_kappa_mu": -0.008}
    assert_close(sources_of("source.0000.00.08.inverted")[0], point(8, t=2, x=3, z=1))
    assert_close(sources_of("source.0000.00.07.inverted", down)[1], point(7, t=2, x=3, z=1))


def test_volume_noise_is_gaussian_follows_the_seed_and_can_be_saved_and_read(backend):
    options = {"backend": backend}
    run(
        light(),
        doublet(),
        options=options,
        SourceType="Volume",
        NoSamples=2,
        ReadSource="nobutsave",
        SourceFilename="eta",
    )
    assert outputs() == [
        "eta.0000.00000",
        "eta.0000.00001",
        *(f"source.0000.0000{k}.{h}inverted" for k in "01" for h in ("h", "")),
    ]
    first, second = spinors("eta.0000.00000"), spinors("eta.0000.00001")
    assert first.view(float).var() == pytest.approx(1, abs=0.1)
    assert abs(np.mean(first * second.conj())) < 0.2
    assert abs(np.mean(first[0] * first[1].conj())) < 0.3
    assert_close(sources_of("source.0000.00001.inverted"), second[:1])
    assert_close(doublet_sources("source.0000.00001.hinverted"), [second])
    run(
        light(),
        options=options,
        SourceType="Volume",
        NoSamples=2,
        ReadSource="yes",
        SourceFilename="eta",
        PropagatorFilename="again",
    )
    assert_close(sources_of("again.0000.00001.inverted"), second[:1])
    run(light(), options=options, SourceType="Volume", NoSamples=2, Seed=7, PropagatorFilename="other")
    assert abs(np.mean(sources_of("other.0000.00000.inverted") * first[0].conj())) < 0.3


def test_a_doublet_solves_for_each_flavour_of_slice_noise(backend):
    run(doublet(), options={"backend": backend}, SourceType="PionTimeSlice", SourceTimeSlice=1)
    (upper, zero), (other_zero, lower) = doublet_sources("source.0000.00000.01.hinverted")
    assert_close([zero, other_zero, upper - lower], 0)
    assert_close(abs(upper).mean(axis=(1, 2, 3, 4, 5)), [0, 1, 0, 0])


@pytest.mark.parametrize("stem", ["source", "sequential"])
def test_the_generalised_pion_starts_from_the_pions_solution(backend, stem):
    top = {"options": {"backend": backend}, "SourceTimeSlice": "detect", "NoSamples": 2}
    run(light(), SourceType="PionTimeSlice", **top)
    name = outputs()[1]
    time, before, (S,) = int(name.split(".")[3]), Path(name).read_bytes(), spinors(name)
    (noise,) = sources_of(name)
    assert_close(abs(noise.view(float)), np.sqrt(0.5) * (np.indices((*SHAPE[:5], 6))[0] == time))
    for _ in range(2):  # a second run must not append again
        run(light(), SourceType="GenPionTimeSlice", PropagatorFilename=stem, **top)
    written = Path(name.replace("source", stem))
    found = sources_of(written)
    assert len(found) == (2 if stem == "source" else 1)
    assert_close(found[-1], GAMMA_5 @ S * (np.indices(SHAPE)[0] == (time + 2) % 4))
    assert Path(name).read_bytes().startswith(before)
    assert [name for name, *_ in records(written)].count("xlf-info") == 1


def test_a_source_file_is_detected_and_must_have_its_checksum():
    dirac, b = tmlqcd.operator(tmlqcd.LIGHT, field=tmlqcd.tiny_gauge()), tmlqcd.source(SHAPE)
    for name, factor in (("source.0000.02.40", 1e3), ("source.0000.02.41", 0), ("source.0000.03.40", 1)):
        lqcd.save_spinor("b.lime", factor * b, dirac)
        Path("b.lime").rename(name)
    top = {
        "ReadSource": "yes",
        "SourceTimeSlice": "detect",
        "Indices": "40-41",
        "UseRelativePrecision": "yes",
    }
    run(light(), **top)
    assert tmlqcd.distance(sources_of("source.0000.02.40.inverted")[0], 1e3 * b) < 1e-10
    assert not spinors("source.0000.02.41.inverted").any()
    damaged = bytearray(Path("source.0000.02.40").read_bytes())
    damaged[5000] ^= 1
    Path("source.0000.02.40").write_bytes(damaged)
    with pytest.raises(InputError, match=r"source\.0000\.02\.40: its checksum is wrong"):
        run(light(), PropagatorFilename="damaged", **top)
    with pytest.raises(InputError, match=r"no file source\.0000\.00\.42"):
        run(light(), **top | {"Indices": 42})


def test_extra_masses_come_from_a_file_and_unsplit_files_describe_only_their_first_index():
    Path("masses").write_bytes(b"\xef\xbb\xbf0.1\r\n3d-1  # heavy\r\n\r\n")
    masses = block(
        "Operator", "WILSON", kappa=0.12, Solver="CGMMS", ExtraMasses="masses", SolverPrecision=1e-20
    )
    run(masses, light(PropagatorPrecision=32, WritePropagator="no"), Indices="1-2", SplittedPropagator="no")
    assert outputs() == ["masses", *(f"source.00.0000.00.cgmms.0{k}.inverted" for k in range(3))]
    name, data = outputs()[-1], ["scidac-binary-data", "scidac-checksum"]
    assert [each for each, *_ in records(name)] == ["inverter-info", "etmc-propagator-format", *data, *data]
    assert b"<precision>32" in records(name)[1][2]
    up, down = (
        tmlqcd.reference({"kappa": 0.12, "two_kappa_mu": m}, tmlqcd.tiny_gauge()) for m in (0.3, -0.3)
    )
    np.testing.assert_allclose(up.M(GAMMA_5 @ down.M(spinors(name)[1])) / 0.24**2, point(2), atol=1e-6)
