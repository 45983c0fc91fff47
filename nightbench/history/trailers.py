"""The commit trailer that accepts a slowdown: ``Nightbench-Accept: NAME: reason``."""

import re

from nightbench.history.patterns import names_series
from nightbench.model import Acceptance, Series
from nightbench.runtime.shell import as_text

TRAILER = "Nightbench-Accept"
TRAILER_LOG = ("log", "-z", "--no-show-signature", "--format=%H %B", "-i", f"--grep={TRAILER}")
"""Git's arguments to print the commits that have the trailer. A range of commits follows them."""

# Anywhere in the message, since a squash merge indents trailers or lists them.
_TRAILER_LINE = re.compile(
    rf"^[ \t*-]*{TRAILER}:[ \t]*(\S.*?(?: \([^=\n]+=.*?\))?):[ \t]+(\S.*)$",
    re.IGNORECASE | re.MULTILINE,
)
_LABEL = re.compile(r"(.+?) \(([^=]+=.*)\)")
_AMOUNT = r"(\d+(?:\.\d+)?) ?(%|[x\u00d7]\b|\u00d7|times\b)"
_STATED_SIZES = [
    re.compile(rf"(?:^\+|\bup to \+?){_AMOUNT}", re.IGNORECASE),
    re.compile(rf"^{_AMOUNT}(?:$|[:,;.])", re.IGNORECASE),
    re.compile(rf"(?<![\w.,]){_AMOUNT} (?:slower|worse|larger|as slow)", re.IGNORECASE),
]
_PLACEHOLDERS = ("", "why", "reason")


def acceptances_in(log: str) -> list[Acceptance]:
    """Read what git prints for ``TRAILER_LOG``. A trailer without a reason accepts nothing."""
    return [
        Acceptance(name, reason.strip(), commit)
        for commit, _, message in (entry.partition(" ") for entry in log.split("\0"))
        for name, reason in _TRAILER_LINE.findall(message)
        if is_reason(reason)
    ]


def is_reason(text: str) -> bool:
    """False for the placeholder of a command that was pasted as it stood."""
    return "".join(filter(str.isalnum, text)).lower() not in _PLACEHOLDERS


def covers(acceptance: Acceptance, series: Series) -> bool:
    """True if it names the series. The name may end in some parameters: ``sort (size=10)``."""
    if names_series(acceptance.name, series.name, series.metric):
        return True
    labelled = _LABEL.fullmatch(acceptance.name)
    if labelled is None or not names_series(labelled[1], series.name, series.metric):
        return False
    spellings = {
        f"{key}={spell(value)}"
        for key, value in series.parameters.items()
        for spell in (str, as_text)
    }
    return _is_list_of(spellings, labelled[2])


def stated_size(acceptance: Acceptance) -> float | None:
    """Return the ratio that the reason states, as in "up to 20%" or "2x slower", if it has one."""
    for pattern in _STATED_SIZES:
        if found := pattern.search(acceptance.reason):
            return 1 + float(found[1]) / 100 if found[2] == "%" else max(1.0, float(found[1]))
    return None


def _is_list_of(items: set[str], text: str) -> bool:
    """An item may itself hold a comma, so the text cannot simply be split."""
    return text in items or any(
        _is_list_of(items - {item}, text.removeprefix(f"{item}, "))
        for item in items
        if text.startswith(f"{item}, ")
    )
