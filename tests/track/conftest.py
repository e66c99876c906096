import json

import pytest
from support import ROOT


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
