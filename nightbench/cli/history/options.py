"""What the commands of ``nightbench history`` share."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from nightbench.errors import InputError
from nightbench.formats.rows import time_readings

if TYPE_CHECKING:
    from nightbench.history.review.assessment import Review


def read_review(config: Path | None, patterns: Sequence[str] = ()) -> "Review":
    """Return the review of every series, or of those that the patterns name."""
    from nightbench.history.review.assessment import assess, assess_named
    from nightbench.history.rules import rules_of
    from nightbench.history.store.history import History
    from nightbench.settings.loading import home_folder, load_settings

    rules = rules_of(load_settings(config))
    with History(home_folder()) as history:
        return assess_named(history, rules, patterns) if patterns else assess(history, rules)


def refresh_report(config: Path | None) -> None:
    from nightbench.history.rules import rules_of
    from nightbench.render.report import page
    from nightbench.settings.loading import home_folder, load_settings

    settings = load_settings(config)
    page.refresh_report(home_folder(), rules_of(settings), settings.report)


def parse_time(text: str, option: str) -> datetime:
    times = set(time_readings(text.strip()).values())
    if len(times) != 1:
        problem = "could be either of two dates" if times else "is not a date"
        raise InputError(f"{option} {text} {problem}", remedy="Write it as 2027-03-31.")
    return times.pop()
