"""Starts a fork server: ``python main.py OPTIONS``."""

import os
import sys

if __name__ == "__main__":
    search_path = sys.path[:]
    # Until our own imports are done, the user's json.py must not stand in for Python's.
    sys.path.sort(key=lambda entry: not entry.startswith(os.__file__[: -len("/os.py")]))
    # Under a name of its own, since the user's interpreter may hold another Nightbench.
    package = sys.modules["_nightbench_worker"] = type(sys)("_nightbench_worker")
    package.__path__ = [__file__.rpartition("/")[0]]
    __import__("_nightbench_worker.server").server.main(sys.argv.pop(), search_path)
