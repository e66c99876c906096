"""From a tmLQCD input file to settings. Every key is used, listed as unused, or refused."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.geometry.lattice import Extents, Lattice
from lqcd.hmc.input.integrator_keys import read_integrator
from lqcd.hmc.input.monomial_keys import (
    REPLACEMENTS,
    TYPES,
    incomplete_rationals,
    read_action,
    read_timescale,
)
from lqcd.hmc.input.phase_keys import describe_solvers, read_solvers
from lqcd.hmc.settings import READ_IN, GaugeAction, Integrator, MonomialSettings, Settings
from lqcd.tmlqcd import unused_keys
from lqcd.tmlqcd.measurement_keys import read_measurements
from lqcd.tmlqcd.operator_keys import read_extents, read_thetas
from lqcd.tmlqcd.sections import Sections
from lqcd.tmlqcd.settings import Thetas
from lqcd.tmlqcd.solver_keys import Defaults, read_defaults
from lqcd.tmlqcd.syntax import Block, InputFile

MAX_MONOMIALS = 100


def read_settings(
    file: InputFile, seed: int | None = None, split: Callable[[Extents], Lattice] = Lattice.split
) -> Settings:
    """`seed` takes the place of the file's, and `split` shares the file's lattice among the ranks."""
    return _Reader(file).settings(seed, split)


def monomial_names(file: InputFile) -> dict[int, str]:
    """By the line of their blocks. A name that is taken gets #2, #3 and so on."""
    names: dict[int, str] = {}
    for block in (block for block in file.blocks if block.kind == "monomial"):
        if len(names) == MAX_MONOMIALS:
            raise file.error(block.line, f"there can be at most {MAX_MONOMIALS} monomials")
        taken = {name.lower() for name in names.values()}
        candidates = (block.name, *(f"{block.name}#{k}" for k in range(2, MAX_MONOMIALS + 1)))
        names[block.line] = next(name for name in candidates if name.lower() not in taken)
    return names


class _Reader:
    def __init__(self, file: InputFile) -> None:
        self._file, self._sections = file, Sections(file)
        self._top = self._sections.top
        blocks = [block for block in self._sections.blocks("externalinverter") if block.type == "QUDA"]
        self._quda = self._sections.take(blocks, "the QUDA block")
        self._physics: dict[str, Any] = {}
        self._tuning: dict[str, Any] = {}

    def settings(self, seed: int | None, split: Callable[[Extents], Lattice]) -> Settings:
        top, sections = self._top, self._sections
        unused_keys.require_known_blocks(sections)
        dims, thetas = self._lattice()
        lattice = split(dims)
        own_seed = top.integer("Seed", 123456, 0, 2**64 - 1)
        seed = own_seed if seed is None else seed
        unconditional = top.integer("ThermalisationSweeps", 0, 0)
        self._physics |= {"seed": seed, "thermalisationsweeps": unconditional}
        start, defaults, integrator = self._start(), self._defaults(lattice, thetas[3]), self._integrator()
        names = monomial_names(self._file)
        self._physics["monomials"] = ", ".join(names.values()).lower()  # their order picks their noise
        monomials = tuple(
            self._monomial(block, names[block.line], len(integrator.timescales), thetas, defaults)
            for block in sections.blocks("monomial")
        )
        if not monomials:
            raise InputError(f"{self._file.path} has no monomials: an HMC needs at least BeginMonomial GAUGE")
        store_counter, saves_every_field = self._store_counter()
        checks = top.integer("ReversibilityCheckIntervall", 100, 1) * top.flag("ReversibilityCheck", False)
        return Settings(
            input_path=self._file.path,
            lattice=lattice,
            seed=seed,
            start=start,
            store_counter=store_counter,
            saves_every_field=saves_every_field,
            trajectories=top.integer("Measurements", 1, 0),
            unconditional=unconditional,
            save_interval=top.integer("NSave", 9, 0),
            save_bits=top.choice("GaugeConfigWritePrecision", {"64": 64, "32": 32}, "64"),
            reversibility_interval=checks,
            monomials=monomials,
            integrator=integrator,
            measurements=read_measurements(sections, thetas, defaults, dims[3]),
            physics=self._physics,
            tuning=self._tuning,
            notes=tuple(self._finish()),
            objections=(
                *(text for section in sections.taken for text in section.objections),
                *(f"{self._file.path}: {text}" for text in incomplete_rationals(monomials)),
            ),
        )

    def _finish(self) -> list[str]:
        """Once every key has been asked for: refuse the others, and return the warnings."""
        self._top.leave_unused(*unused_keys.UNUSED_GLOBALS)
        self._top.leave_unused_from(*unused_keys.UNUSED_GLOBAL_PREFIXES)
        self._quda.leave_unused_from(*unused_keys.UNUSED_QUDA_PREFIXES)
        notes = list(unused_keys.unused_note(self._sections))
        for section in self._sections.taken:
            section.finish()
            notes += section.notes
        return notes

    def _lattice(self) -> tuple[tuple[int, ...], Thetas]:
        dims, thetas = read_extents(self._top), read_thetas(self._top)
        self._top.require("UseEvenOdd", True, "the monomials are always even-odd preconditioned")
        self._physics |= {f"theta{axis}": theta for axis, theta in zip("xyz", thetas, strict=False) if theta}
        self._physics |= dict(zip(("lx", "ly", "lz", "t"), dims, strict=True)) | {"thetat": thetas[3]}
        return dims, thetas

    def _start(self) -> str | Path:
        top = self._top
        condition = top.choice(
            "StartCondition", {word: word for word in ("cold", "hot", "restart", "continue")}, "cold"
        )
        self._physics["startcondition"] = condition
        if condition in ("cold", "hot"):
            top.leave_unused("GaugeConfigInputFile")
            if top.has("GaugeConfigInputFile") and not top.has("StartCondition"):
                top.object_to(
                    "GaugeConfigInputFile", "would not be read: add StartCondition = continue, or else cold"
                )
            return condition
        name = self._physics["gaugeconfiginputfile"] = top.text("GaugeConfigInputFile", "conf")
        beside_input = self._file.path.parent / name
        return beside_input if beside_input.exists() and not Path(name).exists() else Path(name)

    def _store_counter(self) -> tuple[int | str | None, bool]:
        top, key = self._top, "InitialStoreCounter"
        if not top.has(key):
            top.leave_unused(key, "WriteCheckpoints")
            return None, True
        counter = READ_IN if top.text(key, "").lower() == READ_IN else top.integer(key, None, 0)
        return counter, top.flag("WriteCheckpoints", True)

    def _defaults(self, lattice: Lattice, theta_t: float) -> Defaults:
        defaults = read_defaults(self._top, self._quda, lattice, theta_t)
        self._tuning |= {"pipeline": defaults.pipeline, "userelativeprecision": defaults.relative}
        return defaults

    def _integrator(self) -> Integrator:
        if not (blocks := self._sections.blocks("integrator")):
            raise InputError(f"{self._file.path} has no BeginIntegrator block")
        section = self._sections.take(blocks, "the integrator")
        integrator = read_integrator(section)
        self._physics |= {f"integrator.{key}": value for key, value in section.values.items()}
        return integrator

    def _monomial(
        self, block: Block, name: str, timescales: int, thetas: Thetas, defaults: Defaults
    ) -> MonomialSettings:
        kind = block.type or ""
        if kind not in TYPES:
            advice = (
                f"use {REPLACEMENTS[kind]}" if kind in REPLACEMENTS else f"the types are {', '.join(TYPES)}"
            )
            raise self._file.error(block.line, f"the monomial type {kind} is not supported: {advice}")
        section = self._sections.take([block], f"the {kind} monomial" + f" {name}" * (name != kind))
        timescale, action = read_timescale(section, timescales), read_action(section, self._top, kind, thetas)
        own = {"monomial": kind.lower(), **section.values}
        self._physics |= {f"{name.lower()}.{key}": value for key, value in own.items()}
        solvers = {}
        if not isinstance(action, GaugeAction):
            solvers = read_solvers(section, action, defaults)
            self._tuning |= {
                f"{name.lower()}.{key}": value for key, value in describe_solvers(solvers).items()
            }
        section.text("Name", name)
        section.leave_unused_from(*unused_keys.UNUSED_MONOMIAL_PREFIXES)
        return MonomialSettings(name, timescale, action, solvers)
