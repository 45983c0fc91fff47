"""The commit trailer that accepts a slowdown: ``Nightbench-Accept: NAME: reason``."""

import json
import re
from dataclasses import dataclass

from nightbench.history.patterns import names_series
from nightbench.model import Parameters

# Anywhere in the message, since a squash merge indents trailers or lists them.
_TRAILER = re.compile(
    r"^[ \t*-]*Nightbench-Accept:[ \t]*(\S.*?):[ \t]+(\S.*)$", re.IGNORECASE | re.MULTILINE
)
_LABEL = re.compile(r"(.+?) \((.+=.*)\)")
TRAILER_LOG = (
    "log",
    "-z",
    "--no-show-signature",
    "--format=%H %B",
    "-i",
    "--grep=Nightbench-Accept",
)
"""Git's arguments, before those that choose the commits."""
_PLACEHOLDERS = ("", "why", "reason")


@dataclass(frozen=True)
class Acceptance:
    name: str
    reason: str
    commit: str

    def covers(self, series_name: str, parameters: Parameters, metric: str | None = None) -> bool:
        """NAME is a pattern, which may end in some of the parameters: ``sort (size=10)``."""
        if names_series(self.name, series_name, metric):
            return True
        label = _LABEL.fullmatch(self.name)
        if label is None or not names_series(label[1], series_name, metric):
            return False
        given = {f"{key}={value}" for key, value in parameters.items()}
        # The gate's table spells a truth value as the settings file does.
        given |= {f"{key}={json.dumps(each)}" for key, each in parameters.items()}
        return given.issuperset(label[2].split(", "))


def acceptances_in(log: str) -> list[Acceptance]:
    """Of what ``TRAILER_LOG`` prints. A trailer without a reason accepts nothing."""
    return [
        Acceptance(name, reason.strip(), commit)
        for commit, _, message in (entry.partition(" ") for entry in log.split("\0"))
        for name, reason in _TRAILER.findall(message)
        if is_reason(reason)
    ]


def is_reason(text: str) -> bool:
    """False for the placeholder of a command that was pasted as it stood."""
    return "".join(filter(str.isalnum, text)).lower() not in _PLACEHOLDERS
