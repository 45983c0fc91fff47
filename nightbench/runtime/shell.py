"""Shell commands: their placeholders, and the shell that runs them.

A placeholder becomes a reference to an environment variable, so its value stays text whichever
quotes surround it. The shell is set up so that a crash inside a command fails the command, and is
not measured as a speed-up.

A value is code only if the user hands it to ``eval`` or ``sh -c``. Other braces, as in
``awk '{print}'``, and quoted here-documents are left alone. The shell is ``/bin/sh``, or bash for a
command with a pipe. A failure that the command handles does not count: ``a || b``, the condition
of ``if`` or ``while``, and the writer in ``yes | head``. A background command counts only through
``wait $!``.
"""

import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}", re.ASCII)

_PREFIX = "NIGHTBENCH_PARAMETER_"
_TOKEN = re.compile(rf"{PLACEHOLDER.pattern}|\$\(\(?|(?<![^\s;&|])#.*|[\s\S]", re.ASCII)
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*((?:'.*?'|".*?"|[^\s;&|<>()])+)""")
_CLOSERS = {"'": "'", '"': '"', "`": "`", "(": ")", "$(": ")", "$((": "))"}
# The shell expands variables in a here-document, unless its delimiter is quoted.
_DOCUMENT, _LITERAL_DOCUMENT = "<<", "<<'"
_REFERENCES = {"'": "'\"${%s}\"'", '"': "${%s}", "$((": "${%s}"}
_UNQUOTED_REFERENCE = '"${%s}"'

_EXPRESSION = re.compile(r"\$\{.*?\}|\[\[\s.*?\s\]\]|\(\([^()]*\)\)", re.DOTALL)
_WORD_OR_OPERATOR = re.compile(r"&&|\|[|&]?|[<>]&|&>|[;&()\n]|[^\s;&|()<>]+")
_BLOCK_ENDS = {"{": "}", "if": "fi", "case": "esac"} | dict.fromkeys(
    ["for", "select", "while", "until"], "done"
)
_BEFORE_A_COMMAND = {
    *("&&", "||", "|", "|&", ";", "&", "\n", "(", ")", "{", "!"),
    *("if", "then", "elif", "else", "while", "until", "do", "time"),
}
# `set -e` ignores every failure to the left of `&&`. So that side becomes a command of its own,
# and a function hands its status on. In a condition, where `set -e` is off, nothing changes.
_DEFINE_STATUS = "_last_status() { return $?; }; "
_CHECKED_AND = "; _last_status; _last_status &&"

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


def as_text(value: object) -> str:
    """Return a value as the settings file spells it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def variables(values: Mapping[str, object]) -> dict[str, str]:
    """Return the environment variables that a command from ``fill_command`` needs."""
    return {_PREFIX + name: as_text(value) for name, value in values.items() if name.isidentifier()}


def fill_text(text: str, values: Mapping[str, object]) -> str:
    """Fill the placeholders of text that no shell reads, such as a path."""
    return PLACEHOLDER.sub(lambda found: as_text(values.get(found[1], found[0])), text)


def fill_command(command: str, values: Mapping[str, object]) -> str:
    """Replace each placeholder with a reference to its variable."""
    pieces = []
    for piece, opened in _scan(command):
        placeholder = PLACEHOLDER.fullmatch(piece)
        if opened[-1] == _DOCUMENT:
            piece = fill_text(piece, {name: f"${{{_PREFIX}{name}}}" for name in values})
        elif placeholder and placeholder[1] in values and opened[-1] != _LITERAL_DOCUMENT:
            piece = _REFERENCES.get(opened[-1], _UNQUOTED_REFERENCE) % (_PREFIX + placeholder[1])
        pieces.append(piece)
    return "".join(pieces)


def strict_shell(command: str) -> list[str]:
    """Return the arguments that run ``command``. The last two are ``-c`` and the script."""
    options = "set -e; "
    if "&&" in command:
        options += _DEFINE_STATUS
        for position in sorted(_unhandled_ands(command), reverse=True):
            command = command[:position] + _CHECKED_AND + command[position + 2 :]
    bash = shutil.which("bash") if _PIPE.search(command) else None
    if bash is None:
        return ["/bin/sh", "-c", options + command]
    options += "shopt -s inherit_errexit 2>/dev/null || :; "  # As in sh. It needs bash 4.4.
    if Path("/bin/sh").resolve().name == "dash":
        options += "shopt -s xpg_echo; "  # echo reads backslashes as it does without a pipe.
    if _PIPE_WITH_ALTERNATIVE.search(command):
        options += "set -o pipefail; "  # In `a | b || c`, c handles a failure of a too.
    return [bash, "--norc", "-c", f"{options}{_CHECK_PIPES} {command}\n\nexit $?"]


def _scan(command: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield each piece of a command, with the quotes and brackets that are open before it."""
    opened = [""]
    delimiters: list[str] = []
    position = 0
    while token := _TOKEN.match(command, position):
        around = tuple(opened)
        is_code = opened[-1] not in _REFERENCES
        if is_code and (document := _HERE_DOCUMENT.match(command, position)):
            delimiters.append(document[1])
        piece = _track_quotes(token, opened)
        yield piece, around
        position += len(piece)
        while is_code and piece == "\n" and delimiters:
            delimiter = delimiters.pop(0)
            word = re.sub(r"""['"\\]""", "", delimiter)
            last_line = re.compile(rf"^\t*{re.escape(word)}$\n?", re.MULTILINE)
            end = found.end() if (found := last_line.search(command, position)) else len(command)
            yield command[position:end], (_DOCUMENT if word == delimiter else _LITERAL_DOCUMENT,)
            position = end


def _track_quotes(token: re.Match[str], opened: list[str]) -> str:
    """Update the quotes and brackets that are open, and return the text that was consumed."""
    piece, inside = token[0], opened[-1]
    is_quoted = inside in ("'", '"')
    if is_quoted and piece.startswith("#"):  # It starts no comment.
        return "#"
    if piece == "\\" and inside != "'":
        return token.string[token.start() : token.end() + 1]
    if inside and token.string.startswith(_CLOSERS[inside], token.start()):
        return _CLOSERS[opened.pop()]
    if piece in _CLOSERS and (not is_quoted or (inside == '"' and piece[0] in "$`")):
        opened.append(piece)
    return piece


def _syntax_only(command: str) -> str:
    """Return a string of the same length, with quoted text, comments and expressions blanked."""
    pieces = []
    for piece, opened in _scan(command):
        is_text = opened[-1] in ("'", '"') and not (piece == "$(" and opened[-1] == '"')
        if opened[-1] in (_DOCUMENT, _LITERAL_DOCUMENT) or piece == "\\\n":
            piece = " " * len(piece)
        elif is_text or piece[0] == "\\" or {"`", "$(("} & {piece, *opened}:
            piece = "_" * len(piece)
        elif piece[0] == "#":
            piece = " " * len(piece)
        pieces.append(piece)
    return _EXPRESSION.sub(lambda found: "_" * len(found[0]), "".join(pieces))


@dataclass
class _Block:
    """A compound command that is being read, with the ``&&`` operators of its current list."""

    end: str
    ands: list[int] = field(default_factory=list)


def _unhandled_ands(command: str) -> Iterator[int]:
    """Yield the position of each ``&&`` whose list has no later ``||``, and no ``&`` at its end."""
    blocks, previous, starts_command = [_Block("")], "", True
    for token in _WORD_OR_OPERATOR.finditer(_syntax_only(command)):
        word, block = token[0], blocks[-1]
        is_syntax = starts_command or word[0] in ";&|()\n"
        if word == "\n" and previous in ("&&", "||", "|", "|&"):
            continue
        if word == "&&":
            block.ands.append(token.start())
        elif word in ("||", "&"):
            block.ands.clear()
        elif word in (";", "\n"):
            yield from block.ands
            block.ands.clear()
        elif is_syntax and word == block.end:
            yield from blocks.pop().ands
        elif word == "(" or (is_syntax and word in _BLOCK_ENDS):
            blocks.append(_Block(_BLOCK_ENDS.get(word, ")")))
        previous = word
        starts_command = is_syntax and (word in _BEFORE_A_COMMAND or word == block.end)
    yield from blocks[0].ands
