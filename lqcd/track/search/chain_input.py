"""An input file of lqcd-hmc, written again from the settings that a chain's folder records."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.geometry.world import ALONE
from lqcd.hmc.chain.checkpoint import Checkpoint
from lqcd.hmc.chain.folder import Folder
from lqcd.hmc.settings import START_KEYS
from lqcd.track.read.record_inputs import trusted_plugin

_SLOPPY = {"double": "double", "double-single": "single", "double-half": "half"}
_KEYS_OF_ANY_SOLVER = ("maxsolveriterations", "acceptanceprecision")
_KEYS_OF_CG = ("pipeline", "recurrence", "reliableupdates", "reliabledelta")
_HEATBATH_KEYS_THAT_GO_TOGETHER = ("solver", "maxsolveriterations", "usesloppyprecision")
# Both chains are run from one field with the same noise, so these settings play no part.
_OF_THE_START = (*START_KEYS, "seed", "thermalisationsweeps", "monomials")
_ONE_SETTING = re.compile(r"\w+ = [^=#\n\r]+")

_Settings = dict[str, Any]


@dataclass(frozen=True)
class StoredChain:
    """Where a chain stands. That of a try-K folder is the chain from which the experiment started."""

    field: Path
    checkpoint: Checkpoint

    @classmethod
    def of(cls, folder: Path) -> "StoredChain":
        is_experiment = folder.resolve().name.startswith("try-")
        for path in [folder, folder.resolve().parent] if is_experiment else [folder]:
            home = Folder(path, ALONE)
            if checkpoint := home.read_checkpoint():
                return cls(home.checkpoint_path, checkpoint)
        raise InputError(f"{folder} has no checkpoint.lime, so its chain cannot be run again")


def input_text(
    recorded: Mapping[str, Any], chain: StoredChain, seed: int, folder: Path, plugins: Collection[Path]
) -> str:
    """The input for the settings in `recorded`, which starts from the field that a counter file names."""
    physics = {key: recorded.get(key) for key in chain.checkpoint.physics if key not in _OF_THE_START}
    top = {key: value for key, value in physics.items() if "." not in key}
    top |= {"seed": seed, "userelativeprecision": recorded.get("userelativeprecision"), "nsave": 0}
    top |= {"startcondition": "continue", "initialstorecounter": "readin", "writecheckpoints": False}
    blocks: list[tuple[str, str, _Settings]] = [("Integrator", "", _within("integrator", recorded))]
    quda: _Settings = {}
    for name in [key.removesuffix(".monomial") for key in physics if key.endswith(".monomial")]:
        action, settings = _within(name, physics), _within(name, recorded)
        kind = str(action.pop("monomial")).upper()
        if (c1 := action.pop("c1", None)) is not None:
            action |= {"userectanglestaples": c1 != 0, "rectanglecoefficient": c1}
        solvers = _solver_keys(settings, is_shifted="degreeofrational" in action) if kind != "GAUGE" else {}
        for key in solvers.keys() & {"solver", "hb_solver"}:
            solvers[key] = trusted_plugin("solver", solvers[key], folder, plugins)
        # A repeated name is recorded as name#2, and gets that number again when it is read.
        blocks.append(("Monomial", kind, {"name": name.partition("#")[0]} | action | solvers))
        for prefix in ("", "hb_"):
            if settings.get(f"{prefix}solver") == "mg":
                quda |= _multigrid_keys(settings, prefix)
    lines = _lines(top, folder)
    for kind, subtype, keys in [*blocks, *([("ExternalInverter", "QUDA", quda)] if quda else [])]:
        if not re.fullmatch(r"\w*", subtype):
            raise InputError(f"{folder} is damaged: {subtype[:60]!r} is not the type of a monomial")
        lines += [f"Begin{kind} {subtype}", *_lines(keys, folder), f"End{kind}"]
    return "\n".join(lines) + "\n"


def _within(block: str, settings: Mapping[str, Any]) -> _Settings:
    start = f"{block}."
    return {key.removeprefix(start): value for key, value in settings.items() if key.startswith(start)}


def _solver_keys(settings: _Settings, is_shifted: bool) -> _Settings:
    """The heatbath's settings are recorded, and written, only where they differ from the others."""

    def keys_of(phase: _Settings) -> _Settings:
        solver, sloppy = phase.get("solver", "cg"), _SLOPPY.get(str(phase.get("precision")))
        keys = {key: phase.get(key) for key in _KEYS_OF_ANY_SOLVER + _KEYS_OF_CG * (solver == "cg")}
        return keys | {
            "solver": solver,
            "usesloppyprecision": None if solver == "mg" else sloppy,
            "refinementprecision": sloppy if is_shifted else None,
        }

    usual = keys_of(settings)
    heatbath = keys_of(settings | {key[3:]: x for key, x in settings.items() if key.startswith("hb_")})
    differing = [key for key in heatbath if heatbath[key] != usual.get(key)]
    if set(differing) & set(_HEATBATH_KEYS_THAT_GO_TOGETHER):
        differing += _HEATBATH_KEYS_THAT_GO_TOGETHER
    usual |= {key: settings.get(key) for key in ("forceprecision", "csghistory")}
    return usual | {f"hb_{key}": heatbath[key] for key in differing}


def _multigrid_keys(settings: _Settings, prefix: str) -> _Settings:
    restart, blocks, vectors = (settings.get(prefix + key) for key in ("restart", "blocks", "vectors"))
    keys = {"gcrnkrylov": restart}
    if blocks:
        levels = [level.split("x") for level in str(blocks).split(",")]
        keys |= {"mgnumberoflevels": len(levels) + 1, "mgnumberofvectors": vectors}
        for axis, sizes in zip("xyzt", zip(*levels, strict=False), strict=False):
            keys[f"mgblocksizes{axis}"] = ",".join(sizes)
    return keys


def _lines(settings: _Settings, folder: Path) -> list[str]:
    lines = [
        f"{key} = {('yes' if value else 'no') if isinstance(value, bool) else value}"
        for key, value in settings.items()
        if value is not None
    ]
    for line in lines:
        if not _ONE_SETTING.fullmatch(line):
            raise InputError(f"{folder} is damaged: {line[:60]!r} cannot stand in an input file")
    return lines
