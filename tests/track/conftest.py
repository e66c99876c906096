import json

import pytest
from support import ROOT

from lqcd.cli.track import cli
from lqcd.track import compare


@pytest.fixture
def write(tmp_path):
    """Save text, or anything else as JSON, under a relative name."""

    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    return save


@pytest.fixture
def record():
    """The stored record with another count, and with some of its inputs, code or environment replaced."""

    def build(iterations=100, code=None, environment=None, converged=True, **inputs):
        result = json.loads((ROOT / "tests/fixtures/record-format-1.json").read_text())
        result |= {"iterations": iterations, "converged": converged}
        result["code"] |= {"commit": "a" * 40, "dirty": False} | (code or {})
        result["environment"] |= environment or {}
        result["inputs"] |= inputs
        return result

    return build


@pytest.fixture
def parsed(write):
    """The name, count and convergence of each solve in a log."""

    def parse(text, **options):
        path = write("a.log", text)
        return [(s["name"], s["new"], s["converged"][1]) for s in compare(path, path, **options).solves()]

    return parse


@pytest.fixture
def track(capsys):
    """The exit code and the output of lqcd-track, run in this process. Bad input raises."""

    def run(*arguments):
        code = cli.main(list(map(str, arguments)), standalone_mode=False)
        output = capsys.readouterr().out
        return code, json.loads(output) if "--json" in arguments else output

    return run
