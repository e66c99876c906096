import importlib
import signal
import sys
from subprocess import CompletedProcess

import pytest
from support import SMALL, flags
from tmlqcd import LIGHT


@pytest.fixture
def here(tmp_path, monkeypatch, capsys):
    """Runs lqcd-NAME in a scratch folder and in this process, which is quicker than starting another."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            importlib.import_module(f"lqcd.cli.{name}").main()
        return CompletedProcess(arguments, end.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def solve_small(here):
    """lqcd-solve --json on the small field."""

    def run(*arguments, couplings=LIGHT):
        return here("solve", "--gauge", SMALL, *flags(couplings), "--json", *arguments)

    return run
