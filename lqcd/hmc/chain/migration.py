"""Rewrites an input in memory so that it says today what it meant when a stored chain began."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lqcd.geometry.world import ALONE, World
from lqcd.hmc.chain.folder import Folder
from lqcd.hmc.input.monomial_keys import monomial_names
from lqcd.tmlqcd.solver_keys import CG_NAMES
from lqcd.tmlqcd.syntax import Block, Entry, InputFile, parse_value


def migrate_input(file: InputFile, folder: Path, world: World = ALONE) -> tuple[InputFile, list[str]]:
    """The input for the chain in this folder, and a warning for each key that was changed. Collective."""
    checkpoint = Folder(folder, world).read_checkpoint()
    if checkpoint is None or checkpoint.is_empty:
        return file, []
    names, blocks, warnings = monomial_names(file), [], []
    for block in file.blocks:
        entries = dict(block.entries)
        changes = _changes_for_format_1(block) if checkpoint.format == 1 and block.line in names else {}
        if block.type == "GAUGE" and "c1" in entries:
            entries["rectanglecoefficient"] = entries.pop("c1")
        if block.line in names and "cmax" not in entries:
            changes |= _stored_last_factor(names[block.line].lower(), checkpoint.physics)
        for key, value in changes.items():
            typed = entries.pop(key.lower(), None)
            if value is not None:
                entries[key.lower()] = Entry(key, value, parse_value(key, value), block.line)
            if value != (typed and typed.text):
                how = f"without {key}" if value is None else f"with {key} = {value}"
                warnings.append(f"the chain keeps the monomial {names[block.line]} as it began, {how}")
        blocks.append(replace(block, entries=entries))
    return replace(file, blocks=blocks), warnings


def _stored_last_factor(name: str, physics: Mapping[str, Any]) -> dict[str, str]:
    """A chain that left Cmax out may have begun with fewer factors than its degree."""
    last = physics.get(f"{name}.cmax")
    return {} if last is None or last + 1 == physics.get(f"{name}.degreeofrational") else {"Cmax": str(last)}


def _changes_for_format_1(monomial: Block) -> dict[str, str | None]:
    """The keys to set, or with None to remove. docs/hmc-reference.md lists what they meant in format 1."""
    typed, kind = {key: entry.text for key, entry in monomial.entries.items()}, monomial.type or ""
    changes: dict[str, str | None] = {}
    if kind == "GAUGE":
        changes["Timescale"] = typed.get("timescale", "0")
        if typed.get("type", "user").lower() != "user":
            changes["UseRectangleStaples"] = None
    elif "DET" in kind:
        changes["CSGHistory"] = None
        for key in ("Solver", "HB_Solver"):
            if typed.get(key.lower(), "cg").lower() not in CG_NAMES:
                changes[key] = typed[key.lower()] = "cg"
        if "RATIO" in kind and typed.keys() & {
            "hb_solver",
            "hb_maxsolveriterations",
            "hb_usesloppyprecision",
        }:
            typed.setdefault("solver", "cg")
            for key in ("Solver", "MaxSolverIterations", "UseSloppyPrecision"):
                changes[f"HB_{key}"] = typed.get(f"hb_{key.lower()}", typed.get(key.lower()))
    elif "refinementprecision" not in typed:
        changes["RefinementPrecision"] = typed.get("usesloppyprecision")
        changes["HB_RefinementPrecision"] = typed.get(
            "hb_refinementprecision", typed.get("hb_usesloppyprecision")
        )
    return changes
