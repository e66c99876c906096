"""lqcd-info"""

from typing import Any

import click

from lqcd.cli.common import SETTINGS, emit, json_option, printable, run_command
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
    def text(value: Any) -> str:
        return (
            ", ".join(f"{key} {item}" for key, item in value.items()) or "none"
            if isinstance(value, dict)
            else str(value)
        )

    return printable("\n".join(f"{name:<13}{text(value)}" for name, value in facts.items()))


def main() -> None:
    run_command(cli)


if __name__ == "__main__":
    main()
