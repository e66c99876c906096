"""Saved benchmark runs: reading them, comparing two, and drawing one."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from lqcd.errors import InputError
from lqcd.files import replacing
from lqcd.records import read_document

FORMAT = 1

_COMPARED = ("iterations", "seconds", "microseconds_per_iteration")
_Positive = Annotated[float, Meta(gt=0)]


class _Environment(Struct):
    device: str


class _Result(Struct):
    name: str
    iterations: _Positive
    seconds: _Positive
    microseconds_per_iteration: _Positive


class _SavedRun(Struct):
    environment: _Environment
    results: list[_Result]


def read_run(path: Path) -> dict[str, Any]:
    return read_document(path, "saved benchmark run", FORMAT, _SavedRun)


def compare_runs(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The ratios of the new figures to the old ones, for the problems that both runs have."""
    before = {result["name"]: result for result in old["results"]}
    ratios = [
        {"name": result["name"], **{key: result[key] / before[result["name"]][key] for key in _COMPARED}}
        for result in new["results"]
        if result["name"] in before
    ]
    if not ratios:
        raise InputError("the two runs have no problem in common")
    return {
        "devices": [run["environment"]["device"] for run in (old, new)],
        "ratios": ratios,
        "unmatched": sorted(before.keys() ^ {result["name"] for result in new["results"]}),
    }


def plot_run(run: dict[str, Any], path: Path) -> None:
    """Time to solution beside the baseline, and the bandwidth of the light problem beside the copy rate."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.6), layout="constrained")
    times, rates = figure.subplots(1, 2, width_ratios=(3, 2))
    compared = [result for result in run["results"] if result["speedup"]]
    bars = times.barh([result["name"] for result in compared], [result["speedup"] for result in compared])
    times.bar_label(
        bars, [f" {r['seconds']:.3g} s against {r['baseline']['seconds']:.3g} s" for r in compared]
    )
    times.axvline(1, color="black", linewidth=1)
    times.margins(x=0.55)
    times.invert_yaxis()
    times.set_xlabel(f"times as fast as {compared[0]['baseline']['name'] if compared else 'the baseline'}")

    plain = (
        result
        for result in run["results"]
        if result["name"].startswith("light") and "," not in result["name"]
    )
    light = sorted(plain, key=lambda result: result["lattice"])
    rates.plot(
        [r["lattice"][0] for r in light],
        [r["gigabytes_per_second"] for r in light],
        "o-",
        label="light solve",
    )
    if run["copy_gigabytes_per_second"]:
        rates.axhline(run["copy_gigabytes_per_second"], color="black", linewidth=1, label="device copy")
    rates.set(
        xlabel="L, of the lattice $L^3 \\times 2L$",
        ylabel="GB/s",
        ylim=(0, None),
        xticks=[r["lattice"][0] for r in light],
    )
    rates.legend(loc="lower right")
    figure.suptitle(run["environment"]["device"], parse_math=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=path.suffix[1:].lower(), dpi=110)
