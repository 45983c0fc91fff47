"""Shell commands: their placeholders, and the shell that runs them.

A placeholder becomes a reference to an environment variable. The shell never parses what a
variable holds, whichever quotes surround it.
"""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path

PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}", re.ASCII)

_PREFIX = "NIGHTBENCH_PARAMETER_"
_TOKEN = re.compile(rf"{PLACEHOLDER.pattern}|\$\(\(?|(?<!\S)#.*|[\s\S]", re.ASCII)
_HERE_DOCUMENT = re.compile(
    r"""<<-?[ \t]*(?P<quote>['"\\]?)(?P<end>\w+)\b.*\n(?P<body>(?:.*\n)*?)\t*(?P=end)$""",
    re.MULTILINE,
)
_CLOSERS = {"'": "'", '"': '"', "`": "`", "(": ")", "$(": ")", "$((": "))"}
_REFERENCES = {"'": "'\"${%s}\"'", '"': "${%s}", "$((": "${%s}"}
_UNQUOTED_REFERENCE = '"${%s}"'


def as_text(value: object) -> str:
    """Return a value as the settings file spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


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


_PIPE = re.compile(r"(?<!\|)\|(?!\|)")
_PIPE_WITH_ALTERNATIVE = re.compile(rf"{_PIPE.pattern}[^;\n]*\|\|")

# Not pipefail: `yes | head` ends its writer with SIGPIPE (141), and `yes | head && work` would
# then skip the work. So each pipe that seems to have succeeded is checked before the next command.
# It is made one line, so that the shell's messages give the command's own line numbers.
_CHECK_PIPES = """
_check_pipe() {
  [ "$1${!#}" = 00 ] || return 0;
  for _status; do case $_status in 0|141) ;; *) trap - DEBUG EXIT; exit "$_status";; esac; done;
};
_check='_check_pipe "$?" "${PIPESTATUS[@]}"';
_in_subshells='[ $BASH_SUBSHELL = ${_depth:-0} ] || { _depth=$BASH_SUBSHELL; trap "$_check" 0; }';
set -T;
trap "$_check; $_in_subshells" DEBUG;
""".replace("\n", " ")


def strict_shell(command: str) -> list[str]:
    """The arguments that run ``command``. The last is the script, and the one before it ``-c``."""
    bash = shutil.which("bash") if _PIPE.search(command) else None
    if bash is None:
        return ["/bin/sh", "-c", f"set -e; {command}"]
    options = "set -e; "
    if Path("/bin/sh").resolve().name == "dash":
        options += "shopt -s xpg_echo; "  # echo reads backslashes as it does without a pipe.
    if _PIPE_WITH_ALTERNATIVE.search(command):
        options += "set -o pipefail; "  # In `a | b || c`, c answers for a too.
    return [bash, "--norc", "-c", f"{options}{_CHECK_PIPES} {command}\n\nexit $?"]
