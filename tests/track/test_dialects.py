import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import ROOT
from track.dialect_samples import SAMPLES

from lqcd.errors import InputError
from lqcd.track import compare
from lqcd.track.present import text

OWN = r"(?P<name>\w+) took (?P<iterations>\d+) steps to (?P<residual>\S+) of (?P<target>\S+)"
VALID = [log for log, _ in SAMPLES.values()]
VALID += [path.read_text() for path in sorted(ROOT.glob("tests/fixtures/logs/*/new.log"))]
SPLINTERS = [
    "",
    "\n",
    "\0",
    "-",
    "nan",
    "-inf",
    "1e999",
    "9" * 30,
    "0",
    " " * 5000,
    "/",
    ":",
    "\x1b[",
    "\u0663",
]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("prefix", ["", " 0: ", "[1,0]<stdout>:"], ids=["plain", "srun", "mpirun"])
def test_each_dialect_is_read(parsed, name, prefix):
    log, solves = SAMPLES[name]
    assert parsed("".join(f"{prefix}{line}\r\n" for line in log.splitlines())) == solves


def test_grids_commit_counts_as_code(write):
    log = SAMPLES["grid"][0]
    new = log.replace("f617468e", "0123abcd").replace("iteration 120", "iteration 150")
    result = compare(write("old.log", log), write("new.log", new)).summary()
    assert (result["regressed"], result["changed_code"]) == (True, {"grid_commit": ["f617468e", "0123abcd"]})


def test_a_pattern_describes_another_program(parsed):
    log = "up took 40 steps to 1.0D-11 of 1e-10\ndown took 90 steps to 1e-3 of 1e-10\n"
    log += "test took 1 steps to 0 of 1"
    assert parsed(log, patterns=[OWN], ignore=["^test"]) == [("up", 40, True), ("down", 90, False)]


def test_a_pattern_can_name_an_error(track, write):
    old, new = write("old.log", "n=5\n"), write("new.log", "n=5\nno luck\n")
    arguments = ["compare", old, new, "--pattern", r"n=(?P<iterations>\d+)"]
    assert (track(*arguments)[0], track(*arguments, "--pattern", "(?P<error>no luck)")[0]) == (0, 1)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("(", "not a regular expression"),
        (r"took (\d+)", "needs a group"),
        (r"took (?P<iters>\d+)", "has a group iters"),
        (r"(?P<iterations>\w+) took", "'up' is not a count"),
    ],
)
def test_a_faulty_pattern_is_refused(parsed, pattern, message):
    with pytest.raises(InputError, match=message):
        parsed("up took 40 steps", patterns=[pattern])


@st.composite
def mutations(draw):
    """A valid log, and that log with pieces cut, moved, repeated or replaced."""
    rng = draw(st.randoms(use_true_random=True))
    valid = log = rng.choice(VALID)
    for _ in range(rng.randint(1, 8)):
        if rng.random() < 0.5:
            start = rng.randint(0, len(log))
            log = log[:start] + rng.choice(SPLINTERS) + log[start + rng.choice([0, 1, 3, 200]) :]
        else:
            lines, line = log.split("\n"), rng.choice(rng.choice([valid, *VALID]).split("\n"))
            start = rng.randrange(len(lines))
            lines[start : start + rng.randint(0, 2)] = [line] * rng.choice([0, 1, 1, 200])
            log = "\n".join(lines)
    return rng.sample([valid, log], 2)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(logs=mutations(), pairing=st.sampled_from(["auto", "distributions"]))
@pytest.mark.filterwarnings("error")
def test_a_mutated_log_ends_in_a_result_or_a_message(write, logs, pairing):
    old, new = write("old.log", logs[0]), write("new.log", logs[1])
    try:
        result = compare(old, new, pairing=pairing, time_threshold=1.2)
    except InputError as error:
        assert ".log" in str(error)
    else:
        assert json.loads("".join(result.json_pieces()))["regressed"] == result.regressed
        assert not (result.regressed and "No iteration regression" in text.describe_comparison(result))
