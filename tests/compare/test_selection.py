"""Which benchmarks a change can affect, with the real tracer."""

import dis
import random
import re
import sys
from dataclasses import replace

import pytest

from nightbench.benchmarks.process_runner import ProcessRunner
from nightbench.benchmarks.runner import Pair
from nightbench.compare.rounds import Criteria
from nightbench.compare.selection import find_unaffected
from nightbench.history.rules import Rules
from nightbench.model import Benchmark, Commit, Revision
from nightbench.render.comparison import headline
from nightbench.settings.benchmarks import BenchmarkSettings
from nightbench.settings.tables import MetricSettings
from tests.support.comparisons import compared, gated

LIBRARY = '''"""A library."""
import functools

LIMIT = 10

def decorated(function):
    @functools.wraps(function)
    def wrapper():
        return function() + 11
    return wrapper

def at_import():
    return 12

START = at_import()

@decorated
def plain():
    """Does little."""
    return 13  # A comment.

def generator():
    yield 14

def with_lambda():
    return (lambda: 15)()

def unused(size=16):
    return 17

class Table:
    size = 18
    def __len__(self):
        return 19
'''


@pytest.fixture
def select(tmp_path):
    """Return the names of the benchmarks that are unaffected by a change of some files."""

    def select(base, changes, names=("work",), rules=None, at_head=None, **settings):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        checkout, revisions = folder / "checkout", []
        for side, files in {"base": base, "head": base | changes}.items():
            for name, text in files.items():
                if text is not None:
                    (folder / side / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / side / name).write_text(text)
            revisions.append(Revision(Commit(side, side), checkout, folder / side))
        revisions[1] = replace(revisions[1], **at_head or {})
        with ProcessRunner() as runner:
            heads = []
            for name in names:
                declared = BenchmarkSettings(**{"function": f"bench:{name}"} | settings)
                heads += runner.discover(Benchmark(name, declared, checkout).at(revisions[1]))
            pairs = [Pair(head.at(revisions[0]), head) for head in heads]
            found = find_unaffected(pairs, runner, Criteria(rules or Rules(), len(pairs)))
        return {pair.head.name for pair in found}

    return select


def program(**bodies):
    imports = "import importlib.util, itertools, os, pathlib, threading\nimport lib\n"
    functions = "".join(f"def {name}():\n    {body}\n" for name, body in bodies.items())
    return {"lib.py": LIBRARY, "bench.py": f"{imports}calls = itertools.count(1)\n{functions}"}


def edited(*olds, new="99"):
    assert all(old in LIBRARY for old in olds)
    return {"lib.py": re.sub("|".join(map(re.escape, olds)), new, LIBRARY)}


def test_an_edited_function_affects_the_benchmarks_that_can_reach_it(select):
    bodies = {
        "direct": "lib.with_lambda()",
        "generating": "return getattr(lib, 'gener' + 'ator')()",
        "special": "len(lib.Table())",
        "threaded": "t = threading.Thread(target=len, args=[lib.Table()]); t.start(); t.join()",
        "fiftieth": "next(calls) % 50 or len(lib.Table())",
        "by_chance": "os.urandom(8) == bytes(8) and lib.with_lambda()",
        "other": "lib.plain()",
    }
    assert select(program(**bodies), edited("14", "15", "19"), bodies, calls=1) == {"other"}


@pytest.mark.parametrize(
    "change",
    [
        edited("10"),
        edited("12"),
        edited("16"),
        edited("18"),
        edited("@decorated\n", new=""),
        edited("return 17", new="yield 17"),
        edited("    size = 18", new="    size = 18\n    def __bool__(self): return True"),
        edited("return 17", new="return ("),
    ],
    ids=[
        "constant",
        "import",
        "default",
        "attribute",
        "decorator",
        "generator",
        "method",
        "broken",
    ],
)
def test_an_edit_that_counts_at_import_affects_all_that_import_it(select, change):
    assert select(program(work="pass"), change) == set()


def test_comments_docstrings_positions_and_unused_code_affect_nothing(select):
    text = LIBRARY.replace("Does little", "Reworded").replace("A comment", "Other words")
    changes = {
        "lib.py": "\n\n" + text.replace("17", "99").replace("A library", "Reworded"),
        "README.md": "New",
        "tests/test_lib.py": "def test(): pass",
        "tox.ini": "",
    }
    assert select(program(work="lib.plain()"), changes) == {"work"}


def test_a_docstring_affects_the_benchmarks_that_read_it(select):
    bodies = {
        "attribute": "''.join([lib.plain.__doc__])",
        "library": "import inspect; inspect.getdoc(lib.plain)",
        "other": "lib.plain()",
    }
    assert select(program(**bodies), edited("Does little"), bodies) == {"other"}


def test_a_file_affects_the_benchmarks_that_read_list_or_look_for_it(select):
    bodies = {
        "reads": "open('REA' + 'DME.md').close()",
        "source": "pathlib.Path(lib.__file__).read_bytes()",
        "size": "os.path.getsize('README.md')",
        "lists": "os.listdir('docs')",
        "added": "pathlib.Path('docs/new.md').exists()",
        "removed": "os.path.exists('docs/old.md')",
        "new_module": "importlib.util.find_spec('fast')",
        "old_package": "importlib.util.find_spec('slow')",
        "by_chance": "os.urandom(8) == bytes(8) and open('data/table.csv')",
        "other": "open('docs/same.md').close(); importlib.util.find_spec('absent')",
    }
    files = ["README.md", "docs/old.md", "docs/same.md", "slow/__init__.py", "data/table.csv"]
    changes = {"README.md": "2", "docs/new.md": "", "fast.py": "", "data/table.csv": "2"}
    changes |= {"docs/old.md": None, "slow/__init__.py": None} | edited("A comment")
    assert select(program(**bodies) | dict.fromkeys(files, "1"), changes, bodies) == {"other"}


@pytest.mark.parametrize(
    ("body", "file"),
    [("import package", "package/data/table.bin"), ("import pydantic_core", "docs/table.bin")],
)
def test_data_that_compiled_code_may_read_unseen_is_in_doubt(select, body, file):
    base = program(work=body) | {"package/__init__.py": "", file: "1"}
    assert select(base, {file: "2"}) == set()


def test_a_benchmark_that_starts_a_process_or_fails_is_measured(select):
    bodies = {
        "shell": "os.system('true')",
        "child": "import subprocess; subprocess.run(['true'])",
        "fork": "os.waitpid(os.fork() or os._exit(0), 0)",
        "compiled": "import ctypes; ctypes.CDLL(None).system(b'true')",
        "fails": "1 / 0",
        "other": "pass",
    }
    assert select(program(**bodies), {"README.md": "New"}, bodies) == {"other"}


@pytest.mark.parametrize(
    "options",
    [
        {"function": None, "command": "true"},
        {"setup": "true"},
        {"prepare": "true"},
        {"inputs": ["README.md"]},
        {"at_head": {"build_id": "other"}},
        {"at_head": {"variables": {"PYTHONPATH": "/other/packages"}}},
        {"rules": Rules(metrics={"work:wall_time": MetricSettings(at_most=1)})},
    ],
    ids=str,
)
def test_what_a_trace_cannot_vouch_for_is_measured(select, options):
    assert select(program(work="pass"), {"README.md": "New"}, **options) == set()


def test_a_process_that_an_installed_package_starts_at_import_does_not_count(select, tmp_path):
    (packages := tmp_path / "site-packages").mkdir()
    (packages / "tool.py").write_text("import os\ndef ask(): os.system('true')\nask()")
    for line, unaffected in [("", {"work"}), ("tool.ask()", set())]:
        base = {"bench.py": f"import tool\n{line}\ndef work(): pass"}
        assert select(base, {"README.md": ""}, env={"PYTHONPATH": str(packages)}) == unaffected


def test_an_installed_copy_of_an_edited_module_is_in_doubt(select, tmp_path):
    (tmp_path / "lib.py").write_text(LIBRARY)
    base = {"bench.py": program(work="pass")["bench.py"], "python/lib.py": LIBRARY}
    changes = {"python/lib.py": edited("17")["lib.py"]}
    assert select(base, {"README.md": ""}, env={"PYTHONPATH": str(tmp_path)}) == {"work"}
    assert select(base, changes, env={"PYTHONPATH": str(tmp_path)}) == set()


def test_only_a_commit_against_itself_is_taken_for_a_check_of_noise(select):
    assert select(program(work="pass"), {}) == {"work"}
    assert select(program(work="pass"), {}, at_head={"commit": Commit("base", "")}) == set()


ASV = """
import lib
class A:
    def time_it(self): lib.plain()
class B:
    def setup_cache(self): return len(lib.Table())
    def time_it(self, cached): pass
"""
PYTEST = """
import lib, pytest
@pytest.fixture(scope="session")
def table(): return len(lib.Table())
def test_plain(benchmark): benchmark(lib.plain)
def test_fixture(benchmark, table): benchmark(int)
"""


@pytest.mark.slow
def test_an_edit_that_only_setup_cache_runs_affects_its_members(select):
    base = {"lib.py": LIBRARY, "suite/a.py": ASV}
    assert select(base, edited("19"), function=None, asv="suite") == {"work.a.A.time_it"}


@pytest.mark.slow
def test_fixtures_and_pytests_settings_count_but_not_what_pytest_only_looks_at(select):
    base = {"lib.py": LIBRARY, "test_a.py": PYTEST, "README.md": "Old", "pytest.ini": "[pytest]"}
    plugins = {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "-p pytest_benchmark.plugin",
    }
    suite = {"function": None, "pytest": "test_a.py", "env": plugins}
    changes = edited("19") | {"README.md": "New", "NEWS.md": ""}
    assert select(base, changes, **suite) == {"work.test_a.py::test_plain"}
    assert select(base, {"pytest.ini": None}, **suite) == set()


@pytest.mark.slow
def test_the_gate_measures_only_what_is_affected_unless_it_is_told_to(team):
    table = '[benchmarks.{0}]\nfunction = "lib:{0}"\nbudget_s = 0.01\n'
    team.settings(table.format("plain") + table.format("generator"))
    team.commit("Start", {"lib.py": LIBRARY})
    team.commit("Document", {"README.md": "New"})
    comparison = gated(rounds=None)
    assert headline(comparison) == "The gate passed: 2 benchmarks unaffected."
    assert {(found.series.metric, *found.head) for found in comparison.results} == {("wall_time",)}
    team.commit("Edit", edited("14"))
    results = compared(rounds=None, measure_all=False, should_stop=bool).results
    assert {result.benchmark for result in results if result.head} == {"generator"}
    assert compared(names=["plain"], measure_all=False, rounds=3).results[0].head


_STATEMENTS = [
    "total += {number}",
    "total += {constant}",
    "total += FUNCTIONS[{callee}]()",
    "total += (lambda: {number})()",
    "total += sum(value * {number} for value in range(2))",
    "total += len(Table())",
    "total += next(generator())",
    "if next(calls) % 20 == 0: total += FUNCTIONS[{callee}]()",
    "if {number} > 50: total += FUNCTIONS[{callee}]()",
]


def random_program(chance):
    """Return a module in which every two-digit number may be edited."""
    lines = [
        "import itertools\ncalls = itertools.count(1)\nA, B = 11, 12\nFUNCTIONS = []",
        "class Table:\n    def __len__(self): return 13",
        "def generator():\n    yield 14",
        "def listed(function):\n    FUNCTIONS.append(function)\n    return function",
        "@listed\ndef leaf(): return 15",
    ]
    for number in range(6):
        lines.append(f"@listed\ndef f{number}():\n    total = 0")
        for statement in chance.sample(_STATEMENTS, 2):
            values = {"number": chance.randrange(10, 100), "callee": chance.randrange(number + 1)}
            lines.append("    " + statement.format(constant=chance.choice("AB"), **values))
        lines.append("    return total")
    return "\n".join([*lines, f"START = FUNCTIONS[{chance.randrange(3)}]()\n"])


def executed_instructions(source, name):
    executed, listings, namespace = [], {}, {}

    def record(frame, event, argument):
        frame.f_trace_opcodes = True
        if event == "opcode":
            if frame.f_code not in listings:
                listings[frame.f_code] = {
                    found.offset: (found.opname, getattr(found.argval, "co_name", found.argval))
                    for found in dis.get_instructions(frame.f_code)
                }
            executed.append(listings[frame.f_code][frame.f_lasti])
        return record

    code, earlier = compile(source, "bench.py", "exec"), sys.gettrace()
    sys.settrace(record)
    try:
        exec(code, namespace)
        for _ in range(40):
            namespace[name]()
    finally:
        sys.settrace(earlier)
    return executed


@pytest.mark.slow
def test_no_benchmark_whose_instructions_changed_is_called_unaffected(select):
    chance, names = random.Random(23), [f"f{number}" for number in range(6)]
    skipped = changed = 0
    for _ in range(12):
        old = random_program(chance)
        place = chance.choice(list(re.finditer(r"\b\d\d\b", old)))
        new = f"{old[: place.start()]}{chance.randrange(10, 100)}{old[place.end() :]}"
        differing = {
            name
            for name in names
            if executed_instructions(old, name) != executed_instructions(new, name)
        }
        unaffected = select({"bench.py": old}, {"bench.py": new}, names)
        assert not unaffected & differing, new
        skipped, changed = skipped + len(unaffected), changed + len(differing)
    assert min(skipped, changed) > 10
