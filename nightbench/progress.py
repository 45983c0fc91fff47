"""How long work tells its caller how far it is."""

import logging
import time
from collections.abc import Callable

OnProgress = Callable[[int, int | None], None]
"""Called with the amount done, and the total where that is known."""

_log = logging.getLogger(__name__)


def ignore_progress(done: int, total: int | None) -> None:
    """The default for a caller that does not watch."""


def log_progress(description: str, every_s: float = 5.0) -> OnProgress:
    """Progress as a plain log line every few seconds. Once it has begun, its end is logged too."""
    last_logged, is_halfway = time.monotonic(), False

    def on_progress(done: int, total: int | None) -> None:
        nonlocal last_logged, is_halfway
        if time.monotonic() - last_logged >= every_s or (is_halfway and done == total):
            last_logged, is_halfway = time.monotonic(), done != total
            _log.info("%s: %s", description, f"{done:,} of {total:,}" if total else f"{done:,}")

    return on_progress
