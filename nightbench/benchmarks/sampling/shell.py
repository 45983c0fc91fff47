"""Puts values into a shell command so that they stay text.

A placeholder becomes a reference to an environment variable. The shell never parses what a
variable holds, whichever quotes surround it.
"""

import re
from collections.abc import Mapping

from nightbench.settings.benchmarks import PLACEHOLDER, as_text

_PREFIX = "NIGHTBENCH_PARAMETER_"
_TOKEN = re.compile(rf"{PLACEHOLDER.pattern}|\$\(\(?|(?<!\S)#.*|[\s\S]", re.ASCII)
_HERE_DOCUMENT = re.compile(
    r"""<<-?[ \t]*(?P<quote>['"\\]?)(?P<end>\w+)\b.*\n(?P<body>(?:.*\n)*?)\t*(?P=end)$""",
    re.MULTILINE,
)
_CLOSERS = {"'": "'", '"': '"', "`": "`", "(": ")", "$(": ")", "$((": "))"}
_REFERENCES = {"'": "'\"${%s}\"'", '"': "${%s}", "$((": "${%s}"}
_UNQUOTED_REFERENCE = '"${%s}"'


def variables(values: Mapping[str, object]) -> dict[str, str]:
    """The environment that a command from ``fill_command`` needs."""
    return {_PREFIX + name: as_text(each) for name, each in values.items() if name.isidentifier()}


def fill_text(text: str, values: Mapping[str, object]) -> str:
    """For text that no shell reads, such as a path."""
    return PLACEHOLDER.sub(lambda found: as_text(values.get(found[1], found[0])), text)


def fill_command(command: str, values: Mapping[str, object]) -> str:
    pieces: list[str] = []
    opened = [""]
    position = 0
    document = None
    while token := _TOKEN.match(command, position):
        inside = opened[-1]
        if document and position == document.start("body"):
            pieces.append(_fill_document(document, values))
            position, document = document.end("body"), None
        elif token[1] in values:
            pieces.append(_REFERENCES.get(inside, _UNQUOTED_REFERENCE) % (_PREFIX + token[1]))
            position = token.end()
        else:
            if inside not in _REFERENCES:
                document = document or _HERE_DOCUMENT.match(command, position)
            pieces.append(_track_quotes(token, opened))
            position += len(pieces[-1])
    return "".join(pieces)


def _track_quotes(token: re.Match[str], opened: list[str]) -> str:
    """Update the quotes and brackets that are open. Return the text that this has dealt with."""
    piece, inside = token[0], opened[-1]
    is_quoted = inside in ("'", '"')
    if is_quoted and piece.startswith("#"):  # No comment, then.
        return "#"
    if piece == "\\" and inside != "'":
        return token.string[token.start() : token.end() + 1]
    if inside and token.string.startswith(_CLOSERS[inside], token.start()):
        return _CLOSERS[opened.pop()]
    if piece in _CLOSERS and (not is_quoted or (inside == '"' and piece[0] in "$`")):
        opened.append(piece)
    return piece


def _fill_document(document: re.Match[str], values: Mapping[str, object]) -> str:
    if document["quote"]:  # The shell expands nothing in it.
        return document["body"]
    return fill_text(document["body"], {name: f"${{{_PREFIX}{name}}}" for name in values})
