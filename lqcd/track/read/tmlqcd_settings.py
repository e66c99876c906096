"""A tmLQCD input file as a flat table of settings, in which spelling and order leave no trace."""

from collections import defaultdict
from typing import Any

from lqcd.tmlqcd.syntax import Block, InputFile

_Settings = dict[str, Any]
BlockName = tuple[str, int]
"""A block's name, and its number among the blocks that have that name."""

TYPED_KINDS = ("monomial", "operator", "measurement")
"""The type of such a block counts as a setting, as in `light.monomial = cloverdet`."""

_MOST_PAIRS = 10_000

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
    """Global keys and those of the QUDA block keep their names. The others are named `block.key`."""
    settings: _Settings = _GLOBAL_DEFAULTS | {key: entry.value for key, entry in file.globals.items()}
    for name, block in named_blocks(file, like).items():
        settings |= {prefix(name) + key: value for key, value in _block_settings(block).items()}
    return settings


def named_blocks(file: InputFile, like: InputFile | None = None) -> dict[BlockName, Block]:
    """The blocks in order. Among blocks of one name, each takes the number of the most similar in `like`."""
    models = _by_name(like) if like else {}
    named = [
        ((name, number), block)
        for name, blocks in _by_name(file).items()
        for number, block in zip(_numbers(blocks, models.get(name, [])), blocks, strict=True)
    ]
    return dict(sorted(named, key=lambda each: each[1].line))


def prefix(block: BlockName) -> str:
    name, number = block
    return "" if name == "quda" else f"{name}#{number + 1}." if number else f"{name}."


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


def _by_name(file: InputFile) -> dict[str, list[Block]]:
    blocks = defaultdict(list)
    for block in file.blocks:
        qualified = block.type and block.kind not in ("monomial", "externalinverter")
        name = f"{block.kind}.{block.name}" if qualified else block.name
        blocks[name.lower()].append(block)
    return blocks


def _block_settings(block: Block) -> _Settings:
    settings: _Settings = {}
    if block.kind in TYPED_KINDS:
        settings[block.kind] = (block.type or "").lower()
    if block.kind == "monomial" and block.type != "GAUGE":
        settings |= _FERMION_DEFAULTS
    for key, entry in block.entries.items():
        if key.endswith("usesloppyprecision"):
            settings[key] = _PRECISION_SYNONYMS.get(entry.value, entry.value)
        elif key != "name":
            settings[key] = entry.value
    return settings


def _numbers(blocks: list[Block], models: list[Block]) -> list[int]:
    if len(blocks) * len(models) > _MOST_PAIRS:
        return list(range(len(blocks)))
    ours, theirs = ([_block_settings(block).items() for block in each] for each in (blocks, models))
    distances = sorted(
        (len(block ^ model), index, number)
        for index, block in enumerate(ours)
        for number, model in enumerate(theirs)
    )
    numbers: dict[int, int] = {}
    for _, index, number in distances:
        if index not in numbers and number not in numbers.values():
            numbers[index] = number
    spare = iter(range(len(models), len(models) + len(blocks)))
    return [numbers[index] if index in numbers else next(spare) for index in range(len(blocks))]
