"""lqcd-info"""

from typing import Any

import click

from lqcd.cli.common import SETTINGS, emit, json_option, labelled, run_command
from lqcd.geometry.world import World
from lqcd.problems.diagnostics import diagnose


@click.command(
    "lqcd-info", context_settings=SETTINGS, epilog="\b\nExamples:\n  lqcd-info\n  lqcd-info --json"
)
@json_option
@click.pass_obj
def cli(world: World, as_json: bool) -> None:
    """Print what a bug report needs: versions, compiler, GPU, MPI and the cache folder."""
    emit(diagnose(world), as_json, _describe, world)


def _describe(facts: dict[str, Any]) -> str:
    def listed(entries: dict[str, Any]) -> str:
        return ", ".join(f"{key} {value}" for key, value in entries.items()) or "none"

    return labelled((name, listed(fact) if isinstance(fact, dict) else fact) for name, fact in facts.items())


def main() -> None:
    run_command(cli)


if __name__ == "__main__":
    main()
