"""The shell that runs a command, set so that no crash within the command goes unnoticed."""

import re
import shutil
from pathlib import Path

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
