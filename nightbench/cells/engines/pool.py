"""The engine that needs no Java: a pool of processes on this machine."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from nightbench.cells.engines.tasks import ONE_THREAD, Result, Task, check_cores, run_task
from nightbench.cores import usable_cores
from nightbench.runtime.worker import WorkerPool


class ProcessEngine:
    """Use it in a ``with`` block. Its workers stay warm from one recipe to the next."""

    name = "processes"

    def __init__(self, cores: int | None = None) -> None:
        self.cores = usable_cores() if cores is None else check_cores(cores)
        self._pool = WorkerPool(self.cores, env=os.environ | ONE_THREAD)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def warm_up(self) -> None:
        self.map(abs, range(self.cores))

    def map(self, function: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
        return list(self._pool.map(partial(run_task, function), tasks))
