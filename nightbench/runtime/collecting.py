"""Makes garbage collection rare, which speeds up the start and the exit of a short process."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def seldom_collecting(objects_between_collections: int = 100_000) -> Iterator[None]:
    """Wrap all the work of a process. Objects left after the block are never collected."""
    gc.set_threshold(objects_between_collections)
    try:
        yield
    finally:
        gc.freeze()
