"""Runs what a shard still lacks, reports through Dagster Pipes, and writes the shard's file."""

import logging
import os
import sys
from pathlib import Path
from typing import Any

import dagster_pipes as pipes

from nightbench.errors import NightbenchError, describe
from nightbench.formats.messages import count
from nightbench.redaction import redact
from nightbench.trials.plan import read_plan
from nightbench.trials.shard.checkpoints import read_checkpoints
from nightbench.trials.shard.files import Shard
from nightbench.trials.shard.workers import run_in_workers

MAX_FORWARDED_LOGS = 200
# Workers are the parallelism, and a sum over threads depends on how many there are.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_log = logging.getLogger(__name__)


def messages_path(plan_file: Path, index: int) -> Path:
    return plan_file.with_name(f"messages-{index}.jsonl")


def main(plan_file: Path, index: int) -> int:
    for name in _THREAD_VARIABLES:
        os.environ.setdefault(name, "1")
    try:
        plan, extras = read_plan(plan_file)
        shard = Shard(plan, Path(extras["shards_folder"]), index)
        with _open_pipes(extras["pipes_context"], messages_path(plan_file, index)) as context:
            logging.basicConfig(
                level=logging.INFO, format="%(message)s", handlers=[_ToRunAndLog(context)]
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
        run_in_workers(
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


class _ToRunAndLog(logging.Handler):
    """Everything goes to the shard's log, and the first of it to the run as well."""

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
