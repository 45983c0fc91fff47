"""Which functions an explanation names, with the real profilers."""

import json
import math
import shutil
import sys

import pytest

from nightbench.benchmarks.case import Case
from nightbench.benchmarks.process_runner import ProcessRunner
from nightbench.benchmarks.runner import FIRST_CALL_TIME, MEAN_TIME, Pair
from nightbench.compare.profiles.explain import explain
from nightbench.model import Benchmark, Commit, Interval, Result, Revision, Series
from nightbench.render.comparison import headline
from nightbench.render.explanation import explanation_blocks
from nightbench.settings.benchmarks import BenchmarkSettings
from tests.support.comparisons import gated
from tests.support.running import nightbench
from tests.support.services import require_program

pytestmark = pytest.mark.slow

WORK = '''
import time

def known_words():
    return set(range(600))

def count_known(words):
    return sum(1 for word in range(600) if word in words)

def spin():
    total = 0
    for number in range(20_000):
        total += number

class Table:
    def fill(self):
        for number in range(20_000):
            number * number

def run():
    """Does it all."""
    count_known(known_words())
    spin()
    Table().fill()
'''
SLOW_FILL = WORK.replace("range(20_000):\n            n", "range(200_000):\n            n")
FUNCTION = {"function": "work:run", "calls": 8}
SCRIPT = {"command": f"{sys.executable} -c 'import work; work.run()'"}

C = """
#include <stdlib.h>
#include <string.h>
static volatile long sink;
static void checksum(void) { for (long i = 0; i < 100000; i++) sink += i; }
void parse(void) {
    /* a brace { in a comment */
    for (long i = 0; i < 100001; i++) sink ^= i;
    sink += (long)memset(malloc(1000), 1, 1000);
}
int main(void) { checksum(); parse(); return 0; }
"""


@pytest.fixture
def explained(tmp_path):
    """Explain a change of one file's text, or of several files, taking the ratio as given."""

    def explained(settings, file, old, new, metric="wall_time", unit="s", ratio=2, others=()):
        benchmark, sides = Benchmark("demo", BenchmarkSettings(**settings), tmp_path / "own"), []
        for number, side in enumerate(("base", "head")):
            for name, *texts in [(file, old, new), *others]:
                (tmp_path / side / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / side / name).write_text(texts[number])
            sides.append(
                benchmark.at(Revision(Commit(side, ""), tmp_path / "own", tmp_path / side))
            )
            if "setup" in settings:
                Case(sides[-1]).set_up()
        fields = {"metric": metric, "unit": unit, "lower_is_better": True}
        result = Result(
            benchmark="demo",
            series=Series.named("demo").model_copy(update=fields),
            verdict="slower" if ratio > 1 else "faster",
            change=Interval(*[math.log(ratio)] * 3),
        )
        with ProcessRunner() as runner:
            pair = Pair(*(runner.discover(side)[0] for side in sides))
            ((found,),) = explain({pair: [result]}, runner).values()
        return found.explanation

    return explained


def names(costs):
    return [each.function for each in costs]


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1


@pytest.mark.parametrize("table", [FUNCTION, SCRIPT], ids=["function", "command"])
def test_the_slow_method_is_named_though_all_lines_moved(explained, table):
    slow = "# A new header.\n\n" + SLOW_FILL.replace("Does it all", "Reworded")
    found = explained(table, "work.py", WORK, slow)
    assert names(found.changed) == names(found.spent)[:1] == ["Table.fill"]
    top = found.changed[0]
    assert (top.file, top.line) == ("work.py", line_of(slow, "def fill"))
    assert (top.calls_a, top.calls_b) == (1, 1)
    assert top.share > 0.6
    edited = [(each.mark, each.text.strip()) for each in found.edits[0].lines if each.mark != " "]
    assert edited == [("-", "for number in range(20_000):"), ("+", "for number in range(200_000):")]
    stacked = [(each.depth, each.function) for each in found.flame]
    depth = next(depth for depth, name in stacked if name == "run")
    assert stacked[stacked.index((depth, "run")) + 1] == (depth + 1, "Table.fill")


def test_a_slowdown_caused_in_one_function_is_paid_for_in_another(explained):
    slow = WORK.replace("return set(range(600))", "return [*range(-3000, 600)]")
    found = explained(FUNCTION, "work.py", WORK, slow)
    assert names(found.changed) == ["known_words"]
    assert names(found.spent)[0] == "count_known"
    assert found.where == "in known_words (work.py:4), paid for in count_known (work.py:7)"


def test_edits_that_cost_nothing_or_never_ran_are_not_listed(explained):
    slow = SLOW_FILL.replace("set(range(600))", "{*range(600)}") + "def unused(): pass"
    tests = ("tests/test_work.py", "def test(): pass", "def test(): assert 1")
    found = explained(FUNCTION, "work.py", WORK, slow, others=[tests])
    assert names(found.changed) == names(found.edits) == ["Table.fill"]


def test_a_data_file_is_named_in_place_of_the_unedited_code_that_reads_it(explained):
    reader = "def run():\n    for _ in range(int(open('size.txt').read())): pass\n"
    found = explained(FUNCTION, "size.txt", "20000", "200000", others=[("work.py", reader, reader)])
    assert found.where == "after the edit of size.txt"


def test_a_speed_up_is_explained_by_what_was_saved(explained):
    found = explained(FUNCTION, "work.py", SLOW_FILL, WORK, ratio=0.2)
    assert (found.saved, found.where) == (True, "in Table.fill (work.py:16)")
    assert "time saved" in explanation_blocks(found)[0].title
    assert [line.mark for line in found.edits[0].lines if "200_000" in line.text] == ["-"]


def test_the_set_up_before_each_call_is_not_blamed(explained):
    suite = "import work\ndef setup(): work.spin()\ndef time_it(): work.Table().fill()"
    slow = SLOW_FILL.replace("range(20_000):\n        total", "range(400_000):\n        total")
    others = [("suite/a.py", suite, suite)]
    found = explained({"asv": "suite"}, "work.py", WORK, slow, ratio=10, others=others)
    assert names(found.changed) == names(found.spent) == ["Table.fill"]


AT_IMPORT = """
import other
class Base:
    def count(self):
        for number in range(self.limit): pass
class Small(Base):
    limit = 1001
def generate():
    exec("def generated():\\n for item in range(1002): other.pause(item)", globals())
def describe():
    return 1003
generate(), describe()
def run():
    Small().count(), generated()
"""
OTHER = "class Unused:\n    limit = {}\ndef pause(item): pass"


@pytest.mark.parametrize(
    ("old", "cause"), [("1001", "<module> (work.py:7)"), ("1002", "generate (work.py:8)")]
)
def test_an_edit_that_ran_at_import_is_found_among_others_that_did(explained, old, cause):
    slow = AT_IMPORT.replace(old, "50_000").replace("1003", "0")
    other = ("other.py", OTHER.format(1), OTHER.format(2))
    found = explained(FUNCTION, "work.py", AT_IMPORT, slow, ratio=10, others=[other])
    assert (str(found.changed[0]), found.changed[0].indirect) == (cause, True)
    assert found.where.startswith(f"in {cause}, paid for in ")


@pytest.mark.parametrize(("metric", "when"), [(FIRST_CALL_TIME, "== 1"), (MEAN_TIME, "% 50 == 0")])
def test_a_slow_first_call_or_a_rare_one_is_explained(explained, metric, when):
    old = f"""import itertools
calls = itertools.count(1)
def rare(): sum(range(1000))
def run():
    sum(range(1000))
    if next(calls) {when}: rare()
"""
    slow = old.replace("(): sum(range(1000", "(): sum(range(1000_000")
    found = explained({"function": "work:run"}, "work.py", old, slow, metric, ratio=10)
    assert found.where == "in rare (work.py:3)"


def test_more_calls_are_counted_and_blamed_on_the_caller(explained):
    found = explained(FUNCTION, "work.py", WORK, WORK.replace("    spin()\n", "    spin()\n" * 9))
    assert names(found.changed) == ["run"]
    assert (found.spent[0].function, found.spent[0].calls_a, found.spent[0].calls_b) == (
        "spin",
        1,
        9,
    )


def test_a_sleep_that_cprofile_does_not_see_is_found_by_sampling(explained):
    slow = WORK.replace("    total = 0\n", "    total = 0\n    time.sleep(0.05)\n")
    found = explained(FUNCTION, "work.py", WORK, slow, ratio=20)
    assert (found.profiler, found.where) == ("sampling", "in spin (work.py:10)")


def test_work_in_a_thread_is_found(explained):
    threaded = WORK.replace(
        "    spin()\n",
        "    import threading\n    t = threading.Thread(target=spin); t.start(); t.join()\n",
    )
    slow = threaded.replace("range(20_000):\n        total", "range(400_000):\n        total")
    assert names(explained(FUNCTION, "work.py", threaded, slow).spent)[0] == "spin"


@pytest.mark.parametrize(
    ("settings", "added"),
    [
        (FUNCTION, "kept = [bytes(10_000) for _ in range(2000)]"),
        (SCRIPT | {"warmup": 0}, "len(bytes(20_000_000))"),
    ],
)
def test_a_growth_in_memory_gets_its_line(explained, settings, added):
    small = WORK.replace("20_000", "20")
    large = small.replace("    total = 0\n", f"    total = 0\n    {added}\n")
    found = explained(settings, "work.py", small, large, "peak_memory", "B")
    top = found.spent[0]
    assert (top.function, top.file, top.line) == ("spin", "work.py", line_of(large, added))
    assert top.share > 0.9
    assert (found.profiler, names(found.changed)) == ("tracemalloc", ["spin"])


@pytest.mark.parametrize("flags", ["-O2 -g", "-O0"])
def test_a_c_command_gets_its_function_inlined_or_without_debugging_information(explained, flags):
    require_program("valgrind")
    table = {"setup": f"cc {flags} work.c -o work", "command": "./work", "warmup": 0}
    found = explained(table, "work.c", C, C.replace("100000", "900000"))
    assert (found.profiler, names(found.changed)) == ("Callgrind", ["checksum"])
    assert (found.spent[0].function, found.spent[0].place) == ("checksum", "work.c:5")
    assert found.changed[0].share > 0.95
    assert {"main", "checksum"} <= set(names(found.flame))


def test_a_c_command_that_grew_gets_its_line(explained):
    require_program("valgrind")
    table = {"setup": "cc -g work.c -o work", "command": "./work", "warmup": 0}
    large = C.replace("malloc(1000)", "malloc(9000000)")
    found = explained(table, "work.c", C, large, "peak_memory", "B")
    assert (found.profiler, str(found.spent[0])) == ("Massif", "parse (work.c:9)")


def test_where_no_profiler_can_run_the_note_says_why(explained, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "valgrind" else which(name))
    found = explained({"command": "cat data"}, "data", "1", "2")
    assert "Valgrind, which is not installed" in found.note
    assert (found.changed, found.spent, found.where) == ([], [], "")


def test_a_profile_that_shows_nothing_blames_nothing(explained):
    require_program("valgrind")
    found = explained({"command": ". ./job.sh"}, "job.sh", "sleep 0.01", "sleep 0.09")
    assert (found.spent, found.note) == (
        [],
        "The profiles (Callgrind) show no added instructions.",
    )


def test_a_timeraw_is_not_explained_by_the_code_that_starts_its_process(tmp_path):
    revision = Revision(Commit("one", ""), tmp_path, tmp_path)
    member = Benchmark("s", BenchmarkSettings(asv="b"), tmp_path, reports=("raw_time", "s"))
    series = Series.named("s").model_copy(update={"metric": "raw_time", "unit": "s"})
    result = Result(benchmark="s", series=series, verdict="slower", change=Interval(1, 1, 1))
    pairs = [Pair(member.at(revision), member.at(revision)) for _ in range(100)]
    results = explain({pair: [result.model_copy()] for pair in pairs}, None)
    notes = [found.explanation.note for (found,) in results.values() if found.explanation]
    assert len(notes) == 6  # Of many slower benchmarks, only a few are profiled.
    assert "a process of its own" in notes[0]


def test_the_gate_names_the_cause_and_one_revision_can_be_profiled(team):
    team.settings('[benchmarks.demo]\nfunction = "work:run"\ncalls = 4')
    team.commit("Start", {"work.py": WORK})
    team.commit("Fill more", {"work.py": SLOW_FILL})
    assert "in Table.fill (work.py:16)" in headline(gated(explain=True, rounds=4))
    (profile,) = json.loads(nightbench("profile", "--benchmark", "demo", "--json").stdout)[
        "profiles"
    ]
    assert (profile["total"][0]["function"], profile["own"][0]["function"]) == ("run", "Table.fill")
    assert "Table.fill" in nightbench("profile", "HEAD~", "--benchmark", "demo", "--sample").stdout
