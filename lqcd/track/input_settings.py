"""A tmLQCD input file as a flat table of settings, in which spelling and order leave no trace."""

from collections import defaultdict
from typing import Any

from lqcd.io.tmlqcd_input import Block, InputFile

_Settings = dict[str, Any]

# Writing a default out is not a change.
_GLOBAL_DEFAULTS = {"pipeline": 0, "thetat": 0, "userelativeprecision": False, "measurements": 1}
_FERMION_DEFAULTS = {
    "rho": 0,
    "rho2": 0,
    "2kappamu": 0,
    "forceprecision": 1e-7,
    "acceptanceprecision": 1e-16,
    "maxsolveriterations": 5000,
    "usesloppyprecision": "double",
}
_PRECISION_SYNONYMS = {"float": "single", True: "single", False: "double"}


def flatten(file: InputFile, like: InputFile | None = None) -> _Settings:
    """Globals and QUDA's keys go by their own names, and the rest as `block.key`.

    Blocks that share a name are numbered after the ones in `like` that they resemble most.
    """
    settings: _Settings = _GLOBAL_DEFAULTS | {key: entry.value for key, entry in file.globals.items()}
    models = _by_name(like) if like else {}
    for name, blocks in _by_name(file).items():
        for number, block in _numbered(blocks, models.get(name, [])):
            prefix = "" if name == "quda" else f"{name}#{number + 1}." if number else f"{name}."
            settings |= {prefix + key: value for key, value in block.items()}
    return settings


def iteration_limits(file: InputFile) -> dict[tuple[str, str], int]:
    """MaxSolverIterations by monomial and phase. Monomials that share a name get the largest."""
    limits: dict[tuple[str, str], int] = {}
    for block in file.blocks:
        settings = _block_settings(block)
        usual = settings.get("maxsolveriterations")
        heatbath = settings.get("hb_maxsolveriterations", usual)
        for phase, limit in (("heatbath", heatbath), ("derivative", usual), ("acc", usual)):
            if isinstance(limit, int):
                limits[block.name, phase] = max(limit, limits.get((block.name, phase), 0))
    return limits


def _by_name(file: InputFile) -> dict[str, list[_Settings]]:
    blocks = defaultdict(list)
    for block in file.blocks:
        qualified = block.type and block.kind not in ("monomial", "externalinverter")
        name = f"{block.kind}.{block.name}" if qualified else block.name
        blocks[name.lower()].append(_block_settings(block))
    return blocks


def _block_settings(block: Block) -> _Settings:
    settings: _Settings = {}
    if block.kind in ("monomial", "operator", "measurement"):
        settings[block.kind] = (block.type or "").lower()
    if block.kind == "monomial" and block.type != "GAUGE":
        settings |= _FERMION_DEFAULTS
    for key, entry in block.entries.items():
        if key.endswith("usesloppyprecision"):
            settings[key] = _PRECISION_SYNONYMS.get(entry.value, entry.value)
        elif key != "name":
            settings[key] = entry.value
    return settings


def _numbered(blocks: list[_Settings], models: list[_Settings]) -> list[tuple[int, _Settings]]:
    distances = sorted(
        (len(block.items() ^ model.items()), index, number)
        for index, block in enumerate(blocks)
        for number, model in enumerate(models)
    )
    numbers: dict[int, int] = {}
    for _, index, number in distances:
        if index not in numbers and number not in numbers.values():
            numbers[index] = number
    spare = iter(range(len(models), len(models) + len(blocks)))
    return [
        (numbers[index] if index in numbers else next(spare), block) for index, block in enumerate(blocks)
    ]
