"""Finding the settings behind a regression of lqcd-hmc, from two input files or two chain folders."""

import shlex
import shutil
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lqcd.errors import InputError
from lqcd.files import write_text
from lqcd.hmc.input.reader import read_settings
from lqcd.tmlqcd.store_counter import COUNTER_FILES, LATEST_FIELD, StoreCounter
from lqcd.tmlqcd.syntax import InputFile, read_input
from lqcd.track.judge.comparison import Comparison
from lqcd.track.judge.run_verdict import Criteria, RunPair
from lqcd.track.read.hmc_folder import is_hmc_folder, read_hmc_folder
from lqcd.track.read.logs import Reading
from lqcd.track.search.chain_input import StoredChain, input_text
from lqcd.track.search.culprits import NOTHING_TO_EXPLAIN, Experiment
from lqcd.track.search.explain_input_files import mixer_for, search_mixtures
from lqcd.track.search.input_mixtures import InputMixer
from lqcd.track.search.kept_runs import KeptRuns, kept_runs
from lqcd.track.search.user_command import INPUT, Command

_EXTENTS = ("lx", "ly", "lz", "t")
_OTHER_CAUSES = {
    "code": "The code differs between the chains.",
    "environment": "The environment differs between the chains.",
    "confounded": "Both the code and the environment differ between the chains.",
    "unknown": "What remains is that the chains were on different gauge fields.",
}


@dataclass(frozen=True)
class HmcSearch:
    """Runs lqcd-hmc on mixtures of two inputs. It writes only into the search's own folder."""

    criteria: Criteria = field(default_factory=Criteria)
    trajectories: int = 1
    backend: str | None = None
    timeout: float | None = None
    work: Path | None = None
    fresh: bool = False
    progress: Callable[[Experiment], object] = lambda experiment: None

    def explain_inputs(self, old_input: Path, new_input: Path) -> dict[str, Any]:
        """Each experiment is a new chain, which starts where its input says."""
        mixer = mixer_for(old_input, new_input)
        with self._kept_runs([Path(), old_input, new_input]) as runs:
            return self._search(runs, mixer, _folder_of_the_start(mixer.old))

    def explain_chains(self, old: Path, new: Path, plugins: Collection[Path] = ()) -> dict[str, Any]:
        """Each experiment goes on from the new chain's last field, so it meets a solve that failed there."""
        for folder in (old, new):
            if not is_hmc_folder(folder):
                raise InputError(f"{folder} is not a chain's folder: explain takes two records or two chains")
        stored = RunPair(read_hmc_folder(old, Reading()), read_hmc_folder(new, Reading()), self.criteria)
        document: dict[str, Any] = Comparison([stored]).document() | {"culprits": [], "experiments": []}
        if not stored.regressed:
            if not stored.matches:
                raise InputError(f"{old} and {new} have no solve in common")
            return document | {"conclusion": NOTHING_TO_EXPLAIN}
        if stored.changes.inputs.keys() & _EXTENTS:
            raise InputError(f"{old} and {new} are on different lattices, so no field serves both")
        chains = [StoredChain.of(folder) for folder in (old, new)]
        start = chains[1]
        with self._kept_runs([old, new], start.checkpoint.next_trajectory) as runs:
            files = []
            for side, run, chain in zip(("old", "new"), (stored.old, stored.new), chains, strict=True):
                recorded, seed = run.inputs or {}, start.checkpoint.physics.get("seed", 0)
                write_text(
                    path := runs.folder / f"{side}.input",
                    input_text(recorded, chain, seed, run.path, plugins),
                )
                files.append(read_input(path))
                document["notes"] += _lost_settings(files[-1], recorded, run.path)
            if (mixer := InputMixer(*files)).units():
                with _starting_folder(runs.folder / "start", start) as folder:
                    found = self._search(runs, mixer, folder)
                document |= {key: found[key] for key in ("culprits", "experiments", "conclusion")}
                document["notes"] += found["notes"]
                if found["regressed"]:
                    return document | {"cause": found["cause"]}
        cause = replace(stored.changes, inputs={}).cause
        finding = "From the same field, the new settings do not regress against the old ones."
        return document | {"cause": cause, "conclusion": f"{finding} {_OTHER_CAUSES[cause]}"}

    def _command(self) -> Command:
        program = [sys.executable, "-P", "-m", "lqcd.cli.hmc", f"--trajectories={self.trajectories}"]
        program += [f"--backend={self.backend}"] if self.backend else []
        return Command(f"exec {shlex.join(program)} {INPUT} --out {INPUT}.out", self.timeout)

    def _kept_runs(self, paths: Sequence[Path], *more: object) -> AbstractContextManager[KeptRuns]:
        identity = [*(str(path.resolve()) for path in paths), self._command().text, *more]
        return kept_runs(self.work, "explain", identity, self.fresh)

    def _search(self, runs: KeptRuns, mixer: InputMixer, folder: Path) -> dict[str, Any]:
        def delete_chains() -> None:
            for chain in runs.folder.glob("*.input.out"):
                shutil.rmtree(chain)

        @contextmanager
        def place() -> Iterator[Path]:
            delete_chains()  # lqcd-hmc would resume one that a killed search has left.
            try:
                yield folder
            finally:
                delete_chains()

        return search_mixtures(runs, mixer, self._command(), place, self.criteria, self.progress)


def _folder_of_the_start(file: InputFile) -> Path:
    """Where to run. The first field may lie beside the user's input, and the mixtures lie elsewhere."""
    named = file.globals.get("gaugeconfiginputfile")
    names = (named.text if named else "conf", *COUNTER_FILES)
    folders = (Path.cwd(), file.path.parent.absolute())
    return next(
        (folder for folder in folders if any((folder / name).is_file() for name in names)), folders[0]
    )


@contextmanager
def _starting_folder(folder: Path, chain: StoredChain) -> Iterator[Path]:
    """It holds a copy of the chain's last field, which stays the same even if the chain is still running."""
    folder.mkdir(exist_ok=True)
    try:
        shutil.copyfile(chain.field, folder / LATEST_FIELD)
        counter = StoreCounter(0, chain.checkpoint.next_trajectory, LATEST_FIELD)
        write_text(folder / COUNTER_FILES[0], counter.text)
        yield folder
    finally:
        shutil.rmtree(folder)


def _lost_settings(file: InputFile, recorded: dict[str, Any], folder: Path) -> list[str]:
    """A chain records options that no input file can set, and their defaults may have changed since."""
    today = {key.lower(): value for key, value in read_settings(file).tuning.items()}
    lost = [key for key in today if "." in key and recorded.get(key) not in (None, today[key])]
    return [f"the experiments cannot set {', '.join(lost)} as in {folder}"] if lost else []
