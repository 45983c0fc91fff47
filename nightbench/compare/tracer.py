"""A plugin that runs a benchmark at the head, and reports the first difference that it reaches.

It runs in the user's interpreter, which may be Python 3.9, and uses only the standard library.
Edited functions get a call added to their bodies as they are imported. So they are seen in every
thread, and the rest of the program runs at full speed. Audit events show files and processes.
"""

# Paths are text, since pathlib is too slow for a hook. Python 3.9 has no strict zip.
# ruff: noqa: PTH100, PTH118, PTH119, PTH120, PTH123, B905

from __future__ import annotations

import ast
import builtins
import json
import os
import resource
import sys
import threading
import time
from collections import Counter
from importlib.machinery import EXTENSION_SUFFIXES, FileFinder, SourceFileLoader
from types import CodeType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from types import FrameType
    from typing import Any

_ENOUGH_CALLS = 128
_SHORTEST_TRACE_S = 0.02
_CO_OPTIMIZED = 1
"""Set for the code of a function, and not for that of a module or a class."""
_MARKER = "__nightbench_reached__"
_OUR_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_COMMON_NAMES = {name for kind in (str, list, dict, set) for name in dir(kind)}
_READING_EVENTS = {"open", "os.link", "os.rename", "sqlite3.connect"}
_LISTING_EVENTS = {"os.listdir", "os.scandir"}
_PROCESS_EVENTS = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.forkpty"}
_COMPILED_EVENTS = {"ctypes.dlsym", "sqlite3.connect"}
# These list a folder only to find modules in it. They then open or look up the ones they want.
_MODULE_FINDERS = ("<frozen importlib", "/importlib/metadata", "/importlib_metadata/", "/_pytest/")
_PYTEST_FILES = ("/conftest.py", "/__init__.py", "/setup.py", ".ini", ".toml", ".cfg")
# These run git and the like to describe the machine, and never as part of a benchmark.
_HARNESSES = ("/pytest_benchmark/utils.py", "/cpuinfo/")
_DOCSTRING_METHODS = (
    *("__getattribute__", "__hash__", "__eq__", "__len__", "__iter__", "__getitem__"),
    *("__contains__", "__str__", "__repr__", "__format__", "__add__", "__mod__", "__mul__"),
)

_tracers: list[Tracer] = []


def start(options: dict[str, Any]) -> None:
    with open(options["changes"], "rb") as file:
        _tracers.append(Tracer({**options, **json.load(file)}))
    _tracers[0].install()


def before_setup(options: dict[str, Any]) -> None:
    _tracers[0].children_before = _work_of_children()


def profile(
    run: Callable[[int], object], calls: int | None, options: dict[str, Any]
) -> dict[str, Any]:
    """Call the benchmark until it reaches a difference, or often enough to show a rare branch.

    Timing may make more than ``calls``, so this does too. A benchmark that then fails is measured.
    """
    tracer = _tracers[0]
    started, made = time.monotonic(), 1
    executed = tracer.executed_by(run)
    while not tracer.reason:
        spent_s = time.monotonic() - started
        is_enough = made >= _ENOUGH_CALLS and spent_s > _SHORTEST_TRACE_S
        # However slow the first call was, the second may take another path, as behind a cache.
        if is_enough or (made > 1 and spent_s > options["seconds"]):
            break
        batch = made // 4 + 1
        run(batch)
        made += batch
    tracer.check_names(executed)
    tracer.check_process()
    return {"reason": tracer.reason}


class Tracer:
    def __init__(self, options: dict[str, Any]) -> None:
        self.reason: str | None = None
        """The first difference that was reached, or the first cause for doubt."""
        self.children_before: int | None = 0
        self._base, self._head = options["base"], options["head"]
        self._edited, self._one_sided, self._data = (
            {os.path.join(self._head, name) for name in options[key]}
            for key in ("edited", "one_sided", "data")
        )
        self._differing = self._edited | self._one_sided
        self._folders = {os.path.dirname(path) for path in self._differing}
        self._modules = set(map(_module_path, self._one_sided))
        self._names: dict[str, str] = {}
        """What an executed function may name without running it, with the reason to report."""
        self._marked: list[CodeType] = []
        self._busy = threading.local()
        """Set while the tracer itself uses a file, in each thread."""
        self._calls_compiled_code = False

    def reach(self, reason: str) -> None:
        self.reason = self.reason or reason

    def install(self) -> None:
        setattr(builtins, _MARKER, self.reach)
        for module in _loaded_modules():
            self._read(module.get("__file__"))
        get_code, find_spec = SourceFileLoader.get_code, FileFinder.find_spec

        def get_marked_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            # A subclass may rewrite the source. Its module counts as differing throughout.
            if type(loader) is SourceFileLoader and not self.reason:
                path = self._resolve(loader.path)
                if path in self._edited and (code := self._compile(path, loader.path)):
                    return code
                if not path.startswith(self._head + os.sep):
                    self._import_installed(name)
            return get_code(loader, name)

        def find_watched_spec(finder: FileFinder, name: str, target: Any = None) -> Any:
            self._look_for_module(os.path.join(finder.path, name.rpartition(".")[2]))
            return find_spec(finder, name, target)

        SourceFileLoader.get_code = get_marked_code  # type: ignore[assignment]
        FileFinder.find_spec = find_watched_spec  # type: ignore[assignment]
        self._watch_unaudited_calls()
        sys.addaudithook(self._audit)

    def executed_by(self, run: Callable[[int], object]) -> list[CodeType]:
        """Make one call, and return the functions of the head's own files that it executed."""
        executed: dict[int, CodeType] = {}

        def record(frame: FrameType, event: str, argument: object) -> None:
            executed[id(frame.f_code)] = frame.f_code
            if self.reason:
                sys.settrace(None)

        if self._data or any(path.endswith(".py") for path in self._edited):
            threading.settrace(record)
            sys.settrace(record)
        try:
            run(1)
        finally:
            sys.settrace(None)
            threading.settrace(None)
        functions = [code for code in list(executed.values()) if code.co_flags & _CO_OPTIMIZED]
        files = {code.co_filename for code in functions}
        own = {file for file in files if self._resolve(file).startswith(self._head + os.sep)}
        return [code for code in functions if code.co_filename in own]

    def check_names(self, executed: list[CodeType]) -> None:
        """Look for an edit or a data file that a function names on a branch not taken."""
        data = {os.path.basename(path): path for path in self._data}
        for code in executed:
            for name in self._names.keys() & code.co_names:
                self.reach(self._names[name])
            texts = {os.path.basename(text) for text in code.co_consts if type(text) is str}
            for name in texts & data.keys():
                self.reach(f"it may read {self._name(data[name])}")

    def check_process(self) -> None:
        """Look for what no event shows: processes and reads that compiled code may have made."""
        if (work := _work_of_children()) is None or work != self.children_before:
            self.reach("it starts a process")
        for entry in sys.path:
            self._look_for_module(entry)
        for module in _loaded_modules() if self._data else ():
            file = str(module.get("__file__"))
            is_standard = os.path.basename(os.path.dirname(file)) == "lib-dynload"
            if file.endswith(tuple(EXTENSION_SUFFIXES)) and not is_standard:
                self._calls_compiled_code = True
            for folder in module.get("__path__") or () if "__spec__" in module else ():
                if (prefix := self._resolve(folder) + os.sep).startswith(self._head):
                    for path in (path for path in self._data if path.startswith(prefix)):
                        self.reach(f"it imports the package that holds {self._name(path)}")
        if self._calls_compiled_code and self._data:
            self.reach(f"its compiled code may read {self._name(min(self._data))}")

    def _compile(self, path: str, filename: str) -> CodeType | None:
        """Return an edited module's code, which reports the edits that are reached."""
        name = self._name(path)
        self._busy.reading = True
        try:
            with open(os.path.join(self._base, name), "rb") as old, open(path, "rb") as new:
                old_source, source = old.read(), new.read()
            before, after = _Module(old_source), _Module(source)
        except (OSError, SyntaxError, ValueError, RecursionError):
            return None  # Executing code that was not marked counts as reading its file.
        finally:
            self._busy.reading = False
        if before.outside != after.outside or before.docstrings.keys() - after.docstrings.keys():
            self.reach(f"it imports {name}, which differs outside its functions")
            return None
        tree = ast.parse(source, filename)
        functions = _outermost_functions(tree)
        for function, old_body, body in zip(functions, before.bodies, after.bodies):
            if old_body != body:
                _mark(function, f"it runs {function.name} in {name}")
                if function.name not in _COMMON_NAMES:
                    self._names[function.name] = f"it may call {function.name} in {name}"
        code = compile(tree, filename, "exec", dont_inherit=True)
        if reworded := {text for _, text in after.docstrings.items() - before.docstrings.items()}:
            self._names["__doc__"] = reason = f"it reads a docstring in {name}"
            if after.reads_docstrings:
                self.reach(reason)
            code = _with_docstrings(code, reworded, _watched_text(lambda: self.reach(reason)))
        self._marked.append(code)
        return code

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self.reason:
            return
        if event in _COMPILED_EVENTS and not _caller().startswith(_OUR_FOLDER):
            self._calls_compiled_code = True
        if event in _READING_EVENTS:
            if not getattr(self._busy, "reading", False):
                self._read(arguments[0])
        elif event == "exec":
            if not any(code is arguments[0] for code in self._marked):
                self._read(getattr(arguments[0], "co_filename", None))
        elif event in _LISTING_EVENTS:
            caller = sys._getframe(1).f_code.co_filename
            if not any(part in caller for part in _MODULE_FINDERS):
                self._list("." if arguments[0] is None else arguments[0])
        elif event in _PROCESS_EVENTS or (
            event == "os.fork" and not _caller().startswith(_OUR_FOLDER)
        ):
            self._start_process()

    def _start_process(self, program: object = None) -> None:
        if not any(part in _caller() for part in _HARNESSES) and not self._is_importing_library():
            self.reach("it starts a process")

    def _is_importing_library(self) -> bool:
        """True within the import of an installed package, which knows nothing of the change."""
        frame: FrameType | None = sys._getframe()
        while frame and not self._resolve(frame.f_code.co_filename).startswith(self._head + os.sep):
            if frame.f_code.co_name == "<module>" and "-packages/" in frame.f_code.co_filename:
                return bool(frame.f_back and "<frozen importlib" in frame.f_back.f_code.co_filename)
            frame = frame.f_back
        return False

    def _watch_unaudited_calls(self) -> None:
        import _posixsubprocess

        for name in ("stat", "lstat", "access"):
            original = getattr(os, name)
            watched = _Watched(original, self._probe)
            setattr(os, name, watched)
            for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if original in supported:
                    supported.add(watched)
            # Before Python 3.11, pathlib keeps its own references.
            if accessor := getattr(sys.modules.get("pathlib"), "_NormalAccessor", None):
                setattr(accessor, name, watched)
        # multiprocessing starts its workers with this.
        _posixsubprocess.fork_exec = _Watched(_posixsubprocess.fork_exec, self._start_process)

    def _read(self, file: object) -> None:
        if (path := self._resolve(file)) in self._differing or path in self._folders:
            self.reach(f"it reads {self._name(path)}")

    def _list(self, folder: object) -> None:
        if (path := self._resolve(folder)) in self._folders or path in self._one_sided:
            self.reach(f"it lists the folder {self._name(path)}")

    def _probe(self, file: object) -> None:
        """Note a question about a file: whether it exists or, unless it is code, its size."""
        if not self.reason and not getattr(self._busy, "resolving", False):
            path = self._resolve(file)
            is_seen = path in self._one_sided or (path in self._edited and path[-3:] != ".py")
            # pytest asks about every file in the folders that lead to a test.
            if is_seen and (path.endswith(_PYTEST_FILES) or "/_pytest/" not in _caller()):
                self.reach(f"it looks for {self._name(path)}")

    def _look_for_module(self, stem: str) -> None:
        if self._modules and (path := self._resolve(stem)) in self._modules:
            self.reach(f"it looks for the module {self._name(path)}")

    def _import_installed(self, module: str) -> None:
        """An installed copy hides an edit. Measuring finds that out, and says what to set."""
        stem = os.sep + module.replace(".", os.sep)
        for path in self._edited:
            if path.endswith((f"{stem}.py", f"{stem}/__init__.py")):
                self.reach(f"it imports what may be an installed copy of {self._name(path)}")

    def _resolve(self, file: Any) -> str:
        """Return a real path. Empty for generated code, and for a descriptor that was opened."""
        self._busy.resolving = True
        try:
            path = os.fsdecode(file)
            return "" if path.startswith("<") else os.path.realpath(path)
        except (TypeError, ValueError, OSError):
            return ""
        finally:
            self._busy.resolving = False

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self._head)


class _Module:
    """A module's source in three parts, none of which holds comments or line numbers."""

    def __init__(self, source: bytes) -> None:
        tree = ast.parse(source)
        self.docstrings: dict[tuple[str, int], str] = {}
        self.reads_docstrings = False
        namesakes: Counter[str] = Counter()
        for node in ast.walk(tree):
            if "__doc__" in (getattr(node, "id", None), getattr(node, "attr", None)):
                self.reads_docstrings |= isinstance(vars(node).get("ctx"), ast.Load)
            if isinstance(node, (ast.Module, ast.ClassDef, *_FUNCTIONS)):
                name = getattr(node, "name", "")
                namesakes[name] += 1
                if text := ast.get_docstring(node, clean=False):
                    self.docstrings[name, namesakes[name]] = text
                node.body = [statement for statement in node.body if not _is_text(statement)]
        self.bodies = []
        generators = []
        for function in _outermost_functions(tree):
            self.bodies.append([ast.dump(statement) for statement in function.body])
            # A decorator can tell a generator from a plain function without calling it.
            generators.append(any(map(_yields, function.body)))
            function.body = []
        self.outside = (ast.dump(tree), generators)


class _Watched:
    """Wraps a built-in function. Unlike a Python function, it is not bound in a class."""

    def __init__(self, function: Callable[..., Any], watch: Callable[[object], None]) -> None:
        self._function, self._watch = function, watch

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        self._watch(arguments[0] if arguments else keywords.get("path"))
        return self._function(*arguments, **keywords)


def _outermost_functions(node: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef]:
    """Yield functions and methods. A nested one counts as part of the function that holds it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _FUNCTIONS):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _outermost_functions(child)


def _yields(node: ast.AST) -> bool:
    if isinstance(node, (ast.Lambda, *_FUNCTIONS)):
        return False
    is_yield = isinstance(node, (ast.Yield, ast.YieldFrom))
    return is_yield or any(map(_yields, ast.iter_child_nodes(node)))


def _is_text(statement: ast.stmt) -> bool:
    value = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def _mark(function: ast.FunctionDef | ast.AsyncFunctionDef, reason: str) -> None:
    call = ast.Expr(ast.Call(ast.Name(_MARKER, ast.Load()), [ast.Constant(reason)], []))
    for node in ast.walk(call):
        ast.copy_location(node, function.body[0])
    function.body.insert(int(_is_text(function.body[0])), call)


def _watched_text(on_use: Callable[[], None]) -> type[str]:
    """Return a kind of string that reports its use. Copying it, as ``wraps`` does, is no use."""

    def reporting(method: Callable[..., Any]) -> Callable[..., Any]:
        def report(*arguments: Any) -> Any:
            on_use()
            return method(*arguments)

        return report

    methods = {name: reporting(getattr(str, name)) for name in _DOCSTRING_METHODS}
    methods["__radd__"] = reporting(lambda text, other: other + str.__str__(text))
    methods["__int__"] = reporting(lambda text: int(str.__str__(text)))
    methods["__float__"] = reporting(lambda text: float(str.__str__(text)))
    return type("Docstring", (str,), {**methods, "__bool__": lambda _: True})


def _with_docstrings(code: CodeType, texts: set[str], kind: type[str]) -> CodeType:
    # Since Python 3.13, the compiler removes a docstring's indentation.
    wanted = {"".join(text.split()) for text in texts}

    def replaced(value: Any) -> Any:
        if isinstance(value, CodeType):
            return value.replace(co_consts=tuple(map(replaced, value.co_consts)))
        return kind(value) if type(value) is str and "".join(value.split()) in wanted else value

    result: CodeType = replaced(code)
    return result


def _module_path(path: str) -> str:
    """Return the path, without a suffix, at which an import finds this file or folder."""
    folder, name = os.path.split(path)
    if name.endswith((".py", ".pyc", ".so")):
        name = name.partition(".")[0]
    return folder if name == "__init__" else os.path.join(folder, name)


def _loaded_modules() -> list[dict[str, Any]]:
    """Return the modules' namespaces, without waking those that load lazily."""
    return [
        object.__getattribute__(module, "__dict__")
        for module in list(sys.modules.values())
        if issubclass(type(module), ModuleType)
    ]


def _caller() -> str:
    """Return the file of the nearest caller that is neither the standard library nor the tracer."""
    frame: FrameType | None = sys._getframe()
    while frame:
        file, frame = frame.f_code.co_filename, frame.f_back
        is_standard = file.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages/" not in file
        if not is_standard and file != __file__:
            return file
    return ""


def _work_of_children() -> int | None:
    """Return a number that grows with each child process that ends. None while one is left."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):  # macOS has no waitid before Python 3.13.
        return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
    return None
