"""What an input file may hold that has no effect here, and the one warning that lists it."""

from collections import defaultdict
from collections.abc import Iterator

from lqcd.tmlqcd.sections import Sections

# These steer only tmLQCD's machinery, its other programs, or the text in its file headers.
UNUSED_GLOBALS = (
    "NrXProcs", "NrYProcs", "NrZProcs", "NrTProcs", "OmpNumThreads", "NbCoresPerNode", "StdIOProcessor",
    "DebugLevel", "BarrierMonomialsConverge", "StrictResidualCheck", "RanluxdLevel", "ReproduceRandomNumbers",
    "RlxdInputFile", "RlxdStateInFile", "GaugeConfigReadPrecision", "DisableIOChecks", "DisableGaugeIOChecks",
    "DisableSourceIOChecks", "CheckpointInterval", "UseSloppyPrecision", "UseCompression", "UseLowMem",
    "kappa", "CSW", "2KappaMu", "2KappaMuBar", "2KappaEpsBar", "CGMaxIter", "BCGstabMaxIter",
    "PerformOnlineMeasurements", "OnlineMeasurementsFreq", "ComputeEVs", "NoEigenvalues",
    "EigenvaluePrecision", "SubtractEVForCG", "ComputeReweightingFactor", "NoReweightingSamples",
    "UseStoutSmearing", "UsePreconditioning", "GCRPreconditioner", "Indices", "ReadSource", "NoSamples",
    "SplittedSource", "SplittedPropagator", "WritePropagatorFormat",
)  # fmt: skip
UNUSED_GLOBAL_PREFIXES = (
    "source", "propagator", "stout", "gmres", "mixcg", "dfl", "noblocks", "eigsolver", "enable",
)  # fmt: skip
UNUSED_MONOMIAL_PREFIXES = (
    "useexternal", "usecompression", "hb_useexternal", "hb_usecompression", "csghistory", "mcgdelta",
    "eigsolver",
)  # fmt: skip
UNUSED_QUDA_PREFIXES = ("mg", "gcr", "enable", "eig", "reliabledelta")

_UNUSED_BLOCKS = (
    "measurement", "operator", "externalinverter", "ddalphaamg", "deflation", "deflationinit",
    "tunemgparams", "gpu",
)  # fmt: skip


def require_known_blocks(sections: Sections) -> None:
    for block in sections.file.blocks:
        if block.kind not in ("monomial", "integrator", *_UNUSED_BLOCKS):
            raise sections.file.error(block.line, f"a {block.kind} block is not supported")


def account_for_all_keys(sections: Sections) -> list[str]:
    """Once every key has been asked for, refuse the unknown ones and return all the warnings."""
    sections.top.leave_unused(*(key for key in UNUSED_GLOBALS if key.lower() not in sections.top.values))
    sections.top.leave_unused_from(*UNUSED_GLOBAL_PREFIXES)
    sections.quda.leave_unused_from(*UNUSED_QUDA_PREFIXES)
    for section in sections.taken:
        section.finish()
    return [*_unused_note(sections), *(note for section in sections.taken for note in section.notes)]


def _unused_note(sections: Sections) -> Iterator[str]:
    places = [(entry.line, entry.key) for section in sections.taken for entry in section.unused]
    places += [
        (block.line, " ".join(filter(None, ["the", block.type, block.kind, "block"])))
        for block in sections.blocks_left
    ]
    lines: dict[str, list[int]] = defaultdict(list)
    spelling: dict[str, str] = {}
    for line, name in sorted(places):
        lines[spelling.setdefault(name.lower(), name)].append(line)
    if lines:
        items = (
            f"{name} (line{'s' * (len(at) > 1)} {', '.join(map(str, at))})" for name, at in lines.items()
        )
        yield f"unused in {sections.file.path}: {', '.join(items)}"
