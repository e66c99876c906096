"""The `sh` and `python` blocks of each page, run in order in a scratch copy of the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RELEASED = ROOT / "tests/fixtures/release-1/manual.md"
COMMANDS = ("solve", "analyse", "spectrum", "track", "gauge", "hmc", "invert", "bench", "cluster", "info")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, kind, id=f"{page.stem}-{kind}")
        for page in (*PAGES, RELEASED)
        for kind in ("sh", "python")
        if blocks(page, kind) and page.name != "tutorial.md"  # scripts/run-tutorial runs that one
    ],
)
def test_the_examples_run(page, language, tmp_path):
    for folder in ("solvers", "runs", "tests/fixtures"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    script = "\n".join(blocks(page, language))
    functions = "".join(f'lqcd-{name}() {{ "$PYTHON" -m lqcd.cli.{name} "$@"; }}\n' for name in COMMANDS)
    # An example that shows a regression says so in a comment, and must then exit with 1.
    shell = functions + re.sub(
        r"^(.*?) +# exits with 1.*$", r"code=0; \1 || code=$?; [ $code = 1 ]", script, flags=re.MULTILINE
    )
    result = subprocess.run(
        ["bash", "-ec", shell] if language == "sh" else [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHON": sys.executable, "PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
