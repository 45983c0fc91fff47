"""The small phrases that every message spells the same way."""

import difflib
from collections.abc import Collection, Sequence

_BRIEF_CHARACTERS = 300


def count(number: int, noun: str) -> str:
    """Such as ``1 core``, ``2,000 cores`` or ``3 series``."""
    return f"{number:,} {noun}{'' if number == 1 or noun.endswith('s') else 's'}"


def and_more(number: int) -> str:
    """What follows a list that leaves out so many."""
    return f" and {number:,} more" if number > 0 else ""


def first_few(items: Sequence[object], most: int, separator: str = ", ") -> str:
    return separator.join(map(str, items[:most])) + and_more(len(items) - most)


def nearest(name: str, known: Collection[str]) -> str | None:
    """The known name that ``name`` may be a misspelling of."""
    return next(iter(difflib.get_close_matches(name, known, n=1)), None)


def suggest(name: str, known: Collection[str], otherwise: str | None = None) -> str:
    """The remedy for an unknown name: the nearest one, else ``otherwise``, else all of them."""
    if meant := nearest(name, known):
        return f"Did you mean {meant}?"
    return otherwise or f"Use one of: {', '.join(known)}."


def shortened(text: str, characters: int = _BRIEF_CHARACTERS) -> str:
    """One line of at most so many characters."""
    line = " ".join(text.split())
    return line if len(line) <= characters else line[: characters - 1] + "…"


def failure_lines(message: str) -> tuple[str, str]:
    """A traceback or a tool's output ends with its cause. Gives that, and the lines before."""
    # A command's last lines may be stored as one, with bars between them.
    lines = message.strip().splitlines() if "\n" in message.strip() else message.split(" | ")
    return lines[-1].strip(), "\n".join(lines[:-1])


def failure_in_brief(message: str, characters: int = _BRIEF_CHARACTERS) -> str:
    last, before = failure_lines(message)
    return shortened(f"{last} ({before})" if before else last, characters)
