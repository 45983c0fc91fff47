"""Seeded sample data in Spider's layout: databases, gold queries and a model's predictions."""

import random
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import apsw

from nightbench.formats.atomic import write_text

_SEED = 7
_PARENTS, _CHILDREN = 40, 1500
_PREDICTIONS_PER_QUESTION = 8
_QUESTIONS_PER_FORM = 3
_CITIES = ["Accra", "Bergen", "Córdoba", "Da Nang", "Évora", "Fukuoka", "Graz", "Halifax"]
_ADJECTIVES = ["Amber", "Blue", "Copper", "Grand", "Little", "North", "Old", "Silver"]
_NOUNS = ["Bridge", "Field", "Harbour", "Hill", "Oak"]
# For each form of question: the gold, another right answer, and a wrong one.
_FORMS = [
    (
        "SELECT count(*) FROM {child} WHERE year > {year}",
        "SELECT count(id) FROM {child} WHERE NOT year <= {year}",
        "SELECT count(*) FROM {child} WHERE year >= {year}",
    ),
    (
        "SELECT name, city FROM {parent} WHERE city != '{city}'",
        'SELECT city, name FROM {parent} WHERE city <> "{city}"',
        "SELECT name FROM {parent} WHERE city != '{city}'",
    ),
    (
        "SELECT kind, max({amount}) FROM {child} WHERE year = {year} GROUP BY kind",
        "WITH chosen AS (SELECT * FROM {child} WHERE year = {year}) "
        "SELECT kind, max({amount}) FROM chosen GROUP BY 1 ORDER BY 2",
        "SELECT kind, min({amount}) FROM {child} WHERE year = {year} GROUP BY kind",
    ),
    (
        "SELECT T1.name FROM {parent} AS T1 JOIN {child} AS T2 ON T1.id = T2.{parent}_id "
        "WHERE T2.kind = '{kind}' GROUP BY T1.id ORDER BY count(*) DESC, T1.name LIMIT 3",
        "SELECT name FROM {parent} AS p ORDER BY (SELECT count(*) FROM {child} "
        "WHERE {parent}_id = p.id AND kind = '{kind}') DESC, name LIMIT 3",
        "SELECT T1.name FROM {parent} AS T1 JOIN {child} AS T2 ON T1.id = T2.{parent}_id "
        "WHERE T2.kind = '{kind}' GROUP BY T1.id ORDER BY count(*), T1.name LIMIT 3",
    ),
    (
        "SELECT name FROM {parent} WHERE id NOT IN "
        "(SELECT {parent}_id FROM {child} WHERE year = {year} AND kind = '{kind}')",
        "SELECT name FROM {parent} EXCEPT SELECT name FROM {parent} AS p JOIN {child} "
        "ON p.id = {parent}_id WHERE year = {year} AND kind = '{kind}'",
        "SELECT name FROM {parent} WHERE id IN (SELECT {parent}_id FROM {child})",
    ),
]
_BROKEN = [
    "SELECT title FROM {parent}",
    "SELECT count(*) FROM {child}s",
    "SELECT name FROM {parent} WHERE",
    "SELECT id FROM {parent} JOIN {child} ON {parent}_id = {parent}.id",
    "DELETE FROM {child} WHERE year < {year}",
    "",
]
_WRAPPINGS = ["{}", "{};", "```sql {} ```", "<think>One query will do.</think><answer>{}</answer>"]


class _Domain(NamedTuple):
    db_id: str
    parent: str
    child: str
    amount: str
    kinds: tuple[str, ...]


_DOMAINS = [
    _Domain("bike_rental", "station", "trip", "minutes", ("city", "cargo", "electric")),
    _Domain("book_trade", "shop", "sale", "price", ("novel", "poetry", "travel", "science")),
    _Domain("concerts", "venue", "concert", "takings", ("jazz", "folk", "opera", "rock")),
    _Domain("weather", "observatory", "storm", "rainfall", ("hail", "snow", "thunder")),
]


def write_sample_databases(folder: Path) -> None:
    chance = random.Random(_SEED)
    for domain in _DOMAINS:
        (folder / domain.db_id).mkdir(parents=True)
        path = folder / domain.db_id / f"{domain.db_id}.sqlite"
        with closing(apsw.Connection(str(path))) as connection, connection:
            _fill(connection, domain, chance)


def write_sample_rollouts(folder: Path) -> tuple[Path, Path]:
    """Write ``gold.txt`` and ``predict.txt`` for the sample databases, and return their paths."""
    chance = random.Random(_SEED)
    golds, predictions = [], []
    for domain in _DOMAINS:
        for gold, right, wrong in _FORMS * _QUESTIONS_PER_FORM:
            words = domain._asdict() | {
                "year": chance.randint(2016, 2024),
                "city": chance.choice(_CITIES),
                "kind": chance.choice(domain.kinds),
            }
            for _ in range(_PREDICTIONS_PER_QUESTION):
                answers = [gold, right, wrong, chance.choice(_BROKEN)]
                (answer,) = chance.choices(answers, weights=[3, 3, 2, 2])
                golds.append(f"{gold.format_map(words)}\t{domain.db_id}\n")
                predictions.append(
                    chance.choice(_WRAPPINGS).format(answer.format_map(words)) + "\n"
                )
    write_text(folder / "gold.txt", "".join(golds))
    write_text(folder / "predict.txt", "".join(predictions))
    return folder / "gold.txt", folder / "predict.txt"


def _fill(connection: apsw.Connection, domain: _Domain, chance: random.Random) -> None:
    _, parent, child, amount, kinds = domain
    connection.execute(
        f"CREATE TABLE {parent} (id INTEGER PRIMARY KEY, name TEXT, city TEXT);"
        f"CREATE TABLE {child} (id INTEGER PRIMARY KEY, {parent}_id INTEGER REFERENCES {parent},"
        f" kind TEXT, year INTEGER, {amount} REAL)"
    )
    names = [f"{adjective} {noun}" for adjective in _ADJECTIVES for noun in _NOUNS]
    for name in chance.sample(names, _PARENTS):
        connection.execute(
            f"INSERT INTO {parent} VALUES (NULL, ?, ?)", (name, chance.choice(_CITIES))
        )
    for _ in range(_CHILDREN):
        owner = int(chance.triangular(1, _PARENTS + 1, 1))
        value = round(chance.lognormvariate(3, 0.8), 2) if chance.random() > 0.03 else None
        connection.execute(
            f"INSERT INTO {child} VALUES (NULL, ?, ?, ?, ?)",
            (owner, chance.choice(kinds), chance.randint(2015, 2025), value),
        )
