"""A script that takes one sample of a Python function: ``python function_runner.py REQUEST``.

It runs in the team's interpreter, which may be older than ours and lack Nightbench, and whatever
it imports counts towards the function's memory. So it keeps to a little of the standard library.
"""

from __future__ import annotations

import os
import sys

# Until our own imports are done, a json.py of the team's must not stand in for Python's.
_SEARCH_PATH = sys.path[:]
sys.path.sort(key=lambda entry: not entry.startswith(os.__file__[: -len("/os.py")]))

import gc  # noqa: E402
import importlib.util  # noqa: E402
import json  # noqa: E402
from pathlib import Path  # noqa: E402

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_OWN_FOLDER = Path(__file__).resolve().parent
_UNTIMED = {"wall_s": 0.0, "cpu_s": 0.0, "observed": []}


def _load_script(path: str | Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"_nightbench_{Path(path).stem}", path)
    assert spec
    assert spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _Runner:
    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request
        self._loading = _load_script(_OWN_FOLDER / "function_loading.py")
        self._calling = _load_script(_OWN_FOLDER / "function_calling.py")
        self._probes = [(_load_script(each["script"]), each) for each in request["probes"]]
        self._plugins = {
            part: (_load_script(request[part]["script"]), request[part]["options"])
            for part in ("adapter", "profiler", "question")
            if request.get(part)
        }
        self._answer: dict[str, Any] = {}

    def answer(self) -> dict[str, Any]:
        others = [entry for entry in _SEARCH_PATH if Path(entry).resolve() != _OWN_FOLDER]
        sys.path[:] = [str(Path.cwd()), str(Path.cwd() / "src"), *others]
        revision = [Path(folder) for folder in self._request["revision"]]
        if revision:
            self._loading.redirect_search_path(*revision)
        if "question" in self._plugins:
            script, options = self._plugins["question"]
            return {"answer": script.answer(options)}
        for start, options in self._hooks("start"):
            start(options)
        if "adapter" in self._plugins:
            script, options = self._plugins["adapter"]
            reason = script.serve(options, self._request["parameters"], self._measure)
            if not self._answer:
                return {"skipped": reason} if isinstance(reason, str) else {}
        else:
            self._serve_function()
        if revision:
            self._loading.refuse_strays(*revision)
        return self._answer

    def _serve_function(self) -> None:
        request, loading = self._request, self._loading
        function = loading.load(request["function"])
        setup = request["setup"] and loading.load(request["setup"])
        parameters = request["parameters"]
        for_setup = loading.accepted(setup, parameters) if setup else {}
        if for_setup:
            # A parameter that only the set-up takes is no error; one that neither takes is.
            unwanted = for_setup.keys() - loading.accepted(function, parameters).keys()
            parameters = {name: each for name, each in parameters.items() if name not in unwanted}
        if request.get("only_check"):
            if setup:
                loading.check_call(setup, [0], for_setup)
            loading.check_call(function, [0, 1] if setup else [0], parameters)
            self._answer = {"checked": True}
            return
        prepared = self._calling.prepared_by(setup, for_setup) if setup else None
        self._measure(function, [] if prepared is None else [prepared], parameters)

    def _measure(
        self,
        function: Any,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
        before_each: Callable[[], Any] | None = None,
        calls: int | None = None,
        warmup: int | None = None,
    ) -> Any:
        request = self._request
        caller = self._calling.Caller(
            function,
            args,
            kwargs or {},
            before_each,
            synchronizers=[synchronize for synchronize, _ in self._hooks("synchronize")],
            keeps_result="adapter" in self._plugins or bool(self._hooks("observe_result")),
        )
        warmup = request["warmup"] if warmup is None else warmup
        if "without_calls" in request and "adapter" in self._plugins:
            warmup = max(1, warmup)  # A test asserts on the result, in both counted runs.
        warmed = caller.run(warmup)
        if "adapter" in self._plugins:
            # Or the full collection that a suite's start-up is due falls into every sample.
            gc.collect()
        # No answer until the calls are done, since a suite's member may skip itself in one.
        manner = {"is_fixed": bool(calls) or not warmup, "prepares": bool(before_each)}
        calls = calls or request["calls"]
        if "profiler" in self._plugins:
            script, options = self._plugins["profiler"]
            calls = calls or caller.fill_sample()[0]
            self._answer = {"answer": script.profile(caller.run, calls, options)}
            return caller.call() if "adapter" in self._plugins else None
        if request.get("without_calls"):
            for _ in range(calls):
                caller.prepare()
            self._answer = dict(manner, calls=calls, **_UNTIMED)
            return warmed.result
        if request.get("marks"):
            result = self._run_between_marks(caller, calls, is_plain=not before_each)
            self._answer = dict(manner, calls=calls, **_UNTIMED)
            return result
        self._meet(b"r")
        calls, stopwatch = (calls, caller.run(calls)) if calls else caller.fill_sample()
        self._meet(b"d")
        self._answer = dict(
            manner,
            calls=calls,
            wall_s=stopwatch.wall_s / calls,
            cpu_s=stopwatch.cpu_s / calls,
            observed=self._observe(caller, stopwatch.result) if request.get("observe") else [],
        )
        return stopwatch.result

    def _run_between_marks(self, caller: Any, calls: int, is_plain: bool) -> Any:
        """See counting.py. With untimed work between the calls, marks are of no use."""
        compile("", "", "exec")  # The first one costs nine million instructions.
        before = _mark()
        result = caller.run(calls).result
        after = _mark()
        if is_plain:
            Path(self._request["marks"]).write_text(f"{before} {after} {os.getpid()}")
        return result

    def _observe(self, caller: Any, result: Any) -> list[Any]:
        found = []
        for name, argument in (("observe_result", result), ("observe", caller.call)):
            for observe, options in self._hooks(name):
                found += observe(argument, options)
        return found

    def _meet(self, news: bytes) -> None:
        """Tell Nightbench where we are, and wait for it, if it watches the timed part."""
        if pipes := self._request.get("pipes"):
            os.write(pipes[1], news)
            os.read(pipes[0], 1)

    def _hooks(self, name: str) -> list[tuple[Any, Any]]:
        having = [(script, probe) for script, probe in self._probes if hasattr(script, name)]
        return [(getattr(script, name), probe["options"]) for script, probe in having]


def _mark() -> int:
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return child


def _place_of(error: Exception) -> str:
    """The innermost line of the team's own code, which says more than one in a library."""
    libraries = (str(Path(os.__file__).parent), str(_OWN_FOLDER.parent), "<")
    place, entry = "", error.__traceback__
    while entry:
        file = entry.tb_frame.f_code.co_filename
        if not file.startswith(libraries) and "site-packages" not in file:
            place = f" ({os.path.relpath(file)}, line {entry.tb_lineno})"
        entry = entry.tb_next
    return place


if __name__ == "__main__":
    try:
        asked = json.loads(sys.argv.pop())
        Path(asked["answer"]).write_text(json.dumps(_Runner(asked).answer()))
    except Exception as error:
        sys.stdout.flush()
        sys.exit(f"{type(error).__name__}: {error}{_place_of(error)}")
