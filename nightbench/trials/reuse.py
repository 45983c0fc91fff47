"""Reuses the finished trials of earlier runs.

A trial's result follows from its cell, its seed and its sources. Where those are shown to be the
same, the trial is reused, whatever grid, repetitions or shards it was first run with.
"""

import logging
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from pathlib import Path

from nightbench.errors import InputError, NightbenchError
from nightbench.formats.messages import count, first_few
from nightbench.trials.checkpoints import Shard, ShardResult, read_checkpoints, sources_in
from nightbench.trials.design import Design
from nightbench.trials.files.schema import Message, is_team_experiment, trial_cell
from nightbench.trials.files.trial_file import NotWholeError, peek_metadata, read_trial_file
from nightbench.trials.plan import Plan
from nightbench.trials.sources.libraries import ABSENT
from nightbench.trials.sources.model import ChangeFinder, Kind, Source, is_recorded

_SHOWN_SOURCES = 5
_log = logging.getLogger(__name__)


class EarlierResults:
    """The result files in the output folder, from which a run may reuse trials."""

    def __init__(self, folder: Path, plan: Plan, design: Design, indices: range) -> None:
        self.folder = folder
        self._plan, self._design, self._indices = plan, design, indices

    def would_lose(self, path: Path) -> bool:
        """Whether replacing the file would lose anything that this run does not write again."""
        metadata = peek_metadata(path)
        if metadata is not None and metadata.specs_hash == self._plan.specs_hash:
            return False
        try:
            file = read_trial_file(path)
            is_ours = file.metadata.specs_hash and file.metadata.experiment_name == self._plan.name
            return not is_ours or any(self._place_of(trial) is None for trial in file.trials())
        except InputError as error:
            return not isinstance(error, NotWholeError)

    def files(self) -> Iterator[tuple[Path, Message]]:
        """This experiment's files with their metadata, the latest first."""
        found = []
        for path in self.folder.glob("*.pb"):
            metadata = peek_metadata(path)
            if metadata is not None and metadata.experiment_name == self._plan.name:
                is_sibling = (
                    (metadata.specs_hash, metadata.shard_count)
                    == (self._plan.specs_hash, self._plan.shards)
                    and metadata.HasField("shard_index")
                    and metadata.shard_index not in self._indices
                )
                if not is_sibling:
                    with suppress(FileNotFoundError):  # Another run is redoing that shard.
                        found.append((path.stat().st_mtime_ns, path, metadata))
        return ((path, metadata) for _, path, metadata in sorted(found, reverse=True))

    def is_same_experiment(self, metadata: Message) -> bool:
        """Whether a file came from this experiment's code, not from another module of its name."""
        if not is_team_experiment(self._plan.name):
            return bool(metadata.code_hash == self._plan.code_hash)
        folder = Path(self._plan.choice.folders[0]).resolve()
        imported = {
            (folder / source.path).resolve() for source in metadata.sources if not source.kind
        }
        return all(file.resolve() in imported for file in self._design.code_files)

    def trials(self, path: Path) -> Iterator[Message]:
        """A file's good trials that this run wants, each with its place in this run."""
        with suppress(InputError):  # What is damaged is run again.
            for trial in read_trial_file(path).trials():
                if trial.error or (place := self._place_of(trial)) is None:
                    continue
                if trial.text_parameters == self._design.blank_trial(place).text_parameters:
                    trial.place = place
                    yield trial

    def _place_of(self, trial: Message) -> int | None:
        cell = frozenset(trial_cell(self._plan.name, trial).items())
        places = self._places.get((cell, trial.seed), [])
        # Two repetitions may draw the same seed, so their places are used in rotation.
        places[:] = places[1:] + places[:1]
        return places[-1] if places else None

    @cached_property
    def _places(self) -> dict[tuple[frozenset[tuple[str, str]], int], list[int]]:
        design = self._design
        cell_of = cache(lambda number: frozenset(design.cell(number * design.repetitions).items()))
        places = defaultdict(list)
        for place in sorted(
            number for index in self._indices for number in self._plan.places(index)
        ):
            places[cell_of(place // design.repetitions), design.seed(place)].append(place)
        return places


class Reuse:
    """Prepares shards for a run: deletes outdated trials, and copies in reusable ones."""

    def __init__(
        self,
        plan: Plan,
        python: str | None,
        earlier: EarlierResults | None = None,
        *,
        fresh: bool = False,
        assume_unchanged: bool = False,
    ) -> None:
        """``python`` is the workers' interpreter, if it is not this one."""
        self.trials = 0
        """The number of trials that are reused."""
        self._plan, self._earlier, self._fresh = plan, earlier, fresh
        self._assume_unchanged = assume_unchanged
        self._finder = ChangeFinder(plan.choice.folders, python or sys.executable)
        self._is_current = cache(self._check)
        self._explain = cache(partial(_log.info, "Earlier trials are not reused: %s"))

    def prepare(self, shards: Sequence[Shard], others_are_live: bool) -> list[ShardResult | None]:
        """Return each shard's result if it is already whole, and None if it must run."""
        if self._fresh and others_are_live:
            raise NightbenchError(
                "the array of an earlier run was still at work, so --fresh cancels it",
                remedy="Run this again once it has left the queue.",
            )
        results = {shard.index: self._kept_result(shard) for shard in shards}
        unfinished = {shard.index: shard for shard in shards if not results[shard.index]}
        missing = {place for shard in unfinished.values() for place in self._missing(shard)}
        if self._earlier and not self._fresh:
            self._fill_in(self._earlier, unfinished, missing)
        for index in unfinished.keys() - {place % self._plan.shards for place in missing}:
            if unfinished[index].places:
                unfinished[index].write(read_checkpoints(unfinished[index].checkpoints), workers=1)
                results[index] = unfinished[index].result()
        self.trials = sum(len(shard.places) for shard in shards) - len(missing)
        return list(results.values())

    def warn_of_edits(self, results: Sequence[ShardResult]) -> None:
        folders = self._plan.choice.folders
        sources = frozenset().union(*(result.sources for result in results))
        files = [
            source
            for source in sources
            # A node's own files may lie where this machine cannot see them.
            if source.kind in (Kind.CODE, Kind.DATA)
            and source.file_hash != ABSENT
            and Path(*folders[:1], source.path).exists()
        ]
        if edited := ChangeFinder(folders, sys.executable).changed(files):
            _log.warning(
                "%s changed after trials had read it, so the next run repeats them.",
                first_few(edited, _SHOWN_SOURCES),
            )

    def _kept_result(self, shard: Shard) -> ShardResult | None:
        result = shard.result()
        if result and (self._fresh or (result.trials and not self._is_current(result.sources))):
            shard.path.unlink()
        elif result and result.failed:
            _log.info("%s: trying %s again", shard, count(result.failed, "failed trial"))
            shard.reopen()
        else:
            return result
        return None

    def _missing(self, shard: Shard) -> list[int]:
        progress = read_checkpoints(shard.checkpoints)
        if self._fresh or not (progress.trials and self._is_current(frozenset(progress.sources))):
            shutil.rmtree(shard.checkpoints, ignore_errors=True)
            return list(shard.places)
        return [place for place in shard.places if place not in progress.trials]

    def _fill_in(
        self, earlier: EarlierResults, shards: dict[int, Shard], missing: set[int]
    ) -> None:
        for path, metadata in earlier.files():
            sources = sources_in(metadata)
            if not missing or metadata.mixed or not self._is_current(sources):
                continue
            if not earlier.is_same_experiment(metadata):
                continue
            by_shard: defaultdict[int, dict[int, bytes]] = defaultdict(dict)
            for trial in earlier.trials(path):
                if trial.place in missing:
                    missing.remove(trial.place)
                    payload = trial.SerializeToString(deterministic=True)
                    by_shard[trial.place % self._plan.shards][trial.place] = payload
            for index, trials in by_shard.items():
                shards[index].checkpoint(trials, metadata)
            if taken := sum(map(len, by_shard.values())):
                _log.info("Reusing %s of %s", count(taken, "trial"), path)

    def _check(self, sources: frozenset[Source]) -> bool:
        """Whether the sources are shown to be unchanged. If they are not, log why."""
        unknown = sorted(source.path for source in sources if source.kind == Kind.UNKNOWN)
        if not is_recorded(sources):
            self._explain("their file does not say which data and libraries they used")
        elif changed := self._finder.changed(sources):
            self._explain(f"{first_few(changed, _SHOWN_SOURCES)} changed")
        elif unknown and not self._assume_unchanged:
            self._explain(
                f"they used {first_few(unknown, _SHOWN_SOURCES)}. "
                "If nothing there has changed, --assume-unchanged reuses them."
            )
        else:
            return True
        return False
