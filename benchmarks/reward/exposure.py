"""How many wrong queries 16 generated databases expose, and how many right ones they reject.

Only queries that match on the real database are counted. Those that SQLite compiles to the same
program count once, and not at all if it is the gold's program. A query that adds a constant to
its gold is run on up to four further databases, as it is for users.

A mutant counts as wrong unless ``equivalent_mutants.txt`` lists it. A real prediction counts as
right unless ``wrong_predictions.txt`` lists it.

Every other database in alphabetical order was held out while the generator was written and tuned.
It has since been corrected for faults that they showed, so docs/performance.md also gives their
figures from before that. flight_2 stands apart: its flights refer to no airport, so most of its
golds are empty.
"""

from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import apsw

from benchmarks.reward.mutants import Data, mutants
from benchmarks.reward.speed import cpu_s
from benchmarks.targets import Target
from nightbench.figures import Table
from nightbench.render.terminal import show, show_table
from nightbench.reward import Rollout, Scorer, extract_sql
from nightbench.reward.comparison import text_hash
from nightbench.reward.statements import quoted_name, with_joined_operators

DATABASES = 16
CPU_REPEATS = 10
TUNED_ON = {
    *("car_1", "dog_kennels", "museum_visit", "pets_1"),
    *("student_transcripts_tracking", "voter_1"),
}
GROUPS = ("held out", "tuned on", "flight_2")
RIGHT, WRONG, EQUIVALENT = "right prediction", "wrong prediction", "equivalent mutant"


class Case(NamedTuple):
    rollout: Rollout
    kind: str
    """A prediction's label, or a mutant's kind of mistake."""

    @property
    def group(self) -> str:
        name = Path(self.rollout.database).stem
        return "flight_2" if name == "flight_2" else "tuned on" if name in TUNED_ON else "held out"


def measure(rollouts: list[Rollout]) -> list[Target]:
    golds = {(database, statement(gold)) for _, database, gold in rollouts}
    with Scorer(workers=2) as default, Scorer(workers=2, extra_databases=DATABASES) as strict:
        generation_s = cpu_s(lambda: strict.score(rollouts))
        cases = matching_cases(rollouts, default)
        scores = strict.score(case.rollout for case in cases)
        seconds = {default: 0.0, strict: 0.0}
        for scorer in [default, strict] * CPU_REPEATS:
            scorer.clear_cache()  # The verdicts go, and the databases stay on disk.
            seconds[scorer] += cpu_s(lambda scorer=scorer: scorer.score(rollouts)) / CPU_REPEATS
    rejected = [case for case, score in zip(cases, scores, strict=True) if score.reward != 1]
    failed = sum(score.status == "gold_error" for score in scores)

    def counts(group: str, is_counted: Callable[[str], bool]) -> tuple[int, int]:
        some, every = (
            sum(case.group == group and is_counted(case.kind) for case in listed)
            for listed in (rejected, cases)
        )
        return some, every

    def row(name: str, is_counted: Callable[[str], bool]) -> list[str]:
        pairs = [counts(group, is_counted) for group in GROUPS]
        return [
            name,
            *(f"{some}/{every} = {some / every:.1%}" if every else "" for some, every in pairs),
        ]

    kinds = Counter(case.kind for case in cases if is_wrong_mutant(case.kind))
    rows = [
        row("right predictions", RIGHT.__eq__),
        row("wrong predictions", WRONG.__eq__),
        row("mutants, equivalent ones too", lambda kind: kind not in (RIGHT, WRONG)),
        row("wrong mutants", is_wrong_mutant),
        row("- all but added conditions", is_changed_part),
        *(row(f"- {kind}", kind.__eq__) for kind, _ in kinds.most_common()),
    ]
    title = f"Matches that {DATABASES} generated databases reject"
    show_table(Table(title=title, columns=["queries", *GROUPS], rows=rows))
    show(
        f"Generating took {generation_s / len(golds):.3f} s of CPU for each of {len(golds)} golds. "
        f"Queries whose gold then failed: {failed}\n"
        f"CPU for {len(rollouts):,} rollouts: {seconds[default]:.3f} s by default, "
        f"{seconds[strict]:.3f} s with cached databases\n"
    )
    exposed, wrong = counts("held out", is_wrong_mutant)
    changes_exposed, changes = counts("held out", is_changed_part)
    lost, right = counts("held out", RIGHT.__eq__)
    return [
        Target("% of wrong mutants exposed, held out", 100 * exposed / wrong, at_least=90),
        Target("- without added conditions", 100 * changes_exposed / changes, at_least=90),
        Target("% of right predictions rejected, held out", 100 * lost / right, at_most=1),
        Target("CPU time, against the default", seconds[strict] / seconds[default], at_most=3),
    ]


def is_wrong_mutant(kind: str) -> bool:
    return kind not in (RIGHT, WRONG, EQUIVALENT)


def is_changed_part(kind: str) -> bool:
    """An added condition leaves out one value of any column, which a few rows seldom include."""
    return is_wrong_mutant(kind) and kind != "added condition"


def matching_cases(rollouts: list[Rollout], scorer: Scorer) -> list[Case]:
    """Return the distinct predictions and mutants that match on the real database."""
    wrong, equivalent = labels("wrong_predictions.txt"), labels("equivalent_mutants.txt")
    cases = [
        Case(rollout, WRONG if str(number) in wrong else RIGHT)
        for number, rollout in enumerate(rollouts)
    ]
    for database, gold in dict.fromkeys(rollout[1:] for rollout in rollouts):
        for sql, kind in mutants(statement(gold), data_of(database)).items():
            is_equivalent = mutant_id(gold, sql) in equivalent
            cases.append(Case(Rollout(sql, database, gold), EQUIVALENT if is_equivalent else kind))
    distinct = {}
    for case, score in zip(cases, scorer.score(case.rollout for case in cases), strict=True):
        sql, database, gold = case.rollout
        if score.status == "match" and program(database, sql) != program(database, gold):
            key = program(database, sql), program(database, gold), case.kind in (RIGHT, WRONG)
            distinct.setdefault((database, *key), case)
    return list(distinct.values())


def mutant_id(gold: str, mutant: str) -> str:
    return text_hash(f"{gold}\n{mutant}")[:8]


def labels(name: str) -> set[str]:
    lines = Path(__file__).with_name(name).read_text().splitlines()
    return {word for line in lines if not line.startswith("#") for word in line.split()}


def statement(text: str) -> str:
    return with_joined_operators(extract_sql(text))


@cache
def connect(database: str) -> apsw.Connection:
    connection = apsw.Connection(database, flags=apsw.SQLITE_OPEN_READONLY)
    connection.config(apsw.SQLITE_DBCONFIG_DQS_DML, 1)
    return connection


@cache
def program(database: str, sql: str) -> tuple:
    return tuple(row[1:7] for row in connect(database).execute(f"EXPLAIN {statement(sql)}"))


@cache
def data_of(database: str) -> Data:
    query = connect(database).execute
    data: Data = {}
    for table, column in query(
        "SELECT t.name, c.name FROM sqlite_schema t, pragma_table_info(t.name) c"
    ):
        rows = query(f"SELECT DISTINCT {quoted_name(column)} FROM {quoted_name(table)}")
        values = [value for (value,) in rows if value is not None]
        data.setdefault(table.lower(), {})[column.lower()] = values
    return data
