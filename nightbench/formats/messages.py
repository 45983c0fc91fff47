"""Formats the counts, lists, suggestions and failure summaries that messages contain."""

import difflib
from collections.abc import Collection, Sequence

_BRIEF_CHARACTERS = 300


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as ``1 core``, ``2,000 cores`` or ``3 series``."""
    return f"{number:,} {noun}{'' if number == 1 or noun.endswith('s') else 's'}"


def and_more(number: int) -> str:
    """Return the ending of a list that leaves out this many items."""
    return f" and {number:,} more" if number > 0 else ""


def first_few(items: Sequence[object], most: int, separator: str = ", ") -> str:
    return separator.join(map(str, items[:most])) + and_more(len(items) - most)


def nearest(name: str, known: Collection[str]) -> str | None:
    """Return the known name that ``name`` may be a misspelling of."""
    return next(iter(difflib.get_close_matches(name, known, n=1)), None)


def suggest(name: str, known: Collection[str], otherwise: str | None = None) -> str:
    """Return advice for an unknown name: the nearest one, else ``otherwise``, else all names."""
    if meant := nearest(name, known):
        return f"Did you mean {meant}?"
    return otherwise or f"Use one of: {', '.join(known)}."


def shortened(text: str, characters: int = _BRIEF_CHARACTERS) -> str:
    """Return the text as one line of at most this many characters."""
    line = " ".join(text.split())
    return line if len(line) <= characters else line[: characters - 1] + "…"


def failure_lines(message: str) -> tuple[str, str]:
    """Split a traceback or a tool's output into its last line, the cause, and the rest."""
    # A command's last lines may be stored as one, with bars between them.
    lines = message.strip().splitlines() if "\n" in message.strip() else message.split(" | ")
    return lines[-1].strip(), "\n".join(lines[:-1])


def failure_in_brief(message: str, characters: int = _BRIEF_CHARACTERS) -> str:
    last, before = failure_lines(message)
    return shortened(f"{last} ({before})" if before else last, characters)
