"""Stamps the commit into wheels and source archives, so that records name it wherever lqcd is installed."""

import json
import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

STAMP = "lqcd/_commit.json"


class CommitStamp(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        self._folder = tempfile.TemporaryDirectory()
        if version == "editable" or (root / STAMP).exists():  # the latter in an unpacked source archive
            return
        stamp = Path(self._folder.name, "commit.json")
        stamp.write_text(
            json.dumps(runpy.run_path(str(root / "lqcd/problems/checkout.py"))["checkout_state"](root))
        )
        build_data["force_include"][str(stamp)] = STAMP

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
