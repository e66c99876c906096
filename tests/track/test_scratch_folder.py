"""A command finds the user's files, and cannot change them."""

import os
from pathlib import Path

import pytest

from lqcd.errors import InputError
from lqcd.track.search import scratch_folder

VANDAL = """set -e; N=0007
for file in conf.save run/output.data linked.data elsewhere/deep.data ../confs/conf.0100 ../start.$N; do
    test "$(head -c 4 $file)" = mine
    echo spoilt > $file
done
test ! -e made && test ! -e ../unnamed && test -f run/self/run/gone
mkdir made; rm run/gone
echo Done: 100 iter
"""


@pytest.fixture
def users_files(tmp_path, write, monkeypatch):
    names = ["here/conf.save", "here/run/output.data", "here/run/gone", "confs/conf.0100", "start.0007"]
    paths = [write(name, "mine") for name in (*names, "unnamed", "far/linked.data", "far/folder/deep.data")]
    os.truncate(paths[0], 17 * 2**20)
    monkeypatch.chdir(here := tmp_path / "here")
    monkeypatch.setenv("LQCD_CACHE", str(here / "cache"))
    for name, target in {
        "linked.data": paths[-2],
        "elsewhere": paths[-1].parent,
        "run/self": here,
        "up": "..",
    }.items():
        Path(name).symlink_to(target)
    write("here/job.sh", VANDAL)
    write("here/old.input", "Seed = 1")
    write("here/new.input", "Seed = 2")
    write("here/suite.toml", "format = 1\n[common]\nrun = 'sh job.sh'\n[problems.a]\n[problems.b]")
    return {path: path.read_bytes() for path in paths}


EXPLAIN = ["explain", "--old-input", "old.input", "--new-input", "new.input", "--run", "sh job.sh {input}"]


@pytest.mark.parametrize(
    "arguments", [EXPLAIN, ["check", "suite.toml", "--update"]], ids=lambda each: each[0]
)
def test_each_run_finds_the_files_as_they_were_and_the_originals_stay(track, users_files, arguments):
    code, result = track(*arguments, "--json")
    assert (code, result.get("notes", [])) == (0, [])
    assert {path: path.read_bytes() for path in users_files} == users_files
    assert not list(Path("cache").glob("runs/*/scratch"))


def test_too_much_to_copy_is_refused_before_any_run_unless_it_is_read_only(track, users_files, monkeypatch):
    monkeypatch.setattr(scratch_folder, "_MOST_BYTES", 2**20)
    Path("job.sh").write_text("test -L conf.save && echo Done: 100 iter")
    with pytest.raises(InputError, match=r"with .*conf.save that exceeds .* make them read-only"):
        track(*EXPLAIN)
    assert not list(Path("cache").glob("runs/*/*.log"))
    access = os.access  # the superuser may write to any file
    monkeypatch.setattr(
        os, "access", lambda p, mode: access(p, mode) and (Path(p).name, mode) != ("conf.save", os.W_OK)
    )
    assert track(*EXPLAIN)[0] == 0
