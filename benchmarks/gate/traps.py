"""Changes that measuring on one core at once would hide, or trip over."""

import socket

_SPIN = """
def spin(count):
    total = 0
    for number in range(count):
        total += number * number % 7
"""
_PARALLEL = """
import hashlib
from concurrent.futures import ThreadPoolExecutor
BLOCK = bytes(2**24)
def work():
    with ThreadPoolExecutor({threads}) as pool:
        list(pool.map(hashlib.blake2b, [BLOCK] * 4))
"""
_SLEEPING = "import time" + _SPIN + "def work():\n    spin(800_000)\n    time.sleep({seconds})\n"
_LISTENING = (
    "import socket"
    + _SPIN
    + "def work():\n    with socket.create_server(('127.0.0.1', {port})):\n        spin({count})\n"
)


def traps() -> dict[str, tuple[str, str, bool]]:
    """Each has its source before and after, and whether that is slower."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    listening, slower = (_LISTENING.format(port=port, count=count) for count in (800_000, 920_000))
    return {
        "a sleep of 8 ms": (_SLEEPING.format(seconds=0), _SLEEPING.format(seconds=0.008), True),
        "two threads become one": (_PARALLEL.format(threads=2), _PARALLEL.format(threads=1), True),
        "a fixed port, 15% more work": (listening, slower, True),
        "a fixed port, unchanged": (listening, f"{listening}# Changed.\n", False),
    }
