"""Whatever is done to a valid file, its parser soon gives a result or an InputError, in little memory."""

import re
import resource
import struct
import time

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, lime_records

from lqcd.errors import InputError
from lqcd.geometry.lattice import Lattice, parse_extents
from lqcd.io import load_gauge
from lqcd.io.spinors import read_spinors
from lqcd.tmlqcd.syntax import read_input

from . import foreign

pytestmark = pytest.mark.filterwarnings("error")

DIMS = (2, 4, 2, 2)
LINKS = foreign.random_links(DIMS)
SPINOR = LINKS[..., 0]
SPARE_BYTES = 2**28
LONG = 200_000
# Parsing takes milliseconds. Work that is quadratic in the length of a LONG line takes minutes.
CPU_SECONDS = 5

NUMBERS = [b"0", b"-1", b"4096", b"99999999999", b"9" * 5000, b"1e999", b"1e-999", b"nan", b"", b"0x", b"."]
WORDS = [
    b"\n",
    b"\r",
    b"\0",
    b"=",
    b"<",
    b"#",
    b",",
    b"\xff",
    b"END_HEADER\n",
    b"Begin",
    b"End",
    "٣".encode(),
]
INTEGERS = [
    struct.pack(order + code, value)
    for order in "<>"
    for code, values in {
        "i": (0, -1, 3, 4096, 2**31 - 1),
        "Q": (2**33, 2**64 - 1),
        "d": (np.nan, 1e308),
    }.items()
    for value in values
]


@st.composite
def mutated(draw, content):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, min(len(content), 400)) | st.integers(0, len(content)))
        end, new = start, b""
        match draw(st.sampled_from(["byte", "integer", "number", "word", "long", "cut", "repeat"])):
            case "byte":
                end, new = start + 1, draw(st.binary(min_size=1, max_size=1))
            case "integer":
                new = draw(st.sampled_from(INTEGERS))
                start = draw(st.integers(0, 24)) * 4
                end = start + len(new)
            case "number":
                if number := re.compile(rb"[0-9.]+").search(content, start):
                    (start, end), new = number.span(), draw(st.sampled_from(NUMBERS))
            case "word":
                new = draw(st.sampled_from(WORDS))
            case "long":
                new = draw(st.sampled_from([b" ", b"0", b"a", b"\n", b"1,"])) * LONG
                new += draw(st.sampled_from([b"", *WORDS]))
            case "cut":
                end = start + draw(st.integers(1, 50) | st.just(len(content)))
            case "repeat":
                new = content[start : start + draw(st.integers(1, 400))]
        content = content[:start] + new + content[end:]
    return content


@st.composite
def mutated_lime(draw, records):
    """The container itself, or the content of a record in a sound container."""
    name = draw(st.sampled_from([None, *records]))
    if name is None:
        return draw(mutated(foreign.lime(records)))
    changed = records | {name: draw(mutated(records[name]))}
    return foreign.lime(
        {key: changed[key] for key in draw(st.just(records) | st.permutations(list(records)))}
    )


def records_of(content):
    return {name: data for name, _, data in lime_records(content)}


def gauge_file(path, **options):
    links = load_gauge(path, **options).links
    assert np.isfinite(links).all()
    assert links.nbytes <= 3 * path.stat().st_size


def spinor_file(path):
    spinors = read_spinors(path, Lattice.split(DIMS), kappa=0.1)
    assert spinors.shape[1:] == SPINOR.shape
    assert np.isfinite(spinors).all()


def input_file(path):
    parsed = read_input(path)
    assert parsed.globals or parsed.blocks


STACK = {"lqcd-stack": b"<version>1</version><shape>1 1</shape>"}
PARSERS = {
    "ILDG": (mutated_lime(foreign.ildg_records(LINKS)), gauge_file),
    "SciDAC": (mutated_lime(records_of(foreign.scidac(LINKS))), gauge_file),
    "lone record": (
        mutated_lime(records_of(foreign.lone_record(LINKS))),
        lambda path: gauge_file(path, lattice=DIMS),
    ),
    "LIME spinor": (mutated_lime(STACK | foreign.spinor_records(SPINOR, "propagator")), spinor_file),
    "NERSC": (mutated(foreign.nersc(LINKS, 32, 2, FLOATING_POINT="IEEE32")), gauge_file),
    "MILC": (mutated(foreign.milc(LINKS)), gauge_file),
    "old MILC": (mutated(foreign.old_milc(LINKS)), gauge_file),
    "openQCD": (mutated(foreign.openqcd(LINKS)), gauge_file),
    "DDalphaAMG": (mutated(foreign.ddalphaamg(LINKS)), gauge_file),
    "tmLQCD input": (mutated((ROOT / "runs/hmc/doublet.input").read_bytes()), input_file),
}


def outcome(parse, argument):
    """The message, or None for a result. Past the cap, the MemoryError fails the test."""
    limits, start = resource.getrlimit(resource.RLIMIT_AS), time.thread_time()
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + SPARE_BYTES, limits[1]))
    try:
        parse(argument)
    except InputError as error:
        return str(error)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)
        assert time.thread_time() - start < CPU_SECONDS
    return None


@pytest.mark.parametrize("name", PARSERS)
@settings(max_examples=120)
@given(data=st.data())
def test_a_mutated_file_gives_a_result_or_one_short_message(name, data, tmp_path_factory):
    contents, parse = PARSERS[name]
    (path := tmp_path_factory.getbasetemp() / "mutated").write_bytes(data.draw(contents))
    if (message := outcome(parse, path)) is not None:
        assert str(path) in message
        assert "\n" not in message
        assert len(message) < 1500


def test_the_cap_on_memory_holds():
    with pytest.raises(MemoryError):
        outcome(np.empty, SPARE_BYTES)


@pytest.mark.parametrize(
    ("content", "parse", "cause"),
    [
        (b"L =" + b" " * LONG + b"4 = 4", input_file, "expected one"),
        (b"k" * LONG + b" =", input_file, "has no value"),
        (foreign.nersc(LINKS, PLAQUETTE="1" * LONG + "x"), gauge_file, "not a number"),
        (
            b"4" + b" " * LONG + b"4",
            lambda path: parse_extents(path.read_text(), "--lattice"),
            "four integers",
        ),
    ],
    ids=["spaces after =", "a key", "digits", "extents"],
)
def test_a_long_line_stalls_no_regular_expression(content, parse, cause, tmp_path):
    (tmp_path / "file").write_bytes(content)
    assert cause in outcome(parse, tmp_path / "file")
