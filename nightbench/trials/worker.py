"""The process that runs one shard: ``python -m nightbench.trials.worker PLAN INDEX``.

It runs the missing trials in forked workers, reports through Dagster Pipes, and writes the shard's
file. An array starts it once for each task, so it imports as little as it can.
"""

import faulthandler
import logging
import os
import re
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import dagster_pipes as pipes

from nightbench.errors import NightbenchError, describe
from nightbench.formats.messages import count
from nightbench.redaction import redact
from nightbench.trials.checkpoints import (
    CheckpointWriter,
    Shard,
    new_attempt,
    read_checkpoints,
    save_sources,
)
from nightbench.trials.design import Design, describe_cell
from nightbench.trials.files.schema import is_team_experiment
from nightbench.trials.plan import Plan, load_design, messages_path, read_plan
from nightbench.trials.pool import SHOW_STACK, Assignment, Pool
from nightbench.trials.sources.code import current_imports
from nightbench.trials.sources.model import Kind
from nightbench.trials.sources.observer import Observer
from nightbench.trials.sources.recorder import Recorder

MAX_ERROR_CHARACTERS = 2000
_LOGGED_FAILURES = 3
_MAX_REPLACEMENTS = 3
MAX_FORWARDED_LOGS = 200
# One thread for each worker, since the rounding of a parallel sum depends on the thread count.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_log = logging.getLogger(__name__)


def _work(
    shard: Shard, extras: dict[str, Any], attempt: str, parent: int, assignment: Assignment
) -> None:
    """Checkpoint trials from the queue until it is empty. This runs in a worker process."""
    faulthandler.enable()
    faulthandler.register(SHOW_STACK)
    plan, queue, number = shard.plan, assignment.queue, assignment.number
    try:
        checkpoint = CheckpointWriter(shard.checkpoints, attempt, number)
        trace = extras["trace_files"] and is_team_experiment(plan.name)
        observer = Observer(assignment.channel, re.split("[.:]", plan.name)[0], trace=trace)
        with closing(checkpoint), current_imports(plan.name, observer.imported):
            design = _unchanged(plan, load_design(plan.choice))
            for file in design.code_files:  # The function may come from an installed package.
                observer.report("named", Kind.CODE, str(file))
            observer.report_lookups()
            trials = _Trials(design)
            if (place := assignment.hung_place) is not None:
                checkpoint.add(place, trials.hung(place, extras["timeout_s"]), extras["timeout_s"])
            last = time.perf_counter()
            while (place := queue.take(number)) is not None:
                trial, has_failed = trials.run(place)
                # SLURM may lose track of a killed task's children, whose files are then unrecorded.
                if os.getppid() != parent:
                    return
                # What only a failed trial looked for need not outdate the others, once it is
                # mended. But then no later trial may run in a process that remembers the answer.
                must_leave = (
                    has_failed and observer.lookups and assignment.predecessors < _MAX_REPLACEMENTS
                )
                if not must_leave:
                    observer.report_lookups()
                now = time.perf_counter()
                checkpoint.add(place, trial, now - last)
                last = now
                if must_leave:
                    queue.leave(number)
                    return
    except (NightbenchError, OSError) as error:
        sys.exit(f"error: {redact(describe(error))}")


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

    def run(self, place: int) -> tuple[bytes, bool]:
        """Return the serialized trial, and whether it raised."""
        trial = self._design.blank_trial(place)
        try:
            self._design.run(trial)
        except (Exception, SystemExit) as error:
            text = redact(describe(error))[:MAX_ERROR_CHARACTERS]
            text = text.encode(errors="backslashreplace").decode() or "failed"
            self._failures += 1
            if self._failures <= _LOGGED_FAILURES:
                _log.warning("the trial with %s raised %s", self._name(place), text, exc_info=True)
            return self._failed(place, text), True
        return trial.SerializeToString(deterministic=True), False

    def hung(self, place: int, timeout_s: float) -> bytes:
        """Return the serialized form of a trial that was stopped at the time limit."""
        problem = f"the trial with {self._name(place)} was stopped after {timeout_s:g} s"
        _log.warning("%s. The shard's log shows where. Raise timeout_s if it needs more.", problem)
        return self._failed(place, f"TimeoutError: {problem}"[:MAX_ERROR_CHARACTERS])

    def _name(self, place: int) -> str:
        return describe_cell({**self._design.cell(place), "seed": str(self._design.seed(place))})

    def _failed(self, place: int, error: str) -> bytes:
        trial = self._design.blank_trial(place)
        trial.error, trial.outcome = error, "failed"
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
                _complete(shard, extras, context)
    except (NightbenchError, OSError) as error:
        print(f"error: {redact(describe(error))}", file=sys.stderr)
        return 1
    return 0


def _complete(shard: Shard, extras: dict[str, Any], context: pipes.PipesContext) -> None:
    progress = read_checkpoints(shard.checkpoints)
    left = [place for place in shard.places if place not in progress.trials]
    resumed = len(shard.places) - len(left)
    if resumed:
        _log.info("resuming after %d of %s", resumed, count(len(shard.places), "trial"))
    if left:
        attempt = new_attempt()
        with save_sources(shard.checkpoints) as save:
            recorder = Recorder(shard.plan.choice.folders, lambda source: save([source]))
            work = partial(_work, shard, extras, attempt, os.getpid())
            Pool(work, left, extras["workers"], recorder, extras["timeout_s"]).run(
                lambda done: context.report_custom_message({"done": resumed + done})
            )
        progress = read_checkpoints(shard.checkpoints)
    if all(place in progress.trials for place in shard.places):
        shard.write(progress, extras["workers"])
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
