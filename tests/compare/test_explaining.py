"""Which functions an explanation names, with the real profilers."""

import math
import shutil
import sys

import pytest

from nightbench.compare.profiles.explain import explain
from nightbench.comparison.contests import Difference
from nightbench.comparison.planning import plan_contests
from nightbench.comparison.ratios import Slowdown
from nightbench.comparison.revisions import checked_out
from nightbench.model import Measurement
from nightbench.revisions.repository import Repository
from nightbench.settings.loading import load_settings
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
FUNCTION = 'function = "work:run"\ncalls = 3'
SCRIPT = f"command = \"{sys.executable} -c 'import work; work.run()'\""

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
def explained(team):
    """Explains the change from one text of a file to another, taking the slowdown as given."""

    def explained(table, file, old, new, metric="wall_time", unit="s"):
        team.settings(f"[benchmarks.demo]\n{table}")
        repository = Repository.around(team.root)
        commits = [repository.commit(team.commit("Edit", {file: text})) for text in (old, new)]
        (contest,) = plan_contests(load_settings())
        measurement = Measurement(benchmark="custom.demo", metric=metric, unit=unit, samples=[1])
        difference = Difference(
            contest, measurement, [1], [2], Slowdown(math.log(1.5), 0.1, 1), "turns"
        )
        with checked_out(repository, commits[0]) as a, checked_out(repository, commits[1]) as b:
            for revision in (a, b):
                revision.case(contest.benchmark, {}).set_up()
            return explain(difference, a, b)

    return explained


def names(costs):
    return [each.function for each in costs]


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1


@pytest.mark.parametrize("table", [FUNCTION, SCRIPT], ids=["function", "command"])
def test_the_slow_method_is_named_though_all_lines_moved(explained, table):
    slow = WORK.replace("range(20_000):\n            n", "range(400_000):\n            n")
    slow = "# A new header.\n\n" + slow.replace("Does it all", "Reworded")
    found = explained(table, "work.py", WORK, slow)
    assert names(found.changed) == names(found.spent)[:1] == ["Table.fill"]
    top = found.changed[0]
    assert (top.file, top.line) == ("work.py", line_of(slow, "def fill"))
    assert (top.calls_a, top.calls_b) == (1, 1)
    assert top.share > 0.6
    edited = [(each.mark, each.text.strip()) for each in found.edits[0].lines if each.mark != " "]
    assert edited == [("-", "for number in range(20_000):"), ("+", "for number in range(400_000):")]
    stacked = [(each.depth, each.function) for each in found.flame]
    depth = next(depth for depth, name in stacked if name == "run")
    assert stacked[stacked.index((depth, "run")) + 1] == (depth + 1, "Table.fill")


def test_a_slowdown_caused_in_one_function_is_paid_for_in_another(explained):
    slow = WORK.replace("return set(range(600))", "return [*range(-3000, 600)]")
    found = explained(FUNCTION, "work.py", WORK, slow)
    assert names(found.changed) == ["known_words"]
    assert names(found.spent)[0] == "count_known"
    assert found.where == "in known_words (work.py:4), paid for in count_known (work.py:7)"


def test_the_lines_of_a_harmless_edit_are_left_out_beside_a_costly_one(explained):
    slow = WORK.replace("range(20_000):\n            n", "range(400_000):\n            n")
    found = explained(FUNCTION, "work.py", WORK, slow.replace("set(range(600))", "{*range(600)}"))
    assert names(found.changed) == ["Table.fill", "known_words"]
    assert names(found.edits) == ["Table.fill"]


def test_more_calls_are_counted_and_blamed_on_the_caller(explained):
    found = explained(FUNCTION, "work.py", WORK, WORK.replace("    spin()\n", "    spin()\n" * 9))
    assert names(found.changed) == ["run"]
    assert (found.spent[0].function, found.spent[0].calls_a, found.spent[0].calls_b) == (
        "spin",
        1,
        9,
    )


def test_an_added_sleep_is_found(explained):
    slow = WORK.replace("    total = 0\n", "    total = 0\n    time.sleep(0.05)\n")
    assert names(explained(FUNCTION, "work.py", WORK, slow).spent)[0] == "spin"


def test_work_in_a_thread_is_found(explained):
    threaded = WORK.replace(
        "    spin()\n",
        "    import threading\n    t = threading.Thread(target=spin); t.start(); t.join()\n",
    )
    slow = threaded.replace("range(20_000):\n        total", "range(400_000):\n        total")
    assert names(explained(FUNCTION, "work.py", threaded, slow).spent)[0] == "spin"


@pytest.mark.parametrize(
    "added", ["kept = [bytes(10_000) for _ in range(2000)]", "len(bytes(20_000_000))"]
)
def test_a_growth_in_memory_gets_its_line(explained, added):
    small = WORK.replace("20_000", "20")
    large = small.replace("    total = 0\n", f"    total = 0\n    {added}\n")
    found = explained(FUNCTION, "work.py", small, large, "peak_memory", "B")
    top = found.spent[0]
    assert (top.function, top.file, top.line) == ("spin", "work.py", line_of(large, added))
    assert top.share > 0.9
    assert (found.profiler, names(found.changed)) == ("tracemalloc", ["spin"])


@pytest.mark.parametrize("flags", ["-O2 -g", "-O0"])
def test_a_c_command_gets_its_function_inlined_or_without_debugging_information(explained, flags):
    require_program("valgrind")
    table = f'setup = "cc {flags} work.c -o work"\ncommand = "./work"'
    found = explained(table, "work.c", C, C.replace("100000", "900000"))
    assert (found.profiler, names(found.changed)) == ("Callgrind", ["checksum"])
    assert (found.spent[0].function, found.spent[0].place) == ("checksum", "work.c:5")
    assert found.changed[0].share > 0.95
    assert {"main", "checksum"} <= set(names(found.flame))


def test_a_c_command_that_grew_gets_its_line(explained):
    require_program("valgrind")
    table = 'setup = "cc -g work.c -o work"\ncommand = "./work"'
    large = C.replace("malloc(1000)", "malloc(9000000)")
    found = explained(table, "work.c", C, large, "peak_memory", "B")
    assert (found.profiler, str(found.spent[0])) == ("Massif", "parse (work.c:9)")


def test_where_no_profiler_can_run_the_note_says_why(explained, monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name: None if name == "valgrind" else which(name))
    found = explained('command = "cat data"', "data", "1", "2")
    assert "Valgrind, which is not installed" in found.note
    assert (found.changed, found.spent, found.where) == ([], [], "")


def test_a_profile_that_shows_nothing_blames_nothing(explained):
    require_program("valgrind")
    found = explained('command = ". ./job.sh"', "job.sh", "sleep 0.01", "sleep 0.09")
    assert (found.spent, found.note) == (
        [],
        "The profiles of Callgrind show no added instructions.",
    )


def test_a_timeraw_is_not_explained_by_the_code_that_starts_its_process(team):
    team.settings('[benchmarks.s]\nasv = "b"')
    team.commit("Start", {"b/a.py": "def timeraw_it(): return 'pass'"})
    (contest,) = plan_contests(load_settings())
    measurement = Measurement(benchmark="s", metric="raw_time", unit="s", samples=[1])
    difference = Difference(contest, measurement, [1], [2], Slowdown(0.7, 0.7, 0.7), "turns")
    repository = Repository.around(team.root)
    with checked_out(repository, repository.commit("HEAD")) as revision:
        explanation = explain(difference, revision, revision)
    assert not explanation.spent
    assert "a process of its own" in explanation.note
