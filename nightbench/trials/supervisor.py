"""Starts shards, relays their messages, and restarts the ones that fail.

A shard is done when its file is whole. Its task's state only says when to stop waiting for that.
"""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nightbench.clusters.tasks import COMPLETED, VANISHED, TaskRunner, TaskStatus, log_tail
from nightbench.errors import NightbenchError
from nightbench.formats.messages import count, first_few
from nightbench.formats.units import format_quantity
from nightbench.progress import OnProgress
from nightbench.redaction import redact
from nightbench.trials.checkpoints import Shard, ShardResult
from nightbench.trials.reuse import Reuse

WITHOUT_DAGSTER: dict[str, Any] = {
    **dict.fromkeys(["asset_keys", "code_version_by_asset_key", "provenance_by_asset_key"]),
    **dict.fromkeys(["partition_key", "partition_key_range", "partition_time_window"]),
    "run_id": "",
    "job_name": None,
    "retry_number": 0,
    "extras": {},
}
"""The Pipes context of a shard that is part of no run."""
_PAUSE_S = 0.01
_CHECK_EVERY_S = (0.1, 5.0)
_CHECK_SHARE = 0.01
_SHOWN_FAILURES = 3
_SHOWN_NUMBERS = 20
_log = logging.getLogger(__name__)


class MessageReader:
    """Reads the Dagster Pipes messages that one shard appends to its file."""

    def __init__(self, path: Path, sender: str) -> None:
        self._path = path
        self._sender = sender
        self._offset = 0
        self.trials_done = 0

    def discard(self) -> None:
        """Forget what the tasks of an earlier run sent."""
        self._path.unlink(missing_ok=True)

    def read(self) -> None:
        for message in self._new_messages():
            match message:
                case {"method": "log", "params": {"level": str(level), "message": str(text)}}:
                    number = logging.getLevelNamesMapping().get(level.upper(), logging.INFO)
                    _log.log(number, "%s: %s", self._sender, redact(text))
                case {
                    "method": "report_custom_message",
                    "params": {"payload": {"done": int(done)}},
                }:
                    self.trials_done = done

    def _new_messages(self) -> Iterator[object]:
        try:
            with self._path.open("rb") as file:
                file.seek(self._offset)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
        except OSError:  # Not there yet, or a stale handle. The shard's file is what counts.
            return
        self._offset += len(whole_lines) + len(newline)
        for line in whole_lines.splitlines():
            try:
                yield json.loads(line)
            except ValueError:  # Torn by a crash.
                continue


@dataclass(eq=False)
class ShardRun:
    shard: Shard
    messages: MessageReader
    result: ShardResult | None = None
    status: TaskStatus = field(default=TaskStatus("KEPT", ended=True))
    """The status of the latest attempt. Its state is KEPT if an earlier run made the file."""
    attempts: int = 0
    ended_at: float | None = None

    @property
    def trials_done(self) -> int:
        return self.result.trials if self.result else self.messages.trials_done


@dataclass(frozen=True)
class Supervisor:
    runs: Sequence[ShardRun]
    runner: TaskRunner
    reuse: Reuse
    retries: int
    file_wait_s: float
    on_progress: OnProgress

    def run(self) -> None:
        """Return once every shard is whole. However this ends, no task is left running."""
        try:
            self._begin()
            given_up = self._watch()
            statuses = self.runner.finish()
        finally:
            self.runner.cancel()
        for run in self.runs:
            run.status = statuses.get(run.shard.index, run.status)
            run.messages.read()
        if given_up:
            raise _failure(given_up)
        self.reuse.warn_of_edits([run.result for run in self.runs if run.result])

    def _begin(self) -> None:
        adopted = self.runner.adopt()
        for run in self.runs:
            run.attempts = int(run.shard.index in adopted)
        idle = [run for run in self.runs if not run.attempts]
        results = self.reuse.prepare([run.shard for run in idle], others_are_live=bool(adopted))
        for run, result in zip(idle, results, strict=True):
            run.messages.discard()
            run.result = result
        if kept := sum(run.result is not None for run in self.runs):
            _log.info("Keeping %s that an earlier run finished", count(kept, "shard"))
        self._start([run for run in self.runs if not run.result and not run.attempts])

    def _start(self, runs: Sequence[ShardRun]) -> None:
        for run in runs:
            run.attempts += 1
            run.ended_at = None
        self.runner.start([run.shard.index for run in runs])

    def _watch(self) -> list[ShardRun]:
        """Return the shards that ran out of attempts."""
        open_runs = [run for run in self.runs if not run.result]
        given_up: list[ShardRun] = []
        started = next_check = time.monotonic()
        while open_runs:
            statuses, now = self.runner.poll(), time.monotonic()
            changed = [run for run in open_runs if self._note(run, statuses[run.shard.index])]
            if now >= next_check or any(run.status.ended for run in changed):
                failed = self._collect(open_runs)
                given_up += [run for run in failed if run.attempts > self.retries]
                again = [run for run in failed if run.attempts <= self.retries]
                for run in again:
                    _log.warning("%s ended as %s, and starts again", run.shard, _ending(run))
                self._start(again)
                open_runs = [run for run in open_runs if not run.result and run not in given_up]
                shortest_s, longest_s = _CHECK_EVERY_S
                next_check = now + min(longest_s, max(shortest_s, _CHECK_SHARE * (now - started)))
            if open_runs:
                time.sleep(_PAUSE_S)
        return given_up

    def _note(self, run: ShardRun, status: TaskStatus) -> bool:
        if status is run.status:
            return False
        if status.job_id and status.state == "RUNNING" != run.status.state:
            _log.info("%s is running on %s as job %s", run.shard, status.node, status.job_id)
        run.status = status
        return True

    def _collect(self, open_runs: Sequence[ShardRun]) -> list[ShardRun]:
        """Collect the files that have arrived, and return the shards whose attempt has failed."""
        # Listing a folder also makes a network file system forget that a name was missing.
        names = {path.name for path in open_runs[0].shard.folder.iterdir()}
        failed = []
        for run in open_runs:
            if run.status.log:
                run.messages.read()
            if run.shard.file_name in names and (result := run.shard.result()):
                run.result = result
                seconds = format_quantity(result.wall_clock_s, "s")
                _log.info(
                    "%s is whole: %s in %s", run.shard, count(result.trials, "trial"), seconds
                )
            elif run.status.ended and not self._file_may_still_arrive(run):
                failed.append(run)
        done = sum(run.trials_done for run in self.runs)
        self.on_progress(done, sum(len(run.shard.places) for run in self.runs))
        return failed

    def _file_may_still_arrive(self, run: ShardRun) -> bool:
        run.ended_at = run.ended_at or time.monotonic()
        waited_s = time.monotonic() - run.ended_at
        return run.status.state in (COMPLETED, VANISHED) and waited_s < self.file_wait_s


def _ending(run: ShardRun) -> str:
    status = run.status
    without_file = " without its file" if status.state == COMPLETED else ""
    return f"{status.state}{without_file}" + (f" in job {status.job_id}" if status.job_id else "")


def _failure(given_up: Sequence[ShardRun]) -> NightbenchError:
    given_up = sorted(given_up, key=lambda run: run.shard.index)
    parts = [
        f"{run.shard} failed in {count(run.attempts, 'attempt')}, and last ended "
        f"as {_ending(run)}. The end of {run.status.log}:\n{log_tail(run.status.log)}"
        for run in given_up[:_SHOWN_FAILURES]
    ]
    if others := [run.shard.index + 1 for run in given_up[_SHOWN_FAILURES:]]:
        parts.append(f"These shards failed too: {first_few(others, _SHOWN_NUMBERS)}")
    parts.append("Finished trials are kept: the next run repeats only what is missing.")
    return NightbenchError("\n".join(parts))
