"""The options and messages that pass between the scorer and its workers, through marshal."""

import marshal
import socket
import struct
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, get_args

from nightbench.errors import InputError
from nightbench.reward.databases import DatabaseVersion

Pair = tuple[DatabaseVersion, str, str]
"""A database, the gold statement and the predicted one."""

Details = tuple[float, str | None] | None
"""The soft F1 and the result's hash, if the method asks for either and there are rows to judge."""

Verdict = tuple[str, str, bool, bool, Any]
"""The status, the message, whether the gold is empty, whether a rerun must give the same, and
the details. A method that fetches gets the packed column names and rows in their place, and one
that exports gets the databases."""

StageTimes = tuple[float, float, float]
"""Seconds spent preparing, planning and executing."""
# A worker notes its place in shared memory, where the scorer finds it if the worker is killed.
PLACE_BYTES = 16
PAIR_NUMBER, PHASE, GOLD_IS_EMPTY = range(3)
WAITING, RUNNING_GOLD, RUNNING_PREDICTION, COMPARING, GENERATING = range(5)
COMPARISON_CPU_S = 30.0
"""The CPU limit for comparing two results. A million rows take longer than most timeouts."""
GENERATION_CPU_S = 30.0
"""The CPU limit for generating one gold's databases, which usually takes a tenth of a second."""
ON_GENERATED_DATABASE = "on generated database"
"""With the database's number, this begins the message of a mismatch that it exposed."""
_LENGTH = struct.Struct("Q")
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
Mode = Literal["spider", "bird", "strict"]
MODES = get_args(Mode)
MAX_CHARACTERS = 4_000_000
"""The length limit of a completion or a gold statement."""
RANGES: dict[str, tuple[Any, float, float]] = {
    "timeout_s": (Real, 0.001, 86_400),
    "float_tolerance": (Real, 0, 0.5),
    "max_rows": (Integral, 1, 2**40),
    # Below this, a worker has no room for Python and SQLite themselves.
    "memory_bytes": (Integral, 256 * 2**20, 2**50),
    "cache_bytes": (Integral, 0, 2**50),
    "extra_databases": (Integral, 0, 256),
    "empty_gold_databases": (Integral, 0, 256),
}


class Method(NamedTuple):
    """How the statements of one batch are run."""

    cache: bool = True
    prepare_first: bool = False
    plan_first: bool = False
    soft_f1: bool = False
    hash_results: bool = False
    fetch: bool = False
    """Whether to return each prediction's rows, instead of comparing them with a gold's."""
    generate: bool = True
    """Whether generated databases are used, if the options ask for any."""
    export: bool = False
    """Whether to return the content of each gold's generated databases, instead of judging."""


def send(channel: socket.socket, message: Any) -> None:
    body = marshal.dumps(message)
    channel.sendall(_LENGTH.pack(len(body)) + body, _NO_SIGPIPE)


def receive(channel: socket.socket) -> Any:
    (length,) = _LENGTH.unpack(_read(channel, _LENGTH.size))
    return marshal.loads(_read(channel, length))


def _read(channel: socket.socket, length: int) -> bytes:
    parts = []
    while length:
        part = channel.recv(length)
        if not part:
            raise ConnectionResetError("the other process has gone")
        parts.append(part)
        length -= len(part)
    return b"".join(parts)


@dataclass(frozen=True)
class Options:
    """The scorer's options. The settings and the flags take their defaults from here."""

    mode: str = "spider"
    timeout_s: float = 2.0
    float_tolerance: float = 0.0
    max_rows: int = 1_000_000
    memory_bytes: int = 2 * 2**30
    cache_bytes: int = 256 * 2**20
    extra_databases: int = 0
    empty_gold_databases: int = 0

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise InputError(f"there is no mode {self.mode!r}", remedy=f"Use {', '.join(MODES)}.")
        for name, (kind, least, most) in RANGES.items():
            value = getattr(self, name)
            if not (isinstance(value, kind) and least <= value <= most):
                noun = "a whole number" if kind is Integral else "a number"
                raise InputError(
                    f"{name} is {value!r}", remedy=f"Give {noun} from {least:,} to {most:,}."
                )
            # NumPy's numbers cannot be sent to a worker.
            object.__setattr__(self, name, int(value) if kind is Integral else float(value))

    @property
    def over_time(self) -> str:
        return f"stopped after {self.timeout_s:g} s of CPU time"

    @property
    def over_memory(self) -> str:
        return f"it needs more than {self.memory_bytes // 2**20:,} MiB of memory"
