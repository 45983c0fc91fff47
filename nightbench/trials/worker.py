"""The process that runs one shard: ``python -m nightbench.trials.worker PLAN INDEX``.

It runs the missing trials in forked workers, reports through Dagster Pipes, and writes the shard's
file. An array starts it once for each task, so it imports as little as it can.
"""

import faulthandler
import logging
import mmap
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import dagster_pipes as pipes

from nightbench.errors import NightbenchError, describe
from nightbench.formats.messages import count
from nightbench.redaction import redact
from nightbench.trials.checkpoints import CheckpointWriter, Shard, new_attempt, read_checkpoints
from nightbench.trials.design import Design, describe_cell
from nightbench.trials.files.schema import is_team_experiment
from nightbench.trials.plan import Plan, load_design, messages_path, read_plan
from nightbench.trials.sources import Source, Sources, current_imports

MAX_ERROR_CHARACTERS = 2000
_LOGGED_FAILURES = 3
_REPORT_EVERY_S = (1.0, 30.0)
_REPORT_SHARE = 0.05
_IDLE = -1
# Forking is safe here: this process has no threads, and has not imported the experiment.
_FORK = multiprocessing.get_context("fork")
MAX_FORWARDED_LOGS = 200
# One thread for each worker, since the rounding of a parallel sum depends on the thread count.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_log = logging.getLogger(__name__)


class _TrialQueue:
    """Hands trials to the workers through shared memory, and records which one each is running."""

    def __init__(self, places: Sequence[int], workers: int) -> None:
        self._places = places
        self._lock = _FORK.Lock()
        self._numbers = memoryview(mmap.mmap(-1, 8 * (workers + 1))).cast("q")
        for worker in range(workers):
            self._numbers[worker] = _IDLE

    def take(self, worker: int) -> int | None:
        with self._lock:
            taken = self._numbers[-1]
            if taken == len(self._places):
                self._numbers[worker] = _IDLE
                return None
            self._numbers[-1] = taken + 1
            self._numbers[worker] = self._places[taken]
        return self._places[taken]

    def place_of(self, worker: int) -> int:
        return self._numbers[worker]

    def finished(self) -> int:
        *places, taken = self._numbers
        return max(0, taken - sum(place != _IDLE for place in places))


def _run_in_workers(
    shard: Shard, places: Sequence[int], workers: int, report: Callable[[int], None]
) -> None:
    """Checkpoint the trials at ``places``. ``report`` is told now and then how many are done."""
    workers = min(workers, len(places))
    queue, attempt = _TrialQueue(places, workers), new_attempt()
    processes = [
        _FORK.Process(target=_work, args=(shard, queue, attempt, worker, os.getpid()))
        for worker in range(workers)
    ]
    try:
        for process in processes:
            process.start()
        _watch(processes, queue, report)
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join()


def _watch(
    processes: Sequence[BaseProcess], queue: _TrialQueue, report: Callable[[int], None]
) -> None:
    started, (shortest_s, longest_s) = time.monotonic(), _REPORT_EVERY_S
    running = dict(enumerate(processes))
    while running:
        pause_s = min(longest_s, max(shortest_s, _REPORT_SHARE * (time.monotonic() - started)))
        ended = wait([process.sentinel for process in running.values()], pause_s)
        for worker, process in list(running.items()):
            if process.sentinel in ended or not process.is_alive():
                process.join()
                _check_exit(running.pop(worker).exitcode or 0, queue.place_of(worker))
        report(queue.finished())


def _check_exit(exit_code: int, place: int) -> None:
    if exit_code == 0 and place == _IDLE:
        return
    how = f"exited with code {exit_code}"
    if exit_code < 0:
        how = f"was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    where = "before its first trial" if place == _IDLE else f"in the trial at place {place}"
    raise NightbenchError(f"a worker {how} {where}")


def _work(shard: Shard, queue: _TrialQueue, attempt: str, worker: int, parent: int) -> None:
    faulthandler.enable()
    try:
        with (
            _loaded(shard.plan) as (design, sources),
            closing(CheckpointWriter(shard.checkpoints, attempt, worker)) as checkpoint,
        ):
            trials = _Trials(design)
            last = time.perf_counter()
            # Stop if the parent has died, since SLURM may lose track of a killed task's children.
            while os.getppid() == parent and (place := queue.take(worker)) is not None:
                trial = trials.run(place)
                now = time.perf_counter()
                checkpoint.note_sources(sources)
                checkpoint.add(place, trial, now - last)
                last = now
    except (NightbenchError, OSError) as error:
        sys.exit(f"error: {redact(describe(error))}")


@contextmanager
def _loaded(plan: Plan) -> Iterator[tuple[Design, set[Source]]]:
    """The design, and the team's files that were imported, which grow as trials import more."""
    if not is_team_experiment(plan.name):
        yield _unchanged(plan, load_design(plan.choice)), set()
        return
    sources = Sources(plan.choice.folders[0])
    with current_imports(plan.name, sources.note):
        design = _unchanged(plan, load_design(plan.choice))
        for file in design.code_files:  # The function may come from an installed package.
            sources.note(file)
        yield design, sources


def _unchanged(plan: Plan, design: Design) -> Design:
    if Plan.of(plan.choice, design, plan.shards).key != plan.key:
        raise NightbenchError(
            f"the code or the grid of {plan.name} differs from what was submitted",
            remedy="Run it again. Its grid must be the same at every import, on every node.",
        )
    return design


class _Trials:
    def __init__(self, design: Design) -> None:
        self._design = design
        self._failures = 0

    def run(self, place: int) -> bytes:
        trial = self._design.blank_trial(place)
        try:
            self._design.run(trial)
        except (Exception, SystemExit) as error:
            trial = self._design.blank_trial(place)
            text = redact(describe(error))[:MAX_ERROR_CHARACTERS]
            trial.error = text.encode(errors="backslashreplace").decode() or "failed"
            trial.outcome = "failed"
            self._failures += 1
            if self._failures <= _LOGGED_FAILURES:
                cell = describe_cell({**self._design.cell(place), "seed": str(trial.seed)})
                _log.warning("the trial with %s raised %s", cell, trial.error, exc_info=True)
        payload: bytes = trial.SerializeToString(deterministic=True)
        return payload


def main(plan_file: Path, index: int) -> int:
    for name in _THREAD_VARIABLES:
        os.environ.setdefault(name, "1")
    try:
        plan, extras = read_plan(plan_file)
        shard = Shard(plan, Path(extras["shards_folder"]), index)
        with _open_pipes(extras["pipes_context"], messages_path(plan_file, index)) as context:
            logging.basicConfig(
                level=logging.INFO, format="%(message)s", handlers=[_PipesHandler(context)]
            )
            if shard.result() is None:
                _complete(shard, extras["workers"], context)
    except (NightbenchError, OSError) as error:
        print(f"error: {redact(describe(error))}", file=sys.stderr)
        return 1
    return 0


def _complete(shard: Shard, workers: int, context: pipes.PipesContext) -> None:
    progress = read_checkpoints(shard.checkpoints)
    left = [place for place in shard.places if place not in progress.trials]
    resumed = len(shard.places) - len(left)
    if resumed:
        _log.info("resuming after %d of %s", resumed, count(len(shard.places), "trial"))
    if left:
        _run_in_workers(
            shard,
            left,
            workers,
            lambda done: context.report_custom_message({"done": resumed + done}),
        )
        progress = read_checkpoints(shard.checkpoints)
    if all(place in progress.trials for place in shard.places):
        shard.write(progress, workers)
    elif shard.result() is None:
        raise NightbenchError("finished trials are missing", path=shard.checkpoints)


def _open_pipes(context_data: dict[str, Any], messages: Path) -> pipes.PipesContext:
    parameters = {
        pipes.DAGSTER_PIPES_CONTEXT_ENV_VAR: pipes.encode_param({"data": context_data}),
        pipes.DAGSTER_PIPES_MESSAGES_ENV_VAR: pipes.encode_param({"path": str(messages)}),
    }
    return pipes.open_dagster_pipes(params_loader=pipes.PipesMappingParamsLoader(parameters))


class _PipesHandler(logging.Handler):
    """Writes every record to the shard's log, and forwards the first ones to the run."""

    def __init__(self, context: pipes.PipesContext) -> None:
        super().__init__()
        self._context = context
        self._forwarded = 0

    def emit(self, record: logging.LogRecord) -> None:
        print(redact(self.format(record)), file=sys.stderr)
        self._forwarded += 1
        if self._forwarded <= MAX_FORWARDED_LOGS:
            level = min(record.levelno, logging.WARNING)
            self._context.log.log(level, redact(record.getMessage()))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
