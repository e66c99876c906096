"""From a tmLQCD input file to settings. Every key is used, listed as unused, or refused."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.geometry.lattice import MAX_EXTENT
from lqcd.hmc.monomial_keys import TYPES, phases_of, read_action
from lqcd.hmc.section import Section
from lqcd.hmc.settings import MonomialSettings, Rational, Settings, Timescale
from lqcd.hmc.solver_keys import Defaults, describe_solvers, read_recurrence, read_solvers
from lqcd.io.tmlqcd_input import Block, InputFile

MAX_TIMESCALES = 10
MAX_MONOMIALS = 100
MAX_DRIFTS = 10**7

# What steers only tmLQCD's machinery, its other programs, or the text in its file headers.
_UNUSED_GLOBALS = (
    "NrXProcs", "NrYProcs", "NrZProcs", "NrTProcs", "OmpNumThreads", "DebugLevel",
    "BarrierMonomialsConverge", "StrictResidualCheck", "RanluxdLevel", "ReproduceRandomNumbers",
    "InitialStoreCounter", "GaugeConfigReadPrecision", "DisableIOChecks", "DisableSourceIOChecks",
    "WriteCheckpoints", "CheckpointInterval", "UseSloppyPrecision", "EnableLowMem", "UseLowMem", "kappa",
    "CSW", "2KappaMu", "2KappaMuBar", "2KappaEpsBar", "CGMaxIter", "BCGstabMaxIter",
    "PerformOnlineMeasurements", "OnlineMeasurementsFreq", "ComputeEVs", "NoEigenvalues",
    "EigenvaluePrecision", "Indices", "ReadSource", "NoSamples", "SplittedSource", "SplittedPropagator",
    "PropagatorPrecision", "PropagatorType", "WritePropagatorFormat",
)  # fmt: skip
_UNUSED_GLOBAL_PREFIXES = ("source", "gmres", "mixcg")
_UNUSED_IN_MONOMIALS = (
    "useexternal", "usecompression", "hb_useexternal", "hb_usecompression", "csghistory", "mcgdelta",
)  # fmt: skip
_UNUSED_IN_QUDA = ("mg", "gcr", "enable", "eig", "reliabledelta")
_UNUSED_BLOCKS = (
    "measurement", "operator", "externalinverter", "ddalphaamg", "deflation", "tunemgparams", "gpu",
)  # fmt: skip


def read_settings(file: InputFile, seed: int | None = None, trajectories: int | None = None) -> Settings:
    """`seed` and `trajectories` take the place of the file's."""
    return _Reader(file).settings(seed, trajectories)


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
        self._file = file
        self._top = Section(file, file.globals, "the global settings", 1)
        self._sections = [self._top]
        self._physics: dict[str, Any] = {}
        self._tuning: dict[str, Any] = {}

    def settings(self, seed: int | None, trajectories: int | None) -> Settings:
        top = self._top
        unused_blocks = self._unused_blocks()
        dims, theta_t = self._lattice()
        own_seed = top.integer("Seed", 123456, 0, 2**64 - 1)
        seed = own_seed if seed is None else seed
        unconditional = top.integer("ThermalisationSweeps", 0, 0)
        self._physics |= {"seed": seed, "thermalisationsweeps": unconditional}
        start, defaults = self._start(), self._defaults(theta_t)
        tau, timescales = self._integrator()
        names = monomial_names(self._file)
        self._physics["monomials"] = ", ".join(names.values()).lower()  # their order picks their noise
        monomials = tuple(
            self._monomial(block, names[block.line], len(timescales), theta_t, defaults)
            for block in self._file.blocks
            if block.kind == "monomial"
        )
        if not monomials:
            raise InputError(f"{self._file.path} has no monomials: an HMC needs at least BeginMonomial GAUGE")
        measurements = top.integer("Measurements", 1, 0)
        checks = top.integer("ReversibilityCheckIntervall", 100, 1) * top.flag("ReversibilityCheck", False)
        save_interval = top.integer("NSave", 9, 0)
        save_bits = top.choice("GaugeConfigWritePrecision", {"64": 64, "32": 32}, "64")
        top.leave_unused(*_UNUSED_GLOBALS)
        top.leave_unused_from(*_UNUSED_GLOBAL_PREFIXES)
        for section in self._sections:
            section.finish()
        return Settings(
            dims=dims,
            seed=seed,
            start=start,
            trajectories=measurements if trajectories is None else trajectories,
            unconditional=unconditional,
            save_interval=save_interval,
            save_bits=save_bits,
            reversibility_interval=checks,
            monomials=monomials,
            tau=tau,
            timescales=timescales,
            physics=self._physics,
            tuning=self._tuning,
            notes=(*self._unused_note(unused_blocks), *_incomplete_doublets(monomials)),
        )

    def _section(self, blocks: Sequence[Block], title: str) -> Section:
        entries = {key: entry for block in blocks for key, entry in block.entries.items()}
        self._sections.append(Section(self._file, entries, title, blocks[0].line if blocks else 1))
        return self._sections[-1]

    def _unused_blocks(self) -> list[Block]:
        others = [
            block
            for block in self._file.blocks
            if block.kind not in ("monomial", "integrator") and not _is_quda(block)
        ]
        for block in others:
            if block.kind not in _UNUSED_BLOCKS:
                raise self._file.error(block.line, f"a {block.kind} block is not supported")
        return others

    def _unused_note(self, blocks: Sequence[Block]) -> Iterator[str]:
        places = [(entry.line, entry.key) for section in self._sections for entry in section.unused]
        places += [
            (block.line, " ".join(filter(None, ["the", block.type, block.kind, "block"]))) for block in blocks
        ]
        lines: dict[str, list[int]] = defaultdict(list)
        spelling: dict[str, str] = {}
        for line, name in sorted(places):
            lines[spelling.setdefault(name.lower(), name)].append(line)
        if lines:
            items = (
                f"{name} (line{'s' * (len(at) > 1)} {', '.join(map(str, at))})" for name, at in lines.items()
            )
            yield f"unused in {self._file.path}: {', '.join(items)}"

    def _lattice(self) -> tuple[tuple[int, ...], float]:
        top = self._top
        extents = {"L": top.integer("L", 4, 2, MAX_EXTENT), "T": top.integer("T", 4, 2, MAX_EXTENT)}
        extents |= {key: top.integer(key, extents["L"], 2, MAX_EXTENT) for key in ("LX", "LY", "LZ")}
        for key, extent in extents.items():
            if extent % 2:
                raise top.error(key, "is odd, and even-odd preconditioning needs even extents")
        top.require("UseEvenOdd", True, "the monomials are always even-odd preconditioned")
        top.require("UseStoutSmearing", False, "the links are never smeared")
        for key in ("ThetaX", "ThetaY", "ThetaZ"):
            top.require(key, 0.0, "space is periodic")
        theta_t = top.number("ThetaT", top.number("BCAngleT", 0.0))
        top.require("BCAngleT", theta_t, "it is the old name of ThetaT, which has another value")
        ordered = {key.lower(): extents[key] for key in ("LX", "LY", "LZ", "T")}
        self._physics |= ordered | {"thetat": theta_t}
        return tuple(ordered.values()), theta_t

    def _start(self) -> str | Path:
        top = self._top
        condition = top.choice(
            "StartCondition", {word: word for word in ("cold", "hot", "restart", "continue")}, "cold"
        )
        self._physics["startcondition"] = condition
        if condition in ("cold", "hot"):
            top.leave_unused("GaugeConfigInputFile")
            return condition
        name = self._physics["gaugeconfiginputfile"] = top.text("GaugeConfigInputFile", "conf")
        beside_input = self._file.path.parent / name
        return beside_input if beside_input.exists() and not Path(name).exists() else Path(name)

    def _defaults(self, theta_t: float) -> Defaults:
        pipeline, recurrence = 0, "stable"
        quda = self._section(list(filter(_is_quda, self._file.blocks)), "the QUDA block")
        for section in (self._top, quda):
            pipeline = section.integer("Pipeline", pipeline, 0)
            recurrence = read_recurrence(section, "Recurrence", recurrence)
        if quda.choice("FermionBC", {"theta": theta_t, "pbc": 0.0, "apbc": 1.0}, "theta") != theta_t:
            raise quda.error("FermionBC", f"contradicts ThetaT = {theta_t:g}")
        quda.leave_unused_from(*_UNUSED_IN_QUDA)
        relative = self._top.flag("UseRelativePrecision", False)
        self._tuning |= {"pipeline": pipeline, "userelativeprecision": relative}
        return Defaults(pipeline, recurrence, relative)

    def _integrator(self) -> tuple[float, tuple[Timescale, ...]]:
        blocks = [block for block in self._file.blocks if block.kind == "integrator"]
        if not blocks:
            raise InputError(f"{self._file.path} has no BeginIntegrator block")
        section = self._section(blocks, "the integrator")
        tau, count = (
            section.number("Tau", 1.0, above=0),
            section.integer("NumberOfTimescales", 1, 1, MAX_TIMESCALES),
        )
        timescales, drifts = [], 1
        for n in range(count):
            stages = section.choice(f"Type{n}", {"LEAPFROG": 1, "2MN": 2}, "2MN")
            steps = section.integer(f"IntegrationSteps{n}", None, 1)
            timescales.append(Timescale(steps, section.number(f"Lambda{n}", 0.1938) if stages == 2 else None))
            if (drifts := drifts * stages * steps) > MAX_DRIFTS:
                raise section.error(
                    f"IntegrationSteps{n}", f"makes over {MAX_DRIFTS} link updates a trajectory"
                )
        section.leave_unused("MonitorForces")
        for n in range(MAX_TIMESCALES):
            keys = (f"{key}{n}" for key in ("Type", "IntegrationSteps", "Lambda"))
            section.leave_unused(*(key for key in keys if key.lower() not in section.values))
        self._physics |= {f"integrator.{key}": value for key, value in section.values.items()}
        return tau, tuple(timescales)

    def _monomial(
        self, block: Block, name: str, timescales: int, theta_t: float, defaults: Defaults
    ) -> MonomialSettings:
        if block.type not in TYPES:
            raise self._file.error(
                block.line,
                f"the monomial type {block.type} is not supported: the types are {', '.join(TYPES)}",
            )
        section = self._section([block], f"the {block.type} monomial" + f" {name}" * (name != block.type))
        default_timescale = min(timescales - 1, int(block.type != "GAUGE"))
        timescale = section.integer("Timescale", default_timescale, 0, timescales - 1)
        action = read_action(section, block.type, theta_t)
        own = {"monomial": block.type.lower(), **section.values}
        self._physics |= {f"{name.lower()}.{key}": value for key, value in own.items()}
        solvers = {}
        if phases := phases_of(action):
            solvers = read_solvers(section, phases, isinstance(action, Rational), defaults)
            self._tuning |= {
                f"{name.lower()}.{key}": value for key, value in describe_solvers(solvers).items()
            }
        section.text("Name", name)
        section.leave_unused_from(*_UNUSED_IN_MONOMIALS)
        return MonomialSettings(name, timescale, action, solvers)


def _is_quda(block: Block) -> bool:
    return (block.kind, block.type) == ("externalinverter", "QUDA")


def _incomplete_doublets(monomials: Sequence[MonomialSettings]) -> Iterator[str]:
    """A part of a determinant is a valid action, but is seldom what was meant."""
    doublets: dict[object, list[tuple[str, Rational]]] = defaultdict(list)
    for monomial in monomials:
        if isinstance(action := monomial.action, Rational):
            doublets[action.quarks, action.stilde_min, action.degree].append((monomial.name, action))
    for members in doublets.values():
        names, actions = ", ".join(name for name, _ in members), [action for _, action in members]
        degree = actions[0].degree
        if sorted(k for action in actions for k in action.factors or ()) != list(range(degree)):
            yield f"Cmin and Cmax of {names} do not cover the factors 0 to {degree - 1} exactly once"
        if actions[0].quarks.csw and (count := sum(action.trace_log for action in actions)) != 1:
            yield f"{count} of {names} have AddTrLog = yes, where a doublet needs one"
