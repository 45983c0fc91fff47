"""Shows a shard's process every file that its workers open, also in C code and child processes.

A worker installs a seccomp filter, which its children inherit. Linux then holds each system call
that names a file until the shard's process has seen it, and lets it go on unchanged. That takes no
privilege and no compiler, but Linux 5.8, and it keeps setuid programs from gaining their rights.
"""

import ctypes
import fcntl
import os
import platform
import re
import socket
import struct
from contextlib import suppress
from pathlib import Path

from nightbench.trials.sources.model import Kind
from nightbench.trials.sources.recorder import Recorder, absolute_path

# For each machine: its audit code, the number of seccomp(2), and the calls that are watched.
_MACHINES = {
    "x86_64": (
        0xC000003E,
        317,
        {2: "open", 85: "creat", 257: "openat", 437: "openat2", 59: "execve", 322: "execveat"}
        | {82: "rename", 264: "renameat", 316: "renameat", 83: "mkdir", 258: "mkdirat"}
        | {89: "readlink", 267: "readlinkat", 80: "chdir", 88: "symlink", 266: "symlinkat"}
        | {86: "link", 265: "linkat", 42: "connect"},
    ),
    "aarch64": (
        0xC00000B7,
        277,
        {56: "openat", 437: "openat2", 221: "execve", 281: "execveat"}
        | {38: "renameat", 276: "renameat", 34: "mkdirat", 203: "connect"}
        | {78: "readlinkat", 49: "chdir", 36: "symlinkat", 37: "linkat"},
    ),
}
_ARCHITECTURE, _SECCOMP, _CALLS = _MACHINES.get(platform.machine(), (0, 0, {}))
_OLDEST_LINUX = [5, 8]

# These are from linux/seccomp.h, linux/filter.h and linux/prctl.h.
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_SPEC_ALLOW, _NEW_LISTENER = 4, 8
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_INSTRUCTION = struct.Struct("HBBI")
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")
_AT_FDCWD = -100
_PATH_MAX = 4096


def start_tracing() -> int | None:
    """Filter this process, and return the descriptor for ``answer``, or None if Linux cannot."""
    release = [int(part) for part in re.findall(r"\d+", platform.release())[:2]]
    if platform.system() != "Linux" or not _CALLS or release < _OLDEST_LINUX:
        return None
    program = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, len(_CALLS) + 2, _ARCHITECTURE),
        (_LOAD, 0, 0, 0),
        *((_JUMP_IF_EQUAL, len(_CALLS) - at, 0, number) for at, number in enumerate(_CALLS)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
    ]
    code = ctypes.create_string_buffer(b"".join(_INSTRUCTION.pack(*line) for line in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    libc.prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    arguments = map(ctypes.c_long, (_SECCOMP, _SET_MODE_FILTER, _SPEC_ALLOW | _NEW_LISTENER))
    listener: int = libc.syscall(*arguments, header)
    return listener if listener >= 0 else None


def answer(listener: int, recorder: Recorder, worker: int) -> None:
    """Record the call that waits, and let it go on. ``worker`` is the filtered process's id."""
    packed = bytearray(_NOTIFICATION.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, packed)
    except (FileNotFoundError, InterruptedError):  # A signal has ended the call.
        return
    identifier, thread, _, number, architecture, _, *arguments = _NOTIFICATION.unpack(packed)
    is_known = architecture == _ARCHITECTURE
    try:
        if is_known:
            _Caller(thread, worker, recorder).record(_CALLS[number], arguments)
    except (OSError, OverflowError, RuntimeError, struct.error):
        is_known = False
    with suppress(FileNotFoundError):  # The caller is gone, and its call with it.
        fcntl.ioctl(listener, _SEND, _RESPONSE.pack(identifier, 0, 0, _CONTINUE))
        if not is_known:
            recorder.unknown("a program that cannot be traced")


class _Caller:
    """A thread that waits in a system call."""

    def __init__(self, thread: int, worker: int, recorder: Recorder) -> None:
        self._thread, self._worker, self._recorder = thread, worker, recorder

    def record(self, call: str, arguments: list[int]) -> None:
        match call, arguments:
            case "open", [path, flags, *_]:
                self._open(self._path(path), flags)
            case "openat", [base, path, flags, *_]:
                self._open(self._path(path, base), flags)
            case "openat2", [base, path, how, *_]:
                self._open(self._path(path, base), *struct.unpack("Q", self._read(how, 8)))
            case "execve" | "link", [path, *_]:
                self._open(self._path(path), os.O_RDONLY)
            case "execveat" | "linkat", [base, path, *_]:
                self._open(self._path(path, base), os.O_RDONLY)
            case "connect", [_, address, *_]:
                self._connect(address)
            case _:
                self._record_name(call, arguments)

    def _record_name(self, call: str, arguments: list[int]) -> None:
        """Record a call that makes a new name, or resolves one."""
        match call, arguments:
            case ("creat", [path, *_]) | ("rename", [_, path, *_]):
                self._recorder.created(self._path(path))
            case "renameat", [_, _, base, path, *_]:
                self._recorder.created(self._path(path, base))
            case ("mkdir", [path, *_]) | ("symlink", [_, path, *_]):
                self._recorder.made(self._path(path))
            case ("mkdirat", [base, path, *_]) | ("symlinkat", [_, base, path, *_]):
                self._recorder.made(self._path(path, base))
            case "readlink" | "chdir", [path, *_]:
                self._recorder.resolved(self._path(path))
            case "readlinkat", [base, path, *_]:
                self._recorder.resolved(self._path(path, base))

    def _connect(self, address: int) -> None:
        (family,) = struct.unpack("H", self._read(address, 2))
        if family in (socket.AF_INET, socket.AF_INET6):
            self._recorder.connected(None)
        elif family == socket.AF_UNIX and self._read(address + 2, 1) != b"\0":
            self._recorder.connected(self._path(address + 2))

    def _open(self, path: str, flags: int) -> None:
        if flags & os.O_PATH or flags & os.O_TMPFILE == os.O_TMPFILE:
            return
        if not flags & os.O_DIRECTORY:
            self._recorder.opened(path, flags)
        elif not self._may_search_for_modules(path):
            self._recorder.listed(path)
        # The worker's own Python reports the listings that are not for an import.
        elif not Path(f"/proc/{self._worker}/task/{self._thread}").exists():
            self._recorder.listed(path, Kind.IMPORT_FOLDER)

    def _may_search_for_modules(self, folder: str) -> bool:
        program = Path(f"/proc/{self._thread}/exe").readlink().name
        return program.startswith("python") and self._recorder.may_hold_modules(folder)

    def _read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self._thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def _path(self, address: int, base: int = _AT_FDCWD) -> str:
        path = os.fsdecode(self._read(address, _PATH_MAX).partition(b"\0")[0])
        if path.startswith("/"):
            return absolute_path(path, "/")
        base = ctypes.c_int(base).value
        link = "cwd" if base == _AT_FDCWD else f"fd/{base}"
        return absolute_path(path, str(Path(f"/proc/{self._thread}/{link}").readlink()))
